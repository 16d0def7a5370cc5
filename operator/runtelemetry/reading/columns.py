"""Turns records into a curve for each tag.

Nearly all records of one length differ only in their time, step, tags and values. So one of them is
parsed, and its layout is applied to all that have the same bytes everywhere else.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtelemetry.agent.sources.records import HEADER_BYTES
from runtelemetry.agent.sources.scalars import VARINT, Layout, layout_of, points_in
from runtelemetry.reading.framing import Group, Offsets, Rows

_FEW_ROWS = 8  # So few are quicker to parse one by one.
_MOST_POOR_PASSES = 32  # After so many layouts that fit almost nothing, the rest is parsed one by one.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Curve(NamedTuple):
    step: NDArray[np.int64]
    wall_time: NDArray[np.float64]
    value: NDArray[np.float64]

    def at(self, index: slice | NDArray[np.int64] | NDArray[np.bool_]) -> "Curve":
        return Curve(self.step[index], self.wall_time[index], self.value[index])


def joined(curves: Iterable[Curve]) -> Curve:
    empty = Curve(np.empty(0, np.int64), np.empty(0), np.empty(0))
    return Curve(*map(np.concatenate, zip(empty, *curves, strict=True)))


def curves_in(groups: list[Group]) -> dict[str, Curve]:
    """Each curve is in the order of the file."""
    points = _Points()
    for group in groups:
        points.add_group(group.starts, group.rows[:, HEADER_BYTES:-4])
    return points.by_tag()


class _Points:
    def __init__(self) -> None:
        self._tags: dict[str, int] = {}
        # A point's key is its tag's number and then its offset in the block, so one sort orders them all.
        self._keys: list[NDArray[np.int64]] = []
        self._curves: list[Curve] = []
        self._singles: list[tuple[int, int, float, float]] = []

    def add_group(self, starts: Offsets, rows: Rows) -> None:
        poor_passes = 0
        while len(rows) > _FEW_ROWS and poor_passes < _MOST_POOR_PASSES:
            layout = layout_of(rows[0].tobytes())
            if not layout.scalars:
                starts, rows = starts[1:], rows[1:]
            elif (alike := _alike(rows, layout)).all():
                self._add_alike(starts, rows, layout)
                return
            else:
                self._add_alike(starts[alike], rows[alike], layout)
                poor_passes += bool(alike.mean() < 1 / 16)
                starts, rows = starts[~alike], rows[~alike]
        for start, row in zip(starts.tolist(), rows, strict=True):
            for index, (tag, step, wall_time, value) in enumerate(points_in(row.tobytes())):
                self._singles.append((self._number(tag) << 32 | start + index, step, wall_time, value))

    def by_tag(self) -> dict[str, Curve]:
        if self._singles:
            keys, *columns = map(np.array, zip(*self._singles, strict=True))
            self._keys.append(keys)
            self._curves.append(Curve(*columns))
        if not self._keys:
            return {}
        keys = np.concatenate(self._keys)
        order = keys.argsort()
        whole = joined(self._curves).at(order)
        edges = keys[order].searchsorted(np.arange(len(self._tags) + 1) << 32).tolist()
        return {tag: whole.at(slice(edges[number], edges[number + 1])) for tag, number in self._tags.items()}

    def _add_alike(self, starts: Offsets, rows: Rows, layout: Layout) -> None:
        steps, wall_times = _varints(rows[:, layout.step]), _numbers(rows[:, layout.wall_time], "<d")
        for index, scalar in enumerate(layout.scalars):
            names, which = _distinct(rows[:, scalar.tag])
            numbers = np.array([self._number(name.tobytes().decode(errors="replace")) for name in names])
            self._keys.append(numbers[which] << 32 | starts + index)
            self._curves.append(Curve(steps, wall_times, _numbers(rows[:, scalar.value], scalar.encoding)))

    def _number(self, tag: str) -> int:
        return self._tags.setdefault(tag, len(self._tags))


def _alike(rows: Rows, layout: Layout) -> NDArray[np.bool_]:
    """Which rows have the first one's layout. A varint's high bits give its length, so they must agree."""
    mask = np.full(rows.shape[1], 0xFF, np.uint8)
    mask[layout.wall_time], mask[layout.step] = 0, 0x80
    for scalar in layout.scalars:
        mask[scalar.tag], mask[scalar.value] = 0, 0 if scalar.encoding.startswith("<") else 0x80
    differences = rows ^ rows[0]
    differences &= mask
    return np.asarray(~differences.any(axis=1)) if differences.any() else np.ones(len(rows), np.bool_)


def _distinct(tags: Rows) -> tuple[Rows, NDArray[np.int64]]:
    """The different rows, and which of them each row is. Sorting their hashes is far quicker than text."""
    if (tags == tags[0]).all():
        return tags[:1], np.zeros(len(tags), np.int64)
    words = np.zeros((len(tags), -(-tags.shape[1] // 8)), np.uint64)
    words.view(np.uint8)[:, : tags.shape[1]] = tags
    hashes = np.zeros(len(tags), np.uint64)
    for word in words.T:
        hashes = (hashes ^ word) * _MIXER
        hashes ^= hashes >> np.uint64(32)
    distinct, which = np.unique(hashes, return_inverse=True)
    examples = np.empty(len(distinct), np.int64)
    examples[which] = np.arange(len(tags))
    if (words[examples][which] != words).any():  # Two tags have one hash.
        _, examples, which = np.unique(words, axis=0, return_index=True, return_inverse=True)
    return tags[examples], which.ravel()


def _varints(rows: Rows) -> NDArray[np.int64]:
    values = np.zeros(len(rows), np.int64)
    for index, column in enumerate(rows.T):
        values |= (column & 0x7F).astype(np.int64) << 7 * index
    return values


def _numbers(rows: Rows, encoding: str) -> NDArray[np.float64]:
    if not rows.shape[1]:
        return np.zeros(len(rows))
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN would give a warning.
        if encoding.startswith("<"):
            return rows.view(encoding)[:, 0].astype(np.float64)
        values = _varints(rows)
        return (values if encoding == VARINT else values.astype("<u2").view("<e")).astype(np.float64)
