"""Starting programs, and waiting for what they do."""

import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class CommandError(Exception):
    """A command failed. The message holds what it printed."""


def run(*command: object, stdin: str | None = None, check: bool = True, **options):
    """Run a command to its end and return it, with `stdout` and `stderr` as text."""
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin or "", capture_output=True, text=True, **options)
    if check and done.returncode:
        raise CommandError(f"{' '.join(words)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def wait_for(
    condition: Callable[[], T],
    what: str = "a condition",
    timeout: float = 120,
    ignoring: type[Exception] | tuple[type[Exception], ...] = (),
) -> T:
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        try:
            if outcome := condition():
                return outcome
        except ignoring as error:
            outcome = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}; last saw {outcome!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)


def free_port() -> int:
    """A loopback port for a server that sets SO_REUSEADDR, as nearly all do."""
    # Left in TIME_WAIT, the port is given to nobody else while the server starts.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
        return listener.getsockname()[1]


@contextmanager
def background(
    command: Sequence[object], log: Path, ready: Callable[[], object] = lambda: True, **options
) -> Iterator[subprocess.Popen]:
    """Keep a server running. `ready` is polled first, and may raise OSError until the server listens."""
    words = [str(word) for word in command]
    with log.open("ab") as output:
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)

    def started() -> object:
        if process.poll() is not None:
            ending = log.read_text(errors="replace")[-3000:]
            raise CommandError(f"{words[0]} exited with {process.returncode}:\n{ending}")
        return ready()

    try:
        wait_for(started, f"{words[0]} to start (see {log})", timeout=240, ignoring=OSError)
        yield process
    finally:
        process.kill()
        process.wait()
