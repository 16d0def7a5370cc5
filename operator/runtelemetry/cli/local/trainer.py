"""Runs the command of `runtelemetry run`, so that it gets each signal once.

The command stays in our process group, where a terminal, a shell and a scheduler expect it. So it already has
any signal that was sent to the group, and only the others must be passed on. A signal does not say which kind
it is. A witness tells them apart: a second child in the group, which nobody addresses by its pid.
"""

import logging
import os
import select
import signal
import subprocess
import sys
import time
from _thread import start_new_thread
from collections.abc import Callable
from contextlib import suppress

from runtelemetry.relay import parent

log = logging.getLogger(__name__)

# A signal this soon after the command's end is taken to be the one that ended it.
_ECHO_SECONDS = 1
_ANSWER_SECONDS = 10

# The witness inherits a mask that blocks every signal. Asked for one, it answers with the sender's pid.
# It waits a moment, because Slurm and systemd signal the processes of a job one after another.
_WITNESS = """
import signal, sys
for number in sys.stdin:
    seen = signal.sigtimedwait([int(number)], 0.02)
    print(seen.si_pid if seen else -1, flush=True)
"""


class Trainer(parent.Parent):
    def __init__(self) -> None:
        super().__init__()
        self._witness = _Witness()
        self._interrupt: Callable[[], None] = lambda: None

    def run(self, command: list[str], variables: dict[str, str], interrupt: Callable[[], None]) -> int:
        """Returns the exit code. From then on, SIGTERM and Ctrl-C call `interrupt`."""
        self._interrupt = interrupt
        defaults = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        environment = defaults | parent.original_environment()
        try:
            self.start(
                lambda: os.posix_spawnp(
                    command[0],
                    command,
                    environment,
                    setsigmask=self.original_mask,
                    setsigdef=parent.IGNORED_BY_PYTHON,
                )
            )
        except (OSError, ValueError) as error:
            message, code = parent.cannot_run(command, error)
            log.error("%s", message)
            start_new_thread(self.outlive, ())
            return code
        return self.wait()

    def went_to_group(self, received: parent.Received) -> bool:
        sender = self._witness.sender_of(received.number)
        return received.from_kernel if sender is None else sender == received.sender

    def outlive(self) -> None:
        ended_at = time.monotonic()
        while True:
            number = self.next_signal().number
            if number in (signal.SIGTERM, signal.SIGINT) and time.monotonic() - ended_at > _ECHO_SECONDS:
                self._interrupt()


class _Witness:
    """It ends when we do, as its input closes."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        if sys.platform == "linux":
            with suppress(OSError):
                self._process = subprocess.Popen(
                    # A virtual environment's path may hold our name, which `pkill -f` would match.
                    [os.path.realpath(sys.executable), "-I", "-S", "-c", _WITNESS],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )

    def sender_of(self, number: int) -> int | None:
        """Who sent this signal to the witness: -1 for nobody, and None if there is no witness to ask."""
        if (process := self._process) and process.stdin and process.stdout:
            with suppress(OSError, ValueError):
                process.stdin.write(b"%d\n" % number)
                if select.select([process.stdout], [], [], _ANSWER_SECONDS)[0]:
                    return int(process.stdout.readline())
        self._process = None
        return None
