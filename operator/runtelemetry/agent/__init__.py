"""The agent: it finds the trainer's files and carries them to each sink. The files are the queue."""
