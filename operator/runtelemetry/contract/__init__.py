"""What the webhook, the agent and the controller say to each other."""
