"""`logs`: a run's archived console."""
