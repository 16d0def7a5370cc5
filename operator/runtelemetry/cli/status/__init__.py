"""`status`: what the cluster knows of each run."""
