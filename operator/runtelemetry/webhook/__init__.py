"""Admission over HTTP. It keeps no state, so any number of replicas can serve."""
