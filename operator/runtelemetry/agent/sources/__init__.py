"""Readers that turn what follows a position in a file into chunks of records."""
