"""Keeping the state in step with the API server, by watches and by listings."""
