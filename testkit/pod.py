"""The real agent on a clock that only the test moves, with its workers on the test's own thread."""

import socket
import threading
import time
from pathlib import Path
from unittest import mock

from runtelemetry.agent.pipeline.stages import Batch, Receipt, Sink
from runtelemetry.agent.pipeline.stop import Clock
from runtelemetry.agent.process.agent import Agent
from runtelemetry.agent.process.registry import SINKS
from runtelemetry.contract.arithmetic import add_omissions


class FakeClock(Clock):
    """Waiting takes no time. The wall time starts at the present, as files and servers have the real one."""

    def __init__(self):
        self._passed, self._lock = 0.0, threading.Lock()

    def now(self):
        return 1000 + self._passed

    def wall(self):
        return time.time() + self._passed

    def sleep(self, seconds, until=None):
        with self._lock:
            self._passed += seconds


class Pod:
    """A second one on the same state folder is a restarted agent. On another, it is a replacement."""

    def __init__(self, settings, limits=None, clock=None, hostname=None, sink_types=SINKS):
        self.settings, self.clock = settings, clock or FakeClock()
        self.folder = Path(settings.paths[0]) if settings.paths else None
        self._options = {"clock": self.clock, "limits": limits, "sink_types": sink_types}
        self._hostname = hostname or socket.gethostname()
        self._start()

    def flush(self, seconds=None):
        """Let a flush interval pass, or else `seconds`, and let every worker that is due take its turn."""
        self.clock.sleep(self.settings.flush_seconds + 1e-6 if seconds is None else seconds)
        self.agent.take_turns()
        return self.record()

    def end(self):
        """The trainer ends, and each sink takes one turn of its last flush."""
        self.agent.end()
        return self.flush(0)

    def finish(self):
        """The last flush, as on SIGTERM."""
        self.agent.drain()
        self._final = self.record()
        self.kill()
        return self._final

    def record(self):
        return self._final or self.agent.record()

    def kill(self):
        self.agent.close()

    def restart(self, settings=None):
        self.kill()
        self.settings = settings or self.settings
        self._start()

    def _start(self):
        self._final = None
        with mock.patch("socket.gethostname", lambda: self._hostname):
            self.agent = Agent(self.settings, **self._options)


class SinkPod(Pod):
    """A pod with one sink, whose own part of the record is what its methods return."""

    def __init__(self, settings, sink, **options):
        self.sink = sink
        super().__init__(settings, **{"sink_types": {sink: SINKS[sink]}} | options)

    def record(self):
        return self._final or self.agent.record().sinks[self.sink]


class Receiver(Sink):
    """A destination in memory: a list of the records that were exported."""

    def __init__(self, received):
        self.received, self.refusal = received, None

    def batch(self, partition):
        return _Received(self)


class _Received(Batch):
    def __init__(self, receiver):
        self._receiver, self._records = receiver, []

    def add(self, chunk):
        self._records += chunk.records

    def export(self, positions):
        if self._receiver.refusal:
            raise self._receiver.refusal
        self._receiver.received += self._records
        return Receipt(len(self._records), sum(map(len, self._records)))


def all_whole(record):
    return all(sink.whole for sink in record.sinks.values())


def losses(record):
    """The bytes that were lost, by reason, over all sinks."""
    dropped = add_omissions(each for sink in record.sinks.values() for each in sink.dropped)
    return {each.reason: each.bytes for each in dropped}
