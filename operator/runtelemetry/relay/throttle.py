"""The relay's pure core: bytes and times go in, and what to show comes out."""

from collections import deque
from collections.abc import Callable

from runtelemetry.relay import failure
from runtelemetry.relay.limits import Limits
from runtelemetry.relay.notices import notice
from runtelemetry.relay.shared import Shared
from runtelemetry.relay.stream import FindSteps, Stream

_END_BYTES = 8192  # kept of each output


class Throttle:
    """Streams are numbered from 0. The relay's own notices go to the last, which is stderr."""

    def __init__(
        self,
        limits: Limits,
        now: float,
        *,
        streams: int = 2,
        describe_archive: Callable[[], str] | None = None,
        find_steps: FindSteps | None = None,
    ) -> None:
        self._shared = Shared(limits, now)
        self._streams = [Stream(self._shared, find_steps) for _ in range(streams)]
        self._stderr = self._streams[-1]
        self._describe_archive = describe_archive
        self._log_end: deque[bytes] = deque(maxlen=2 * failure.END_LINES)
        self._ends = {stream: deque[bytes](maxlen=failure.END_LINES) for stream in self._streams}

    def set_limits(self, limits: Limits) -> None:
        self._shared.limits = limits

    def feed(self, stream: int, chunk: bytes, now: float) -> bytes:
        self._shared.advance(now)
        self._streams[stream].feed(chunk)
        return self._take_output(self._streams[stream])

    def unjudged(self, stream: int) -> bytes:
        """The start of a line whose end has not come."""
        return self._streams[stream].cutter.tail

    def say(self, text: str) -> bytes:
        """A notice for the last stream."""
        self._stderr.screen.show_aside(notice(text))
        return self._take_output(self._stderr)

    def tick(self, now: float) -> list[bytes]:
        self._shared.advance(now)
        for stream in self._streams:
            stream.tick()
        if self._shared.summary_is_due() and not self._stderr.is_mid_line:
            self._summarise()
        return [self._take_output(stream) for stream in self._streams]

    def finish(self, now: float, failed: bool) -> list[bytes]:
        self._shared.advance(now)
        for stream in self._streams:
            stream.judge_tail()
        outputs = [self._take_output(stream) for stream in self._streams]
        ends = [b"".join([*end, b"\n", each.screen.last_if_refused()]) for each, end in self._ends.items()]
        shown_late = [line for stream in self._streams for line in stream.finish()]
        self._summarise()
        screen = self._stderr.screen
        if failed:
            screen.show_aside(
                failure.replay([line for line in self._shared.recent if line not in shown_late])
            )
        outputs = [old + self._take_output(each) for old, each in zip(outputs, self._streams, strict=True)]
        if failed and self._shared.has_held:
            log_end = b"".join(self._log_end)
            screen.show_aside(failure.repeat_error(self._shared.last_errors, ends, log_end))
            outputs[-1] += screen.take_output()
        return outputs

    def _summarise(self) -> None:
        if summary := self._shared.take_summary():
            archive = f"; {self._describe_archive()}" if self._describe_archive else ""
            self._stderr.screen.show_aside(notice(summary + archive))

    def _take_output(self, stream: Stream) -> bytes:
        if output := stream.screen.take_output():
            self._log_end.append(output[-_END_BYTES:])
            self._ends[stream].append(self._log_end[-1])
        return output
