"""Finding runs, and reading back what they stored."""
