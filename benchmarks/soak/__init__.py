"""A long run on the real node with every sink on, while its parts are killed in turn."""
