"""Joins the throttle, the recorder and the live limits to the channels."""

import os
import warnings
from contextlib import suppress
from time import monotonic

from runtelemetry.relay import files, limits
from runtelemetry.relay.channels import Channel
from runtelemetry.relay.notices import notice
from runtelemetry.relay.pattern import StepPattern
from runtelemetry.relay.spool import Recorder
from runtelemetry.relay.throttle import Throttle

_MAX_LIVE_BYTES = 4096


class Console:
    """If the throttle fails, output passes through from then on, and is still recorded."""

    def __init__(self, channels: list[Channel], settings_json: str, spool_dir: str, flags: list[str]) -> None:
        warnings.simplefilter("ignore")  # Those of `re` and `ast` would look like the trainer's.
        os.umask(0)  # The agent may be another user, and has to read and remove what we write.
        archive = "--archive" in flags
        self._channels = channels
        self._live_path = os.path.join(os.path.dirname(spool_dir), files.LIVE_LIMITS)
        self._live_json = b""
        self.recorder = Recorder(spool_dir, find_checkpoints="--checkpoints" in flags)
        self._admitted = limits.admitted(settings_json)
        self._pattern = StepPattern(self._admitted.step_pattern) if self._admitted.step_pattern else None
        self._throttle: Throttle | None = Throttle(
            self._admitted,
            monotonic(),
            streams=len(channels),
            describe_archive=self.recorder.describe_archive if archive else None,
            find_steps=self._pattern.find_steps if self._pattern else None,
        )
        self.tick()

    def relay(self, channel: Channel, chunk: bytes) -> None:
        self.recorder.record(channel.number, chunk)
        if self._throttle:
            unjudged = self._throttle.unjudged(channel.number)
            try:
                chunk = self._throttle.feed(channel.number, chunk, monotonic())
            except Exception as error:
                self._give_up(self._throttle, error, but=channel)
                chunk = unjudged + chunk
        self._show(channel, chunk)

    def tick(self) -> None:
        self.recorder.save_counts()
        if throttle := self._throttle:
            try:
                self._follow_live_limits(throttle)
                self._write(throttle.tick(monotonic()))
                if self._pattern and self._pattern.problem:
                    problem = throttle.say(f"stepPattern is ignored: {self._pattern.problem}")
                    self._show(self._channels[-1], problem)
                    self._pattern = None
            except Exception as error:
                self._give_up(throttle, error)

    def finish(self, code: int, at: float, stopped: bool) -> None:
        self.recorder.finish(code, at, stopped)
        self.tick()
        if self._throttle:
            try:
                self._write(self._throttle.finish(monotonic(), failed=code != 0))
            except Exception as error:
                self._give_up(self._throttle, error)
        self.recorder.save_counts()

    def _follow_live_limits(self, throttle: Throttle) -> None:
        with suppress(OSError, ValueError), open(self._live_path, "rb", buffering=0) as file:
            live_json = file.read(_MAX_LIVE_BYTES)
            if live_json != self._live_json:
                self._live_json = live_json
                throttle.set_limits(limits.tightened(self._admitted, live_json))

    def _write(self, outputs: list[bytes]) -> None:
        for channel, output in zip(self._channels, outputs, strict=True):
            self._show(channel, output)

    def _show(self, channel: Channel, output: bytes) -> None:
        self.recorder.shown_bytes += len(output)
        channel.write(output)

    def _give_up(self, throttle: Throttle, error: Exception, but: Channel | None = None) -> None:
        self._throttle = None
        self._channels[-1].write(notice(f"the console is no longer throttled, after {error!r}"))
        for channel in self._channels:
            if channel is not but:
                channel.write(throttle.unjudged(channel.number))
