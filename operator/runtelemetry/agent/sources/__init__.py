"""What the trainer wrote: finding the files, and reading their records."""
