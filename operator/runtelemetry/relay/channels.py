"""The pipes between the trainer's output and our own."""

import os
import select
import termios
from contextlib import suppress
from fcntl import ioctl

_READ_BYTES = 64 * 1024
# The static relay has only the constants of `termios`, so it handles the kernel's two structures itself.
_MODES_BYTES, _OUTPUT_MODES, _SIZE_BYTES = 64, slice(4, 8), 8


class Channel:
    """Carries one stream. `entrance` is for the trainer, and `target` is where it would have written."""

    def __init__(self, number: int, target: int) -> None:
        self.number = number
        self.target = target
        self.is_open = True
        self.source, self.entrance = _terminal_like(target) if os.isatty(target) else os.pipe()

    def read(self) -> bytes:
        """Closes the channel at its end."""
        try:
            chunk = os.read(self.source, _READ_BYTES)
        except OSError:  # That is how a terminal ends.
            chunk = b""
        if not chunk:
            self._close()
        return chunk

    def write(self, data: bytes) -> None:
        """Waits for a slow reader, as the trainer would have."""
        left = memoryview(data)
        while left:
            try:
                left = left[os.write(self.target, left) :]
            except BlockingIOError:
                select.select([], [self.target], [])
            except BrokenPipeError:
                self._close()  # The trainer learns that nobody reads, as it would have without us.
                return
            except OSError:
                return

    def _close(self) -> None:
        if self.is_open:
            self.is_open = False
            os.close(self.source)


def open_channels() -> list[Channel]:
    """Where stdout and stderr are one file, they share a channel, which keeps their order exactly."""
    if os.path.sameopenfile(1, 2):
        return [Channel(0, target=1)]
    return [Channel(0, target=1), Channel(1, target=2)]


def readable(channels: list[Channel], seconds: float | None, also: int | None = None) -> list[Channel]:
    """Wait until a channel, or the descriptor `also`, has something."""
    watched = select.poll()
    for channel in channels:
        if channel.is_open:
            watched.register(channel.source, select.POLLIN)
    if also is not None:
        watched.register(also, select.POLLIN)
    ready = dict(watched.poll(None if seconds is None else seconds * 1000))
    return [channel for channel in channels if channel.is_open and channel.source in ready]


def _terminal_like(terminal: int) -> tuple[int, int]:
    """A trainer at a terminal must still find one, or it would buffer its lines and drop its colours."""
    source, entrance = os.openpty()
    modes = bytearray(ioctl(entrance, termios.TCGETS, bytes(_MODES_BYTES)))
    modes[_OUTPUT_MODES] = bytes(4)  # The real terminal translates newlines.
    ioctl(entrance, termios.TCSETS, modes)
    _copy_size(terminal, entrance)
    return source, entrance


def _copy_size(terminal: int, other: int) -> None:
    with suppress(OSError):
        ioctl(other, termios.TIOCSWINSZ, ioctl(terminal, termios.TIOCGWINSZ, bytes(_SIZE_BYTES)))
