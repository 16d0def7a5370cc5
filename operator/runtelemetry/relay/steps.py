"""Thins step lines by the interval. The first, the last and a turn to nan or inf are always shown."""

from runtelemetry.relay.judge import prefix_length
from runtelemetry.relay.limits import WARNING
from runtelemetry.relay.pacing import Series
from runtelemetry.relay.screen import OTHER, RECORD_HELD, RECORD_SHOWN, Screen
from runtelemetry.relay.shapes import JUDGED_BYTES, TO_SHAPE, Shape, count_non_finite, without_colours
from runtelemetry.relay.shared import Shared
from runtelemetry.relay.step_lines import step_line

_MAX_SERIES = 64
_MAX_LABELS = 16
_MAX_RECORD_LINES = 256


class Steps:
    def __init__(self, shared: Shared, screen: Screen) -> None:
        self._shared = shared
        self._screen = screen
        self._series: dict[bytes, Series] = {}
        # Composer prints a record of several lines for each step.
        self._record = Series()
        self._non_finite_before = 0

    def known(self, piece: bytes, shape: Shape) -> None:
        step = int(piece[shape.step]) if shape.step else self._shared.step_estimate.next()
        name = piece[: shape.prefix] + shape.series if shape.prefix else shape.series
        series = self._series.get(name) or self._new_series(name, shape)
        if shape.is_record:
            self._record, self._non_finite_before = series, series.non_finite
            shown = self._pace(piece, shape, series, step, 0)
            self._screen.previous = RECORD_SHOWN if shown else RECORD_HELD
        elif shape.nan_count and int(piece[shape.nan_count]):
            self._pace(piece, shape, series, step, shape.non_finite + 1)
        else:
            self._pace(piece, shape, series, step, shape.non_finite)

    def users_own(self, piece: bytes, shape: Shape, found: tuple[str, int]) -> None:
        own = shape.own_step or _as_own_step(piece, shape, label=found[0])
        name = piece[: own.prefix] + own.series if own.prefix else own.series
        self._pace(
            piece, own, self._series.get(name) or self._new_series(name, own), found[1], own.non_finite
        )

    def continue_record(self, piece: bytes, shape: Shape) -> None:
        shared, screen, record = self._shared, self._screen, self._record
        record.lines += 1
        if shape.non_finite:
            record.non_finite += shape.non_finite
            if record.held and record.non_finite > self._non_finite_before and shared.alarms[WARNING].take():
                shared.by_interval = max(0, shared.by_interval - len(record.held))
                screen.show(b"".join(record.held), RECORD_SHOWN)
                record.mark_shown(shared.limits, shared.now)
        if screen.previous == RECORD_SHOWN:
            shared.ordinary.lines -= 1
            screen.show(piece, RECORD_SHOWN)
        else:
            shared.by_interval += 1
            shared.recent.append(piece)
            if record.held:
                record.held.append(piece)
        if record.lines >= _MAX_RECORD_LINES:
            screen.previous = OTHER

    def take_last(self) -> list[bytes]:
        """The last record of each series, where it was held back."""
        last = [line for series in self._series.values() for line in series.held]
        self._shared.by_interval = max(0, self._shared.by_interval - len(last))
        return last

    def _new_series(self, name: bytes, shape: Shape) -> Series:
        """When there are too many series, further ranks share one. In the end, further labels do too."""
        if len(self._series) >= _MAX_SERIES:
            has_room = shape.series in self._series or len(self._series) < _MAX_SERIES + _MAX_LABELS
            name = shape.series if has_room else b""
        return self._series.setdefault(name, Series())

    def _pace(self, piece: bytes, shape: Shape, series: Series, step: int, non_finite: int) -> bool:
        shared = self._shared
        due = series.is_due(step, shared.now)
        turned = non_finite > series.non_finite and shared.alarms[WARNING].take()
        series.non_finite = non_finite
        series.lines = 1
        if not turned:
            if 0 < shape.level < shared.limits.level:
                series.held = []
                self._screen.hold_below_level(piece)
                return False
            if not due or shared.ordinary.lines < 1:
                series.held = [piece]
                if due:
                    shared.by_rate += 1
                else:
                    shared.by_interval += 1
                shared.recent.append(piece)
                self._screen.previous = OTHER
                return False
            shared.ordinary.lines -= 1
        series.mark_shown(shared.limits, shared.now)
        self._screen.show(piece)
        return True


def _as_own_step(piece: bytes, shape: Shape, label: str) -> Shape:
    prefix = prefix_length(piece[:JUDGED_BYTES].translate(TO_SHAPE).decode("latin-1"))
    own = step_line("own", label, prefix, shape.level)
    own.non_finite = count_non_finite(without_colours(piece))
    if shape.remembered:
        shape.own_step = own
    return own
