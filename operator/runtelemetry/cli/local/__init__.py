"""`run` and `sync`: the agent and the relay with no cluster."""
