"""What every benchmark needs: a measured child process, seeded event files, and the table of results."""

import argparse
import json
import os
import platform
import random
import re
import signal
import subprocess
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec
from tensorboard.compat.proto.event_pb2 import Event

from runtelemetry.agent.sources.records import frame
from runtelemetry.contract import names

RESULTS = Path(__file__).with_name("results")
MIB = 2**20
EVENTS_NAME = "events.out.tfevents.1700000000.bench.1.0"
_START = 1_700_000_000
_SAMPLE_SECONDS = 0.02


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float  # user and system, with the children that it waited for
    peak_mib: float
    wall_seconds: float
    exit_code: int


class Child:
    """A process whose cost is measured. As a context manager, it never outlives its block."""

    def __init__(self, command, **popen_options):
        self._started = time.monotonic()
        self.process = subprocess.Popen([str(word) for word in command], **popen_options)
        self._peak_mib = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.stop(signal.SIGKILL)

    def cpu_seconds(self):
        """So far, in nanoseconds' precision, over the threads that are alive."""
        tasks = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9

    def rss_mib(self):
        return self._memory_mib("VmRSS")

    def peak_mib(self):
        """Not ru_maxrss, in which a child inherits the size of the benchmark that started it."""
        self._peak_mib = self._memory_mib("VmHWM") or self._peak_mib
        return self._peak_mib

    def _memory_mib(self, name):
        found = re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())
        return int(found[1]) / 1024 if found else 0  # a process that has ended has none

    def wait(self):
        while True:
            self.peak_mib()
            pid, status, usage = os.wait4(self.process.pid, os.WNOHANG)
            if pid:
                break
            time.sleep(_SAMPLE_SECONDS)
        code = self.process.returncode = os.waitstatus_to_exitcode(status)
        return Usage(usage.ru_utime + usage.ru_stime, self._peak_mib, time.monotonic() - self._started, code)

    def stop(self, signal_number=signal.SIGTERM):
        self.peak_mib()
        os.kill(self.process.pid, signal_number)
        return self.wait()


def measure(command, **popen_options):
    """Run a command to its end. It must succeed."""
    with Child(command, **popen_options) as child:
        usage = child.wait()
    if usage.exit_code:
        raise subprocess.CalledProcessError(usage.exit_code, command)
    return usage


def agent(settings, **popen_options):
    """The real agent, started as in a pod. `stop()` drains it; `<state_dir>/record.json` is its record."""
    environment = popen_options.pop("env", os.environ) | {
        names.SETTINGS_VARIABLE: msgspec.json.encode(settings).decode(),
        names.POD_NAME_VARIABLE: settings.identity.pod or "bench",
        names.POD_UID_VARIABLE: settings.identity.pod_uid or "00000000",
    }
    return Child([sys.executable, "-m", "runtelemetry", "agent"], env=environment, **popen_options)


def file_header():
    return frame(Event(wall_time=_START, file_version="brain.Event:2").SerializeToString())


def scalar_records(steps, tags=10, seed=0):
    """Framed records for the given steps, one for each tag, as summary writers make them."""
    generator = random.Random(seed)
    for step in steps:
        for tag in range(tags):
            event = Event(wall_time=_START + step + 1, step=step)
            event.summary.value.add(tag=f"train/metric_{tag}", simple_value=generator.random())
            yield frame(event.SerializeToString())


def bulky_record(step, size, seed=0):
    """One framed image record of about `size` incompressible bytes."""
    event = Event(wall_time=_START + step + 1, step=step)
    image = event.summary.value.add(tag="sample").image
    image.encoded_image_string = random.Random(f"{seed}/{step}").randbytes(size)
    return frame(event.SerializeToString())


def write_event_file(folder, steps, tags=10, seed=0):
    """A whole event file of `steps` x `tags` scalars."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / EVENTS_NAME).open("wb") as file:
        file.write(file_header())
        file.writelines(scalar_records(range(steps), tags, seed))
    return folder / EVENTS_NAME


@dataclass(frozen=True)
class Row:
    work: str  # what was done and what was measured: "2,000 files of 20 KB: CPU"
    ours: float
    unit: str
    peers: dict[str, float] = field(default_factory=dict)
    target: str = ""
    met: bool | None = None  # None: there is no target
    note: str = ""


def scale_argument(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scale", type=int, default=1, help="multiply the size of the work")
    return parser.parse_args().scale


def report(name, rows, scale=1, command=None):
    """Print the rows, and keep them in results/NAME.json (results/NAME-xN.json at another scale)."""
    for row in rows:
        peers = "".join(f"; {peer} {figure:,.4g}" for peer, figure in row.peers.items())
        verdict = "" if row.met is None else f" [{'met' if row.met else 'MISSED'}: {row.target}]"
        print(f"{row.work}: {row.ours:,.4g} {row.unit}{peers}{verdict} {row.note}".rstrip())
    result = {
        "command": (command or f"python -m benchmarks.{name}") + (f" --scale {scale}" if scale != 1 else ""),
        "machine": f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}",
        "rows": [asdict(row) for row in rows],
    }
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / (f"{name}.json" if scale == 1 else f"{name}-x{scale}.json")
    path.write_text(json.dumps(result, indent=2) + "\n")
