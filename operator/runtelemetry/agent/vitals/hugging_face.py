"""Finds the step of each line that Hugging Face's Trainer prints, since the line itself has none.

The bar's count will not do: it reaches stderr at once, while the lines wait in stdout's buffer. But to print
a line, tqdm wipes the bar and draws it again, which marks the step. So lines and marks pair up in order.
Any other `tqdm.write` leaves a mark too, so each pair must fit the line's `epoch`, which grows with the step.
"""

import math
from collections.abc import Iterator

import msgspec

from runtelemetry.agent.vitals.samples import News, Sample, Values

_MOST_WAITING = 2000
_MOST_STRAY_MARKS = 8
_MOST_LINES_AHEAD = 100  # The relay may read stdout a moment before stderr.
_MISFITS_TOLERATED = 3
_CHECKED_LINES = 5  # These tell how many steps an epoch has.

Bounds = tuple[float, float]  # Of the steps in an epoch.


class _Line(msgspec.Struct, array_like=True):
    values: Values
    next_mark: int | None = None

    def bounds(self, step: int) -> Bounds:
        """Version 4 rounds the epoch to two decimals, and version 5 to four digits."""
        epoch = self.values["epoch"]
        error = max(epoch * 5e-4, 0.005 if round(epoch, 2) == epoch else 0)
        return (step - 1) / (epoch + error), (step + 1) / (epoch - error) if epoch > error else math.inf


class HuggingFace(msgspec.Struct):
    has_bar: bool = False
    wiped: bool = False
    is_buffered: bool = False
    is_in_order: bool = True  # No line and no mark has been lost since the first.
    total: int = 0  # Of the bar that has been marked, which is the training's.
    count: int = 0
    marks: list[int] = []
    lines: list[_Line] = []
    bounds: Bounds | None = None
    misfits: int = 0

    def frame(self, count: int, total: int, news: News) -> None:
        """A frame of a bar that has no name, and is nested in no other."""
        is_mark, self.wiped, self.has_bar = self.wiped and count > 0, False, True
        if is_mark:
            self.total = total
            self.marks.append(count)
            for line in self.lines:
                line.next_mark = line.next_mark or count
        if total == self.total and count != self.count:
            self.count = count
            news.advance(count, total)
        if is_mark:
            self.pair(news)

    def line(self, values: Values, news: News) -> None:
        if self.has_bar and 0 <= values.get("epoch", -1) < math.inf:
            self.lines.append(_Line(values))
        elif "loss" in values:
            news.samples.append(Sample(None, _tagged(values)))
            news.advance(None)

    def pair(self, news: News) -> None:
        if max(len(self.lines), len(self.marks)) > _MOST_WAITING:
            self.lose_track()
        if self.bounds is None and self.lines:
            self._calibrate()
        self.is_buffered |= len(self.lines) > _MOST_STRAY_MARKS
        # A lone line's own mark may be yet to come.
        is_due = len(self.lines) > 1 or self.count == self.total or any(each.next_mark for each in self.lines)
        is_alone = len(self.lines) == 1 and not self.is_buffered
        while is_due and self.bounds and self.lines and self.marks:
            line, (low, high) = self.lines[0], self.bounds
            own = line.next_mark or self.count
            if is_alone and own in self.marks and line.bounds(own)[0] <= high:
                del self.marks[: self.marks.index(own)]
            least, most = line.bounds(self.marks[0])
            if most < low:
                self.marks.pop(0)
            elif least > high:
                news.samples.append(Sample(None, _tagged(self.lines.pop(0).values)))
                self.misfits += 1
            else:
                news.samples.append(Sample(self.marks.pop(0), _tagged(self.lines.pop(0).values)))
                self.bounds, self.misfits = (max(low, least), min(high, most)), 0
        if self.bounds and (self.misfits > _MISFITS_TOLERATED or len(self.lines) > _MOST_LINES_AHEAD):
            self.bounds, self.misfits = None, 0
            self.lose_track()

    def lose_track(self) -> None:
        self.marks, self.lines, self.is_in_order = [], [], False

    def _calibrate(self) -> None:
        for marks in self._pairings():
            each = [line.bounds(mark) for line, mark in zip(self.lines[:_CHECKED_LINES], marks, strict=False)]
            low, high = max(low for low, _ in each), min(high for _, high in each)
            if low <= high:
                self.bounds, self.marks = (low, high), marks
                return
        if len(self.lines) > 1 and self._own_marks():
            self.lose_track()

    def _pairings(self) -> Iterator[list[int]]:
        """The marks that the waiting lines may have, the likeliest first."""
        count, spare = len(self.lines), len(self.marks) - len(self.lines)
        if (own := self._own_marks()) and (count > 1 or not spare):
            yield own
        if self.is_in_order and count > 1 and 0 <= spare <= count // 4 + 1:
            yield from (self.marks[stray:] for stray in range(min(spare, _MOST_STRAY_MARKS) + 1))

    def _own_marks(self) -> list[int]:
        """If output is not buffered, each line is followed by a mark of its own."""
        own = list(dict.fromkeys(line.next_mark for line in self.lines if line.next_mark))
        return own if len(own) == len(self.lines) else []


def _tagged(values: Values) -> Values:
    """With the names that the Trainer gives them in its own event files."""
    return {
        name.replace("_", "/", 1) if name.startswith(("eval_", "test_")) else f"train/{name}": value
        for name, value in values.items()
    }
