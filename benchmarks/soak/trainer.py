"""The soak's trainer. All that it writes follows from the step, so the audit knows what must arrive."""

import itertools
import json
import os
import random
import time
from pathlib import Path

from tensorboard.summary import Writer

STEP_SECONDS = 0.1
TAGS = tuple(f"train/metric_{number}" for number in range(5))
LOG = "logs/train.jsonl"
LATEST = "latest.json"
END = "/dev/shm/end"

_SNAPSHOT_STEPS = 100
_LARGE_SNAPSHOT_STEPS = 3000


def value(step, tag):
    return step % 1000 + TAGS.index(tag) / 8  # exact in 32 bits


def entry(step):
    return {"step": step, "loss": value(step, TAGS[1]), "message": f"step {step} is done"}


def log_line(step):
    return f"{json.dumps(entry(step))}\n".encode()


def console_line(step):
    return f"completed step: {step}, loss: {value(step, TAGS[1])}\n"


def snapshot_names(steps):
    """By step."""
    return {step: f"snapshots/{step}.bin" for step in range(0, steps, _SNAPSHOT_STEPS)}


def snapshot(step):
    """Now and then one that is uploaded in parts."""
    generator = random.Random(step)
    is_large = step % _LARGE_SNAPSHOT_STEPS == _SNAPSHOT_STEPS
    return generator.randbytes(40 * 2**20 if is_large else generator.randrange(1, 200_000))


def _replace(path, content):
    path.parent.mkdir(exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_bytes(content)
    draft.rename(path)


def train():
    """Until the file END appears. The termination message is the number of steps."""
    folder = Path(os.environ["RUNTELEMETRY_DIR"])
    (folder / LOG).parent.mkdir()
    writer = Writer(str(folder))
    with (folder / LOG).open("wb", buffering=0) as log:
        for step in itertools.count():
            for tag in TAGS:
                writer.add_scalar(tag, value(step, tag), step)
            writer.flush()
            log.write(log_line(step))
            print(console_line(step), end="", flush=True)
            if step % _SNAPSHOT_STEPS == 0:
                _replace(folder / snapshot_names(step + 1)[step], snapshot(step))
                _replace(folder / LATEST, log_line(step))
            if Path(END).exists():
                break
            time.sleep(STEP_SECONDS)
    writer.close()
    Path("/dev/termination-log").write_text(str(step + 1))


if __name__ == "__main__":
    train()
