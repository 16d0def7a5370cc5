"""The command line. Each command loads its libraries when it runs, so that the others start quickly."""
