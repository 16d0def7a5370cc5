"""Child processes whose cost is measured, and the agent as one."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from runtelemetry.contract import names

_SAMPLE_SECONDS = 0.02

# As `sitecustomize.py` on an agent's PYTHONPATH, this gives the real agent a real leak on SIGUSR1.
# It prints its size in MiB as it grows, and stops at 1 GiB in case nothing else stops it.
LEAK_ON_SIGUSR1 = """
import os, signal, time

def leak(*_):
    kept = []
    for _ in range(1024):
        kept.append(b"x" * 2**20)
        with open("/proc/self/status") as status:
            size = next(int(line.split()[1]) for line in status if line.startswith("RssAnon"))
        os.write(1, b"leaked up to %d\\n" % (size >> 10))
        until = time.thread_time() + 0.004
        while time.thread_time() < until:
            pass

signal.signal(signal.SIGUSR1, leak)
"""
# In a pod, the keys of `credentialsSecret` become both variables and files.
LEAKY_SECRET_PATCH = json.dumps(
    {"stringData": {"sitecustomize.py": LEAK_ON_SIGUSR1, "PYTHONPATH": "/.runtelemetry/credentials"}}
)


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
        return _cpu_seconds(self.process.pid)

    def rss_mib(self):
        return self._memory_mib("VmRSS")

    def peak_mib(self):
        """Not ru_maxrss, in which a child inherits the size of the benchmark that started it."""
        self._peak_mib = max(self._memory_mib("VmHWM"), self._peak_mib)
        return self._peak_mib

    def _memory_mib(self, name):
        return _mib(Path(f"/proc/{self.process.pid}/status"), name)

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


class AgentProcesses(Child):
    """Process 1 and the agent that is its child. Every figure is of both."""

    def agent_pid(self):
        """None while process 1 is between two agents."""
        return next(iter(children(Path(f"/proc/{self.process.pid}"))), None)

    def cpu_seconds(self):
        return super().cpu_seconds() + _cpu_seconds(self.agent_pid())

    def _memory_mib(self, name):
        return container_mib(Path(f"/proc/{self.process.pid}"), name)


def children(process):
    """The children's IDs, given the folder in /proc of a process with one thread."""
    return [int(pid) for pid in (process / "task" / process.name / "children").read_text().split()]


def container_mib(first, name):
    """The child's `name` in /proc, plus the pages that the first process does not share with it."""
    below = sum(_mib(first.with_name(str(pid)) / "status", name) for pid in children(first))
    return below and below + _mib(first / "smaps_rollup", "Private_Clean|Private_Dirty")


def _mib(path, names):
    try:
        return sum(map(int, re.findall(rf"(?:{names}):\s*(\d+)", path.read_text()))) / 1024
    except (FileNotFoundError, ProcessLookupError):  # The process has ended.
        return 0


def _cpu_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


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
    return AgentProcesses([sys.executable, "-m", "runtelemetry", "agent"], env=environment, **popen_options)
