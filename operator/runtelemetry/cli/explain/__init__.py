"""`explain`: what admission would do, with no cluster."""
