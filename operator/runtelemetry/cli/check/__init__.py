"""`check`: a small round trip to each destination."""
