"""Reading scalars back: `read_scalars` beside tbparse, each in a process of its own, and `export`."""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.types_pb2 import DT_FLOAT

from benchmarks.harness import Row, report, scale_argument
from dev import CACHE, exclusively
from dev.environment import safe_environment
from runtelemetry.agent.sources.records import frame
from testkit.event_files import NAME, header, write
from testkit.processes import measure

TAGS = [
    f"{group}/{name}"
    for group in ("train", "eval", "layers/0", "optimizer")
    for name in ("lr", "loss", "top1", "grad_norm", "tokens_per_second")
]
# Each program saves a checksum of its steps and values in the order of tag and step.
OURS = """
import sys, numpy, zlib, runtelemetry
table = runtelemetry.read_scalars(sys.argv[1])
numpy.save(sys.argv[2], [zlib.crc32(table["step"]), zlib.crc32(table["value"])])
"""
TBPARSE = """
import sys, numpy, zlib, tbparse
table = getattr(tbparse.SummaryReader(sys.argv[1]), sys.argv[3])
columns = table["step"].to_numpy("int64"), table["value"].to_numpy(float)
numpy.save(sys.argv[2], [zlib.crc32(numpy.ascontiguousarray(each)) for each in columns])
"""


def peer_python():
    folder = CACHE / "tbparse"
    with exclusively("tbparse"):
        if not any(folder.glob("lib/*/site-packages/tbparse")):
            uv = [sys.executable, "-m", "uv", "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
            subprocess.run([*uv, "pip", "install", "--compile-bytecode", "-p", folder, "tbparse"], check=True)
    return folder / "bin/python"


def records(points, per_record, tensors):
    generator = random.Random(0)
    for step in range(points // len(TAGS)):
        for first in range(0, len(TAGS), per_record):
            event = Event(wall_time=1_700_000_000 + step + generator.random(), step=step)
            for tag in TAGS[first : first + per_record]:
                value = event.summary.value.add(tag=tag)
                if tensors:  # Keras writes them so.
                    value.metadata.plugin_data.plugin_name = "scalars"
                    value.tensor.dtype = DT_FLOAT
                    value.tensor.tensor_shape.SetInParent()
                    value.tensor.tensor_content = np.float32(generator.random()).tobytes()
                else:
                    value.simple_value = generator.random()
            yield frame(event.SerializeToString())


def race(folder, work, times, peer_table):
    saved = folder.with_suffix(".ours.npy"), folder.with_suffix(".peer.npy")
    rounds = (measure([sys.executable, "-c", OURS, folder, saved[0]]) for _ in range(5))
    least, _, ours, _, most = sorted(rounds, key=lambda each: each.cpu_seconds)
    peer = measure([peer_python(), "-c", TBPARSE, folder, saved[1], peer_table])
    assert np.array_equal(*map(np.load, saved)), "the two readers disagree"
    ratio = peer.cpu_seconds / ours.cpu_seconds
    spread = f"median of 5, from {least.cpu_seconds:.2f} to {most.cpu_seconds:.2f}"
    note = f"{ratio:.0f} times as fast, with the same values; {spread}"
    peers = {"tbparse": peer.cpu_seconds}
    return Row(f"{work}: CPU", ours.cpu_seconds, "s", peers, f"{times} times as fast", ratio >= times, note)


def exports(folder, work):
    for output in ("csv", "jsonl"):
        command = [sys.executable, "-m", "runtelemetry", "export", folder, "--format", output]
        seconds = measure(command, stdout=subprocess.DEVNULL).cpu_seconds
        yield Row(f"Exporting {work} as {output.upper()}: CPU", seconds, "s")


def main():
    scale = scale_argument(__doc__)
    rows = []
    with safe_environment(), tempfile.TemporaryDirectory() as top:
        for name, points, per_record, tensors, times in (
            (f"points of {len(TAGS)} tags", 2_000_000, 1, False, 30),
            ("tensor scalars", 500_000, 1, True, 8),
            (f"points in records of {len(TAGS)}", 1_000_000, len(TAGS), False, 8),
        ):
            folder, work = Path(top, str(len(rows))), f"{points * scale:,} {name}"
            write(folder / NAME, header(), *records(points * scale, per_record, tensors))
            rows.append(race(folder, f"Reading {work}", times, "tensors" if tensors else "scalars"))
            if len(rows) == 1:
                rows += exports(folder, work)
    report("reading", rows, scale)


if __name__ == "__main__":
    main()
