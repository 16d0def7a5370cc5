"""Our figures beside the peers', measured in one run. `python -m benchmarks` runs them all."""
