"""Starts the trainer as the container runtime would have, and ends the relay as the trainer ended."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from time import sleep

from runtelemetry.relay.channels import Channel, warn
from runtelemetry.relay.parent import IGNORED_BY_PYTHON, Parent, Received, cannot_run, original_environment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_ENDING = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}


def become(command: list[str]) -> "NoReturn":
    """Replace this process with the trainer, undoing what Python did to it on start-up."""
    for number in IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, original_environment())
    except (OSError, ValueError) as error:
        message, code = cannot_run(command, error)
        warn(message)
        os._exit(code)


class Trainer(Parent):
    def __init__(self, command: list[str], channels: list[Channel], under_run: bool) -> None:
        """The trainer inherits our stdout and stderr, so `channels` must be attached."""
        super().__init__()
        # This is called on the signals' thread, once the trainer is gone and we have been told to end.
        self.hurry: Callable[[], None] | None = None
        self._channels = channels
        self._run = os.getppid() if under_run else None
        try:
            self.start(lambda: self._fork(command))
        except BaseException:
            self._restore_signals()
            raise

    def _fork(self, command: list[str]) -> int:
        pid = os.fork()
        if pid == 0:
            if os.getppid() == 1 and not os.isatty(0):
                os.setsid()  # A container's first process leads its session.
            self._restore_signals()
            become(command)
        return pid

    def _restore_signals(self) -> None:
        signal.signal(signal.SIGCHLD, self.original_sigchld)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.original_mask)

    def went_to_group(self, received: Received) -> bool:
        if os.getppid() == self._run:  # `runtelemetry run` sends us just what the group did not get.
            return received.sender != self._run
        return received.from_kernel or received.sender == self.pid  # a terminal, or the trainer's `kill 0`

    def prepare_for(self, number: int) -> None:
        if number == signal.SIGWINCH:
            for channel in self._channels:
                channel.follow_size()

    def outlive(self) -> None:
        while self.received.isdisjoint({*_ENDING, self.wait() - 128}):
            self.next_signal()
        while not self.hurry:  # A trainer may end before the relay is ready.
            sleep(0.1)
        self.hurry()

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
