"""Our own stderr under `runtelemetry run`. It may be closed or stalled, and the last flush must not care."""

import io
import os
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from runtelemetry.relay.channels import STALLED_SECONDS, write_all

_MOST_WAITING_WRITES = 1000


class BackgroundStderr(io.RawIOBase):
    """Becomes `sys.stderr`. A thread does the writing, and the oldest text gives way if it falls behind."""

    def __init__(self) -> None:
        self._waiting: deque[bytes] = deque(maxlen=_MOST_WAITING_WRITES)
        self._is_writing = False
        self._changed = threading.Condition()
        threading.Thread(target=self._write_out, name="stderr", daemon=True).start()
        encoding = getattr(sys.stderr, "encoding", None)
        sys.stderr = io.TextIOWrapper(self, encoding, errors="backslashreplace", write_through=True)

    @property
    def name(self) -> str:
        return "<stderr>"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2

    def isatty(self) -> bool:
        return os.isatty(2)

    def write(self, data: Any) -> int:
        with self._changed:
            self._waiting.append(bytes(data))
            self._changed.notify_all()
        return len(data)

    def wait(self) -> None:
        """Give the reader a little while to take what is left."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or self._is_writing), STALLED_SECONDS)

    def _write_out(self) -> None:
        while True:
            with self._changed:
                self._is_writing = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._waiting)
                data, self._is_writing = self._waiting.popleft(), True
            with suppress(OSError):
                write_all(2, data)
