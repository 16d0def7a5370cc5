"""Which files there are, and on a shared volume, which pod sends each."""
