"""Random faults of the store, the agent and the files, judged by TensorBoard's own reader."""
