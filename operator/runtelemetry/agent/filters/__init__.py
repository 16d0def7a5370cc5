"""What is left out on purpose, between a source and a sink."""
