"""`logInterval` for one stream. The filter's memory moves with the stream's writes, and only with them."""

from runtelemetry.agent.filters.interval import Series, Thinner
from runtelemetry.agent.sources.event_reader import Stretch
from runtelemetry.agent.sources.records import frame
from runtelemetry.agent.state import SavedState
from runtelemetry.contract.settings import Interval
from runtelemetry.stores import layout

Memory = dict[str, Series[bytes]]


class Thinning:
    def __init__(self, interval: Interval, state: SavedState, folder: str) -> None:
        self._interval, self._state = interval, state
        self._active = interval != Interval()
        self._name = f"thinning-{layout.digest(folder)}"
        # By write id: the last write known to have taken place, and the one that may have.
        self._memories: dict[str, Memory] = state.load(self._name, dict[str, Memory]) or {}
        self._thinner = Thinner[bytes](interval)

    @property
    def holds_points(self) -> bool:
        return any(series.held is not None for series in self._thinner.series.values())

    def kept(self, stretch: Stretch) -> tuple[list[bytes], bytes]:
        """The payloads to store, and the same with their framing."""
        if not self._active:
            return stretch.payloads, stretch.data
        from runtelemetry.agent.filters.events import thin_events  # protobuf is loaded only if needed

        return _framed(thin_events(self._thinner, stretch.payloads))

    def release(self) -> tuple[list[bytes], bytes]:
        return _framed(self._thinner.release())

    def take_thinned(self) -> int:
        return self._thinner.take_thinned()

    def prepare(self, last_id: str, next_id: str) -> None:
        """Before a write, so that a restart can go on from either outcome."""
        self._memories = {last_id: self._memories.get(last_id, {}), next_id: dict(self._thinner.series)}
        if self._active:
            self._state.save(self._name, self._memories)

    def resume(self, write_id: str) -> None:
        """Go back to just after a write. After one that we do not know, start afresh and keep more."""
        self._thinner = Thinner(self._interval, dict(self._memories.get(write_id, {})))

    def carry_over(self, last_id: str, foreign_id: str) -> None:
        """Another pod wrote, and touched none of our files."""
        self._memories[foreign_id] = self._memories.get(last_id, {})


def _framed(payloads: list[bytes]) -> tuple[list[bytes], bytes]:
    return payloads, b"".join(map(frame, payloads))
