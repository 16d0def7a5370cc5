"""Thins step lines by the interval. The first, the last and a turn to nan or inf are always shown."""

from runtelemetry.relay.ledger import Ledger
from runtelemetry.relay.limits import WARNING
from runtelemetry.relay.pacing import Series
from runtelemetry.relay.screen import OTHER, RECORD_HELD, RECORD_SHOWN, Screen
from runtelemetry.relay.shapes import COMPOSER, JUDGED_BYTES, Shape, count_non_finite

_MAX_SERIES = 64
_MAX_RECORD_LINES = 256


class Steps:
    def __init__(self, ledger: Ledger, screen: Screen) -> None:
        self._ledger = ledger
        self._screen = screen
        self._series: dict[bytes, Series] = {}
        # Composer prints a record of several lines for each step.
        self._record = Series()
        self._non_finite_before = 0

    def known(self, piece: bytes, shape: Shape) -> None:
        step = int(piece[shape.step]) if shape.step else self._ledger.step_estimate.next()
        name = piece[: shape.rank] + shape.series if shape.rank else shape.series
        series = self._series.get(name) or self._new_series(name)
        if shape.series is COMPOSER:
            self._record, self._non_finite_before = series, series.non_finite
            shown = self._pace(piece, shape, series, step, 0)
            self._screen.previous = RECORD_SHOWN if shown else RECORD_HELD
        elif shape.nan_count and int(piece[shape.nan_count]):
            self._pace(piece, shape, series, step, shape.non_finite + 1)
        else:
            self._pace(piece, shape, series, step, shape.non_finite)

    def users_own(self, piece: bytes, shape: Shape, step: int) -> None:
        series = self._series.get(b"own") or self._new_series(b"own")
        self._pace(piece, shape, series, step, count_non_finite(piece[:JUDGED_BYTES].decode("latin-1")))

    def continue_record(self, piece: bytes, shape: Shape) -> None:
        ledger, screen, record = self._ledger, self._screen, self._record
        record.lines += 1
        if shape.non_finite:
            record.non_finite += shape.non_finite
            if record.held and record.non_finite > self._non_finite_before and ledger.alarms[WARNING].take():
                ledger.by_interval = max(0, ledger.by_interval - len(record.held))
                screen.show(b"".join(record.held), RECORD_SHOWN)
                record.mark_shown(ledger.limits, ledger.now)
        if screen.previous == RECORD_SHOWN:
            ledger.ordinary.lines -= 1
            screen.show(piece, RECORD_SHOWN)
        else:
            ledger.by_interval += 1
            ledger.recent.append(piece)
            if record.held:
                record.held.append(piece)
        if record.lines >= _MAX_RECORD_LINES:
            screen.previous = OTHER

    def take_last(self) -> list[bytes]:
        """The last record of each series, where it was held back."""
        last = [line for series in self._series.values() for line in series.held]
        self._ledger.by_interval = max(0, self._ledger.by_interval - len(last))
        return last

    def _new_series(self, name: bytes) -> Series:
        return self._series.setdefault(name if len(self._series) < _MAX_SERIES else b"", Series())

    def _pace(self, piece: bytes, shape: Shape, series: Series, step: int, non_finite: int) -> bool:
        ledger = self._ledger
        due = series.is_due(step, ledger.now)
        turned = non_finite > series.non_finite and ledger.alarms[WARNING].take()
        series.non_finite = non_finite
        series.lines = 1
        if not turned:
            if 0 < shape.level < ledger.limits.level:
                series.held = []
                self._screen.hold_below_level(piece)
                return False
            if not (due and ledger.ordinary.take()):
                series.held = [piece]
                if due:
                    ledger.by_rate += 1
                else:
                    ledger.by_interval += 1
                ledger.recent.append(piece)
                self._screen.previous = OTHER
                return False
        series.mark_shown(ledger.limits, ledger.now)
        self._screen.show(piece)
        return True
