"""What the script of a `Team.job` starts with. It runs in the pod."""

import functools
import os
import time
from pathlib import Path

from tensorboard.summary import Writer

RANK = int(os.environ.get("JOB_COMPLETION_INDEX", 0))


@functools.cache
def _writer(folder):
    return Writer(folder)


def log(steps, tag="loss", folder=None):
    """Write one point for each step."""
    writer = _writer(folder or os.environ.get("RUNTELEMETRY_DIR", "/tmp/uninjected"))
    for step in steps:
        writer.add_scalar(tag, RANK + 1 / (step + 1), step)
    writer.flush()


def pause(name):
    """Wait for `Team.resume`."""
    print(f"paused at {name}", flush=True)
    while not Path("/dev/shm", name).exists():
        time.sleep(0.1)
