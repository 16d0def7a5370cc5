"""The pipes between the trainer's output and our own."""

import os
import select
import termios
from _thread import allocate_lock
from contextlib import suppress
from fcntl import ioctl
from time import monotonic

from runtelemetry.relay.notices import notice

STALLED_SECONDS = 3  # how long a process that is about to end waits for a reader that takes nothing
_READ_BYTES = 64 * 1024
# The static relay has only the constants of `termios`, so it handles the kernel's two structures itself.
_MODES_BYTES, _OUTPUT_MODES, _SIZE_BYTES = 64, slice(4, 8), 8


class Channel:
    """Carries one stream from `source` to `target`, which is where the trainer would have written."""

    def __init__(self, number: int, descriptors: list[int]) -> None:
        self.number = number
        self.target = os.dup(descriptors[0])
        self.is_open = True
        self._is_terminal = os.isatty(self.target)
        self.source, self._entrance = _terminal_like(self.target) if self._is_terminal else os.pipe()
        self._modes = _modes_of(self.source) if self._is_terminal else None
        # A stream that was closed when we started stays closed for the trainer.
        self._originals = {each: os.dup(each) for each in descriptors if os.get_inheritable(each)}
        self._writing_since = 0.0
        self._busy = allocate_lock()  # The main thread holds it except while it waits for the reader.
        self._busy.acquire()

    def attach(self) -> None:
        """Lead our own descriptors into the channel, for the trainer to inherit and for /proc/1/fd/1."""
        for descriptor in self._originals:
            os.dup2(self._entrance, descriptor)
        os.close(self._entrance)

    def detach(self) -> None:
        """The channel cannot end while we hold its entrance."""
        for descriptor, original in self._originals.items():
            os.dup2(original, descriptor)

    def follow_size(self) -> None:
        if self._is_terminal and self.is_open:
            _copy_size(self.target, self.source)

    def follow_modes(self) -> None:
        """curses sets the keyboard's modes through stdout, but the keys come from the real terminal."""
        if self._modes and self.is_open:
            with suppress(OSError):
                if (modes := _modes_of(self.source)) != self._modes:
                    self._modes = modes.copy()
                    modes[_OUTPUT_MODES] = _modes_of(self.target)[_OUTPUT_MODES]
                    ioctl(self.target, termios.TCSETS, modes)

    def read(self) -> bytes:
        """Closes the channel at its end."""
        self.follow_modes()
        try:
            chunk = os.read(self.source, _READ_BYTES)
        except OSError:  # That is how a terminal ends.
            chunk = b""
        if not chunk:
            self._close()
        return chunk

    def write(self, data: bytes) -> None:
        """Waits for a slow reader, as the trainer would have."""
        if not data:
            return
        self._writing_since = monotonic()
        self._busy.release()
        try:
            write_all(self.target, data)
        except BrokenPipeError:
            self._close()  # The trainer learns that nobody reads, as it would have without us.
        except OSError:
            pass
        finally:
            self._busy.acquire()

    def take_over_if_stalled(self) -> bool:
        """For another thread. After True, the main thread never returns from its `write`."""
        return monotonic() - self._writing_since > STALLED_SECONDS and self._busy.acquire(blocking=False)

    def offer(self, data: bytes) -> None:
        """Write only as much as the reader has room for."""
        with suppress(OSError):
            while data and select.select([], [self.target], [], 0)[1]:
                data = data[os.write(self.target, data[: select.PIPE_BUF]) :]

    def _close(self) -> None:
        if self.is_open:
            self.is_open = False
            os.close(self.source)


def open_channels() -> list[Channel]:
    """Where stdout and stderr are one file, they share a channel, which keeps their order exactly."""
    if os.path.sameopenfile(1, 2):
        return [Channel(0, [1, 2])]
    return [Channel(0, [1]), Channel(1, [2])]


def write_all(descriptor: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(descriptor, left) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def warn(text: str, descriptor: int = 2) -> None:
    with suppress(OSError):
        os.write(descriptor, notice(text))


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
    modes = _modes_of(terminal)
    modes[_OUTPUT_MODES] = bytes(4)  # The real terminal translates newlines.
    ioctl(entrance, termios.TCSETS, modes)
    _copy_size(terminal, entrance)
    return source, entrance


def _modes_of(terminal: int) -> bytearray:
    return bytearray(ioctl(terminal, termios.TCGETS, bytes(_MODES_BYTES)))


def _copy_size(terminal: int, other: int) -> None:
    with suppress(OSError):
        ioctl(other, termios.TIOCSWINSZ, ioctl(terminal, termios.TIOCGWINSZ, bytes(_SIZE_BYTES)))
