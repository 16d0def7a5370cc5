"""Pods and their delivery records, summed into runs."""
