"""`open`: TensorBoard on a run."""
