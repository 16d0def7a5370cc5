"""Child processes whose cost is measured, and the agent as one."""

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
