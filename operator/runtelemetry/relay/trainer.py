"""Starts the trainer as the container runtime would have, and stands in for it towards the outside."""

import os
import signal
from _thread import allocate_lock, start_new_thread
from contextlib import suppress
from time import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_NOT_FOUND, _NOT_EXECUTABLE = 127, 126
_SENT_BY_KERNEL = 0x80  # SI_KERNEL
# The timer's signal belongs to `pattern`.
_FORWARDED = signal.valid_signals() - {signal.SIGVTALRM}


def become(command: list[str]) -> "NoReturn":
    """Replace this process with the trainer, undoing what Python did to it on start-up."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, _original_environment())
    except (OSError, ValueError) as error:
        # The error's own file name is only the last place on PATH that was tried.
        cause = error.strerror if isinstance(error, OSError) else error
        with suppress(OSError):
            os.write(2, os.fsencode(f"[runtelemetry] cannot run {command[0]}: {cause}\n"))
        os._exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE)


def _original_environment() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE to its own. The kernel remembers what it was given."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
            return {name: value for name, equals, value in entries if name and equals}
    except OSError:
        return dict(os.environb)


class Trainer:
    def __init__(self, command: list[str], descriptors: dict[int, int]) -> None:
        """`descriptors` maps stdout and stderr to what the trainer gets in their place."""
        self.status: int | None = None
        self.ended_at = 0.0
        self.ended, self._say_ended = os.pipe()  # readable once `status` is known
        inherited = _inherited_descriptors()
        # Blocked signals wait for `_attend`, so none is lost while the trainer starts.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._started = allocate_lock()
        self._started.acquire()
        try:
            start_new_thread(self._attend, ())
            self.pid = os.fork()
        except (OSError, RuntimeError):
            self.pid, descriptors = 0, {}  # There is no room for us both, so be the one that matters.
        if self.pid == 0:
            if descriptors and os.getppid() == 1 and not os.isatty(0):
                os.setsid()  # A container's first process leads its session.
            for number, replacement in descriptors.items():
                os.dup2(replacement, number)
            signal.signal(signal.SIGCHLD, on_child)
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            become(command)
        # Whoever is at the other end of these must notice when the trainer closes them.
        for descriptor in inherited:
            with suppress(OSError):
                os.close(descriptor)
        self._started.release()

    def _attend(self) -> None:
        """Has a thread of its own, so that signals get through while a slow reader blocks our output."""
        self._started.acquire()
        while self.status is None:
            info = signal.sigwaitinfo(_FORWARDED)
            if info.si_signo == signal.SIGCHLD:
                self._reap()
            elif not self._has_reached_trainer(info):
                with suppress(OSError):
                    os.kill(self.pid, info.si_signo)
        os.write(self._say_ended, b".")

    def _has_reached_trainer(self, info: signal.struct_siginfo) -> bool:
        """A terminal's Ctrl-C, like the trainer's own `kill 0`, goes to the whole process group."""
        from_within = info.si_code == _SENT_BY_KERNEL or info.si_pid == self.pid
        return info.si_pid == os.getpid() or (from_within and os.getpgid(self.pid) == os.getpgrp())

    def _reap(self) -> None:
        """As a container's first process we inherit its orphans too."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self.ended_at, self.status = time(), ended[1]

    def wait(self) -> int:
        """The exit code as a shell gives it: 128 + N after signal N."""
        while self.status is None:
            os.read(self.ended, 1)
        code = os.waitstatus_to_exitcode(self.status)
        return code if code >= 0 else 128 - code

    def end_alike(self) -> "NoReturn":
        code = self.wait()
        if self.status is not None and os.WIFSIGNALED(self.status):
            import resource

            number = os.WTERMSIG(self.status)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would overwrite the trainer's.
            with suppress(OSError):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            signal.raise_signal(number)  # A container's first process survives this, and goes on.
        os._exit(code)


def _inherited_descriptors() -> list[int]:
    inherited = []
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                if descriptor not in (1, 2) and os.get_inheritable(descriptor):
                    inherited.append(descriptor)
    return inherited
