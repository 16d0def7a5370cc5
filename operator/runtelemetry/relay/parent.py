"""A parent that stands in for its child: each signal sent to it reaches the child once.

The relay and `runtelemetry run` are both such parents. They block every signal and take each on one thread,
so that none is lost while the child starts, or while a slow reader blocks the main thread.
"""

import os
import signal
import sys
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable
from contextlib import suppress
from time import time

IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126
_SI_KERNEL = 0x80
_STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_ABOUT_OURSELVES = {signal.SIGCHLD, signal.SIGVTALRM, signal.SIGXCPU}  # when the kernel sends them


class Received:
    def __init__(self, number: int, sender: int, from_kernel: bool) -> None:
        self.number = number
        self.sender = sender
        self.from_kernel = from_kernel


class Parent:
    """Make it before any other thread starts, so that all threads inherit its signal mask."""

    def __init__(self) -> None:
        self.pid = 0  # the child's
        self.status: int | None = None
        self.ended_at = 0.0
        self.stopped = False  # whether the child was told from outside to end
        self.received: set[int] = set()
        self._inherited = _inherited_descriptors()
        self.ended, self._say_ended = os.pipe()  # readable once `status` is known
        self._before_child: set[int | signal.Signals] = set()
        self._stop_asked = False
        self.original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        # A SIGCHLD that is ignored would be discarded, along with the child's exit code.
        self.original_sigchld = signal.signal(signal.SIGCHLD, lambda *_: None)

    def start(self, spawn: Callable[[], int]) -> None:
        """`spawn` starts the child and returns its pid. If this raises, there is no child."""
        started = allocate_lock()
        started.acquire()

        def attend() -> None:
            started.acquire()
            self._attend()

        start_new_thread(attend, ())
        self._before_child = set(signal.sigpending())
        self.pid = spawn()
        # Whoever is at the other end of these descriptors must notice when the child closes them.
        for descriptor in self._inherited:
            with suppress(OSError):
                os.close(descriptor)
        fill_closed_streams()
        started.release()

    def wait(self) -> int:
        """The exit code as a shell gives it: 128 + N after signal N."""
        while self.status is None:
            os.read(self.ended, 1)
        code = os.waitstatus_to_exitcode(self.status)
        return code if code >= 0 else 128 - code

    def went_to_group(self, received: Received) -> bool:
        """Whether the signal was sent to our whole process group, and not to us alone."""
        raise NotImplementedError

    def prepare_for(self, number: int) -> None:
        """Called before a signal is passed on."""

    def outlive(self) -> None:
        """Called on the signals' thread once the child has ended."""

    def next_signal(self) -> Received:
        if sys.platform == "linux":
            info = signal.sigwaitinfo(signal.valid_signals())
            from_kernel = info.si_code == _SI_KERNEL or (info.si_signo == signal.SIGCHLD and info.si_code > 0)
            received = Received(info.si_signo, info.si_pid, from_kernel)
        else:  # The sender is not known here, but a terminal's signals can be guessed.
            number = signal.sigwait(signal.valid_signals())
            typed = os.isatty(2) and number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)
            received = Received(number, 0, typed or number == signal.SIGCHLD)
        self.received.add(received.number)
        return received

    def _attend(self) -> None:
        while self.status is None:
            received = self.next_signal()
            if received.number in _STOPPING or received.number == signal.SIGCONT:
                self._stop_asked = received.number in _STOPPING
            if received.number in (signal.SIGTERM, signal.SIGINT) and received.sender != self.pid:
                self.stopped = True
            if not (received.from_kernel and received.number in _ABOUT_OURSELVES):
                with suppress(OSError):
                    self._pass_on(received)
            self._before_child.discard(received.number)
            with suppress(ChildProcessError):
                self._reap()
        os.write(self._say_ended, b".")
        self.outlive()

    def _pass_on(self, received: Received) -> None:
        self.prepare_for(received.number)
        has_it = self.went_to_group(received) and os.getpgid(self.pid) == os.getpgrp()
        if received.number in self._before_child or not has_it:
            os.kill(self.pid, received.number)

    def _reap(self) -> None:
        children = -1 if os.getpid() == 1 else self.pid  # A container's first process inherits its orphans.
        # A child that a debugger or a profiler has stopped will be continued without us, so we stay awake.
        options = os.WNOHANG | (os.WUNTRACED if self._stop_asked else 0)
        while (changed := os.waitpid(children, options))[0]:
            pid, status = changed
            if pid == self.pid and os.WIFSTOPPED(status):
                _stop_alike(os.WSTOPSIG(status))
            elif pid == self.pid:
                self.ended_at, self.status = time(), status


def _stop_alike(number: int) -> None:
    """After Ctrl-Z, the shell waits for us to stop, and not for our child."""
    if signal.SIGCONT not in signal.sigpending():
        signal.raise_signal(number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def fill_closed_streams() -> None:
    """Keep our own files from taking the number of a closed stream. A child still finds the stream closed."""
    for descriptor in (0, 1, 2):
        try:
            os.fstat(descriptor)
        except OSError:
            with suppress(OSError):
                os.open(os.devnull, os.O_RDWR)  # It gets the lowest free number.


def original_environment() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE to its own environment. The kernel remembers what we were given."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
            return {name: value for name, equals, value in entries if name and equals}
    except OSError:
        return dict(os.environb)


def cannot_run(command: list[str], error: OSError | ValueError) -> tuple[str, int]:
    """What to say of a command that did not start, and the exit code that a shell would give."""
    # The error's own file name is only the last folder on PATH that was tried.
    cause = error.strerror if isinstance(error, OSError) else error
    code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
    return f"cannot run {command[0]}: {cause}", code


def _inherited_descriptors() -> list[int]:
    inherited = []
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                if descriptor not in (1, 2) and os.get_inheritable(descriptor):
                    inherited.append(descriptor)
    return inherited
