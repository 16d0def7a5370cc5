"""The server at which agents check in."""
