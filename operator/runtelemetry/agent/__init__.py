"""The agent: sources -> filters -> sinks that never wait for one another. The files are the queue."""
