"""A stretch of a file, as the body of a request."""

import base64
import hashlib
import io
import os
from collections.abc import Callable, Iterator
from typing import IO

import google_crc32c

from runtelemetry.errors import ServiceError
from runtelemetry.stores.base import Store, carry_on

BLOCK_BYTES = 256 * 1024
_READ_AHEAD_BYTES = 4 * 2**20


class Span(io.RawIOBase):
    """`size` bytes of a file from `start`, seekable so that an SDK can send them again."""

    def __init__(self, file: IO[bytes], start: int, size: int, check: Callable[[], None] = carry_on) -> None:
        self._file, self._start, self._size, self._check = file, start, size, check
        self._position = 0

    def __len__(self) -> int:
        return self._size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._position
        wanted = left if size < 0 else min(size, left)
        if wanted <= 0:
            return b""
        data = self.read_at(self._position, wanted)
        # After the read and before the send, so that no store sees the last byte of a cancelled upload.
        self._check()
        if not data:
            raise ServiceError("the file became shorter while it was being sent")
        self._position += len(data)
        return data

    def read_at(self, position: int, size: int) -> bytes:
        self._file.seek(self._start + position)
        return self._file.read(size)

    def blocks(self) -> Iterator[bytes]:
        self.seek(0)
        while block := self.read(BLOCK_BYTES):
            yield block
        self.seek(0)


def crc32c(body: bytes | Span) -> str:
    """The checksum as S3 and GCS spell it. The processor computes it, at a tenth of the cost of MD5."""
    checksum = 0
    for block in (body,) if isinstance(body, bytes) else body.blocks():
        checksum = google_crc32c.extend(checksum, block)
    return base64.b64encode(checksum.to_bytes(4)).decode()


class StoredSpan(Span):
    """The first `size` bytes of an object, fetched in blocks so that a copy of it needs little memory."""

    def __init__(self, store: Store, key: str, size: int) -> None:
        super().__init__(io.BytesIO(), 0, size)
        self._store, self._key = store, key
        self._block_at, self._block = 0, b""

    def fetch(self, position: int, size: int) -> bytes:
        end = min(position + size, len(self))
        return self._store.get(self._key, position, end) if position < end else b""

    def read_at(self, position: int, size: int) -> bytes:
        if not 0 <= position - self._block_at <= len(self._block) - size:
            self._block_at, self._block = position, self.fetch(position, max(size, _READ_AHEAD_BYTES))
        return self._block[position - self._block_at : position - self._block_at + size]


def md5(body: bytes | Span) -> str:
    """The checksum as the Content-MD5 header spells it."""
    checksum = hashlib.md5(usedforsecurity=False)
    for block in (body,) if isinstance(body, bytes) else body.blocks():
        checksum.update(block)
    return base64.b64encode(checksum.digest()).decode()
