"""What the controller and the commands both conclude about a run."""
