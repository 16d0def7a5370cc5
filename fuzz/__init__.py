"""Fuzzing for the parsers that we wrote. Each target has `SEEDS`, and a `check(data)` that must not raise."""

TARGETS = ("records", "templates", "console", "curves")
