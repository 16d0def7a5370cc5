"""What every store offers. Keys are relative to the store's URL, and all methods are thread-safe."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import IO, Protocol

# Lower-case names and ASCII values, 2 KB in all: the least that every store accepts.
Metadata = Mapping[str, str]
NO_METADATA: Metadata = MappingProxyType({})


@dataclass(frozen=True, slots=True)
class Stored:
    """One state of an object."""

    key: str
    size: int
    tag: str  # differs whenever the content does: an ETag, or a generation
    metadata: Metadata = field(default_factory=dict)  # a listing leaves it empty
    version: str = ""  # on a versioned S3 bucket


class RequestCount:
    def __init__(self) -> None:
        self.total = 0
        self._lock = threading.Lock()

    def add(self) -> None:
        with self._lock:
            self.total += 1


def carry_on() -> None:
    """The `check` of an upload that nothing cancels."""


class Store(Protocol):
    def url(self, key: str = "") -> str:
        """Where people and TensorBoard find `key`."""

    def put(
        self, key: str, data: bytes, *, metadata: Metadata = NO_METADATA, create_only: bool = False
    ) -> Stored:
        """Write a small object at once. With `create_only`, one that exists is a ConflictError."""

    def upload(
        self,
        key: str,
        file: IO[bytes],
        size: int,
        *,
        metadata: Metadata = NO_METADATA,
        create_only: bool = False,
        replacing: Stored | None = None,
        check: Callable[[], None] = carry_on,
    ) -> Stored:
        """Stream the first `size` bytes of a seekable file, holding little of it in memory.

        With `replacing`, it is a ConflictError if the object is no longer in that state.

        `check` is called as the file is read, and once more after its last byte, before the object
        appears. Whatever it raises cancels the upload, leaves nothing behind, and reaches the caller.
        """

    def head(self, key: str) -> Stored | None:
        """The object as it is now, with its metadata."""

    def get(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        """The bytes `[start:end]` of an object. `start` must lie within it, or be 0."""

    def list(self, prefix: str = "") -> Iterator[Stored]:
        """Every object whose key begins with `prefix`, at any depth.

        The objects of one folder come in the order of their keys. SeaweedFS puts `a/b` before `a-2/b`.
        """

    def folders(self, folder: str = "") -> Iterator[str]:
        """The names of the folders right below `folder`, which is empty or ends in a slash."""

    def delete(self, key: str) -> None:
        """Remove an object, if it is there."""

    def append(self, current: Stored, tail: IO[bytes], size: int, metadata: Metadata) -> Stored:
        """Add `size` bytes to an object and replace its metadata, both or neither.

        It is a ConflictError if the object is no longer `current`, and an UnsupportedError or a
        DeniedError if the store allows no way to do it.
        """

    def keeps_overwritten(self) -> bool:
        """Whether each append may cost the whole object: its former state is kept, or it is sent again."""

    def tidy(self, key: str) -> None:
        """Remove what writes to `key` keep or left behind: staging, unfinished uploads, former versions."""

    def notes(self) -> tuple[str, ...]:
        """What a user should know about how objects grow here."""

    def requests(self) -> int:
        """How many requests have been made since the store was opened, but for an SDK's own retries."""
