"""The agent as a process: its start, its threads, its end, and what it reports."""
