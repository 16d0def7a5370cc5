"""The commands that list runs."""
