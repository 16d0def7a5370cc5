"""Making each status from the state, writing it, and posting Events about its changes."""
