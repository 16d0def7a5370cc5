"""Points on their way out, grouped as Vertex AI stores them."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from runtelemetry.stores import Store

MAX_POINTS = 5000  # One request takes no more.


class ValueType(enum.IntEnum):
    """TensorBoard's data classes and Vertex AI's value types have the same numbers."""

    NONE = 0  # Vertex AI has no place for it
    SCALAR = 1
    TENSOR = 2
    BLOB_SEQUENCE = 3


class Kind(msgspec.Struct, frozen=True, array_like=True):
    """What a tag's first point says about it. Some writers do not say it again."""

    value_type: ValueType
    plugin: str
    plugin_data: bytes = b""


class Blob(NamedTuple):
    id: str
    store_at: Callable[[Store, str], bool]  # false if it is no longer to be had


@dataclass(slots=True, eq=False)
class Series:
    run: str
    tag: str
    kind: Kind
    # A wall time and a value for each step, so that a repeated step replaces the earlier one. The value is a
    # float, a serialized tensor, or a list of Blobs.
    points: dict[int, tuple[float, Any]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.run}: {self.tag}"
