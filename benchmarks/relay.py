"""The relay's speed on several mixes of console lines, its memory, and what it adds to a trainer's start."""

import random
import statistics
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Row, repeated, report, scale_argument
from dev.images import build_relay
from runtelemetry.relay import launch
from testkit.fakes import console
from testkit.processes import measure

SETTINGS = '{"interval":{"steps":100},"level":"INFO","progressSeconds":30,"linesPerSecond":50}'
OWN_PATTERN = SETTINGS[:-1] + r',"stepPattern":"iter (\\d+) "}'
LINES = 1_000_000
STARTS = 30
INSTALL = "import sys; from runtelemetry.relay.install import install; install(*sys.argv[1:])"

# The obvious way to write a console filter in Python: a regular expression for each line.
LINE_BY_LINE = r"""
import re, sys
step = re.compile(rb"step: +(\d+)|batch=(\d+)|iteration +(\d+)|\| *(\d+)/").search
alarm = re.compile(rb"WARN|ERROR|Traceback|Error").search
for chunk in sys.stdin.buffer:
    for line in chunk.split(b"\r"):
        if alarm(line) or not step(line):
            sys.stdout.buffer.write(line)
"""


def loss(generator):
    return f"{generator.uniform(0, 12):.{generator.randint(2, 4)}f}"


def logged(step, generator):
    level = generator.choice(["INFO", "INFO", "DEBUG"])
    source = generator.choice(["data.loader", "trainer", "torch.distributed", "checkpoint"])
    message = f"read {step} rows in {loss(generator)} ms"
    return f"2027-01-02 11:00:00,{step % 1000:03} {level} {source}: {message}\n".encode()


def unrepeated(step, generator):
    words = ("".join(generator.choices(string.ascii_lowercase, k=generator.randint(2, 9))) for _ in range(10))
    return f"sample {step}: {' '.join(words)}\n".encode()


def huge(step, generator):
    return b"sample %d: %s\n" % (step, generator.randbytes(30_000).hex().encode())


def step_line(step, generator):
    return generator.choice(console.STEP_LINES)(step, loss(generator))


def frame(step, generator):
    return console.lightning(step % 5000, loss(generator), total=5000)


def own_step(step, generator):
    return f"iter {step} loss {loss(generator)} time {loss(generator)}ms\n".encode()


def mixed(step, generator):
    """A third each of step and log lines, a quarter frames, 5% text that never repeats, 1% alarms."""
    draw = generator.random()
    if draw < 0.001:
        return console.TRACEBACK
    if draw < 0.01:
        return f"WARNING slow read of shard {step}\n".encode()
    if draw < 0.06:
        return unrepeated(step, generator)
    if draw < 0.31:
        return frame(step, generator)[1:] + b"\r"
    return (step_line if draw < 0.65 else logged)(step, generator)


MIXES = {
    "mixed lines": (mixed, SETTINGS),
    "step lines of six frameworks": (step_line, SETTINGS),
    "progress frames": (frame, SETTINGS),
    "log lines": (logged, SETTINGS),
    "lines for a user's own pattern": (own_step, OWN_PATTERN),
    "text that never repeats": (unrepeated, SETTINGS),
    "mixed lines, with nothing held back": (mixed, "{}"),
}


def write_input(path, make_line, lines):
    """Returns how many lines and frames it holds."""
    generator = random.Random(0)
    data = b"".join(make_line(step, generator) for step in range(lines))
    path.write_bytes(data)
    return len(data.splitlines())


def throughput_rows(folder, scale):
    peaks = [huge_lines_peak_mib(folder)]
    for name, (make_line, settings) in MIXES.items():
        path = folder / "input"
        lines = write_input(path, make_line, LINES // 4) * 4 * scale
        cat = ["cat", *[path] * 4 * scale]
        spool = tempfile.mkdtemp(dir=folder)
        command = launch.wrap(cat, settings, spool, f"{folder}/runtime", archive=True, checkpoints=True)
        runs = [measure(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(3)]
        with path.open("rb") as file:
            peer = measure([sys.executable, "-IS", "-c", LINE_BY_LINE], stdin=file, stdout=subprocess.DEVNULL)
        rate = lines / min(run.cpu_seconds for run in runs)
        peaks += [run.peak_mib for run in runs]
        yield Row(
            f"The relay, archiving: {name}",
            rate,
            "lines per CPU-second",
            {"a bare loop of two regular expressions": lines / (4 * scale) / peer.cpu_seconds},
            *(("at least 1,000,000", rate >= 1e6) if make_line is mixed else ()),
            note=f"{path.stat().st_size * 4 * scale / lines:.0f} bytes a line",
        )
    yield Row(
        "The relay's peak memory, over these and lines of 60 KB",
        max(peaks),
        "MiB",
        {},
        "under 20",
        max(peaks) < 20,
    )


def huge_lines_peak_mib(folder):
    write_input(folder / "input", huge, 500)
    command = launch.wrap(
        ["cat", f"{folder}/input"], SETTINGS, f"{folder}/huge", f"{folder}/runtime", archive=True
    )
    return measure(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).peak_mib


def seconds_to_run(command):
    started = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - started


def start_up_row(folder):
    wrapped = launch.wrap(["true"], SETTINGS, f"{folder}/start", f"{folder}/runtime", archive=True)
    added = [seconds_to_run(wrapped) - seconds_to_run(["true"]) for _ in range(STARTS)]
    milliseconds = 1000 * statistics.median(added)
    return Row("Time that the relay adds to a command", milliseconds, "ms", {}, "under 50", milliseconds < 50)


def main():
    scale = scale_argument(__doc__)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        installed = measure([sys.executable, "-c", INSTALL, folder / "runtime", build_relay(folder)])
        size = sum(path.stat().st_size for path in (folder / "runtime").rglob("*")) / 2**20
        rows = [
            *repeated(lambda: throughput_rows(folder, scale), scale),
            start_up_row(folder),
            Row("Installing the relay", installed.cpu_seconds, "CPU-seconds", note=f"{size:.0f} MiB on disk"),
        ]
    report("relay", rows, scale)


if __name__ == "__main__":
    main()
