"""The relay's pure core: bytes and times go in, and what to show comes out."""

from runtelemetry.relay.ledger import Ledger, notice
from runtelemetry.relay.limits import Limits
from runtelemetry.relay.stream import FindSteps, Stream


class Throttle:
    """Streams are numbered from 0. The relay's own notices go to the last, which is stderr."""

    def __init__(
        self,
        limits: Limits,
        now: float,
        *,
        streams: int = 2,
        archived: bool = False,
        find_steps: FindSteps | None = None,
    ) -> None:
        self._ledger = Ledger(limits, now)
        self._streams = [Stream(self._ledger, find_steps) for _ in range(streams)]
        self._archived = archived

    def set_limits(self, limits: Limits) -> None:
        self._ledger.limits = limits

    def feed(self, stream: int, chunk: bytes, now: float) -> bytes:
        self._ledger.advance(now)
        self._streams[stream].feed(chunk)
        return self._streams[stream].screen.take_output()

    def unjudged(self, stream: int) -> bytes:
        """The start of a line whose end has not come."""
        return self._streams[stream].cutter.tail

    def say(self, text: str) -> bytes:
        """A notice for the last stream."""
        screen = self._streams[-1].screen
        screen.show_aside(notice(text))
        return screen.take_output()

    def tick(self, now: float) -> list[bytes]:
        self._ledger.advance(now)
        for stream in self._streams:
            stream.tick()
        if self._ledger.summary_is_due() and not self._streams[-1].is_mid_line:
            self._streams[-1].screen.show_aside(self._ledger.summary(self._archived))
        return [stream.screen.take_output() for stream in self._streams]

    def finish(self, now: float, failed: bool) -> list[bytes]:
        self._ledger.advance(now)
        last = [line for stream in self._streams for line in stream.finish()]
        notices = self._streams[-1].screen
        notices.show_aside(self._ledger.summary(self._archived))
        if failed:
            notices.show_aside(self._ledger.replay(shown_since=last))
        return [stream.screen.take_output() for stream in self._streams]
