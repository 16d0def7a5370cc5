"""What MLflow demands of any client: its REST API, its names, and one run for many pods."""
