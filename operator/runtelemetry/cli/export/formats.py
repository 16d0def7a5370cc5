"""Curves as text. msgspec prints the numbers, several times as fast as Python, and the names are added."""

import json
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
from numpy.typing import NDArray

from runtelemetry.cli.cluster_options import printable
from runtelemetry.contract.vitals import Number, as_number
from runtelemetry.reading.columns import Curve
from runtelemetry.reading.table import COLUMNS, CurveName

_POINTS_AT_ONCE = 16384
_ENCODER = msgspec.json.Encoder()


class _Point(msgspec.Struct, gc=False):
    step: int
    wall_time: Number
    value: Number


class _Row(_Point, array_like=True):
    """It is encoded as `[step,wall_time,value]`."""


def as_csv(curves: Iterable[tuple[CurveName, Curve]]) -> Iterator[bytes]:
    header = ",".join(COLUMNS).encode() + b"\n"  # It waits, so that a run that is not found prints nothing.
    for name, curve in curves:
        names = "".join(f"{_cell(text)}," for text in name).encode()
        for lines in _encoded(curve, _Row):
            yield header + lines.translate(None, b']"').replace(b"[", names)
            header = b""
    yield header


def as_json_lines(curves: Iterable[tuple[CurveName, Curve]]) -> Iterator[bytes]:
    for name, curve in curves:
        names = json.dumps(name._asdict(), separators=(",", ":")).encode()[:-1] + b","
        yield from (lines.replace(b"{", names) for lines in _encoded(curve, _Point))


def _cell(text: str) -> str:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    text = printable(text)
    if text.lstrip().startswith(("=", "+", "-", "@")):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',;"') else text


def _encoded(curve: Curve, shape: type[_Point]) -> Iterator[bytes]:
    for start in range(0, len(curve.step), _POINTS_AT_ONCE):
        steps, wall_times, values = curve.at(slice(start, start + _POINTS_AT_ONCE))
        yield _ENCODER.encode_lines(map(shape, steps.tolist(), _numbers(wall_times), _numbers(values)))


def _numbers(column: NDArray[np.float64]) -> list[Number]:
    numbers: list[Number] = column.tolist()
    for index in np.flatnonzero(~np.isfinite(column)).tolist():
        numbers[index] = as_number(column.item(index))
    return numbers
