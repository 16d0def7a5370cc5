"""Process 1 of the agent's container. It keeps the container alive until the kubelet ends it.

Job controllers count a sidecar's restart as a failure of the training job, and the kubelet starts no
sidecar once the trainer has ended. So the agent is a child, which is started again whenever it dies. It is
also killed before it reaches the memory limit, since the kernel would then kill the whole container.

This process has one thread, and takes every signal from `sigwaitinfo`. Its caller has blocked them all.
"""

import ctypes
import gc
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from runtelemetry.backoff import Backoff
from runtelemetry.contract import names

Serve = Callable[[Callable[[], object]], None]

_ENDING = {signal.SIGTERM, signal.SIGINT}
# A crash loop is more than this many short lives in a row. Only then does a restart wait.
_SHORT_LIFE_SECONDS = 30
_RESTARTS_AT_ONCE = 10
_CRASH_LOOP = Backoff(first=0.05, longest=10)
_LAST_FLUSH_TRIES = 5

_USABLE_PART = 0.9  # The rest of the limit is for the kernel, and for growth between two looks.
_FASTEST_GROWTH = 4 * 2**30  # In bytes for each CPU-second, which is about what page faults allow.
_SHORTEST_LOOK_SECONDS = 0.002
_PR_SET_PDEATHSIG = 1

_libc = ctypes.CDLL(None)


class Init:
    def __init__(self, serve: Serve, check_in: Callable[[], None]) -> None:
        """Both functions run in a child.

        `serve` is the agent's life, and is given a function that returns when the last flush is due.
        `check_in` tells the controller of a crash loop, in which no agent may live long enough to do so.
        """
        self._serve, self._check_in = serve, check_in
        self._ceiling = _memory_ceiling()
        self._is_ending = False
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it came ignored, no child could be waited for.
        # One byte in this pipe announces the end. Nobody reads it, so every later child sees it too.
        self._end_reader, self._end_writer = os.pipe()
        self._error_reader, self._error_writer = os.pipe()
        os.set_blocking(self._error_reader, False)

    def supervise(self) -> bool:
        """Return once the container has been told to end, with whether a last flush has run."""
        restarts = short_lives = failed_flushes = 0
        while failed_flushes < _LAST_FLUSH_TRIES:
            born = time.monotonic()
            cause = self._in_child(lambda: self._serve(lambda: select.select([self._end_reader], [], [])))
            if self._is_ending and cause is None:
                return True
            restarts += 1
            cause = cause or "it exited early"
            os.environ.update({names.RESTARTS_VARIABLE: str(restarts), names.LAST_RESTART_VARIABLE: cause})
            _log(f"The agent ended because {cause}. That is restart {restarts}.")
            failed_flushes += self._is_ending
            short_lives = short_lives + 1 if time.monotonic() - born < _SHORT_LIFE_SECONDS else 0
            if short_lives > _RESTARTS_AT_ONCE and not self._is_ending:
                self._pause(_CRASH_LOOP.pause(short_lives - _RESTARTS_AT_ONCE))
        return False

    def _in_child(self, task: Callable[[], None], outlives_end: bool = True) -> str | None:
        """Run a task in a child, within the memory ceiling. Returns what ended it, or None if it finished."""
        parent = os.getpid()
        gc.freeze()  # The child's collector would otherwise write to, and so copy, the pages that we share.
        try:
            child = os.fork()
        except OSError as error:
            return f"it could not be started ({error.strerror})"
        if child == 0:
            self._be_the_child(task, parent)
        alarm, cause = _CpuAlarm(child), None
        while (code := _reap(child)) is None:
            if self._ceiling is not None and cause is None:
                used = _private_bytes(child)
                if used < self._ceiling:
                    alarm.set(max((self._ceiling - used) / _FASTEST_GROWTH, _SHORTEST_LOOK_SECONDS))
                else:
                    os.kill(child, signal.SIGKILL)
                    cause = f"it ran out of memory at {used >> 20} MiB (raise agent.resources.limits.memory)"
            is_for_child = self._take(signal.sigwaitinfo(signal.valid_signals()))
            if self._is_ending:
                os.kill(child, signal.SIGCONT)  # An agent that was stopped must still make its last flush.
            if is_for_child or (self._is_ending and not outlives_end):
                os.kill(child, signal.SIGKILL if self._is_ending else signal.SIGTERM)
        alarm.close()
        ending = self._cause_of(code)
        return cause or ending

    def _pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self._in_child(self._check_in, outlives_end=False)
        while not self._is_ending and (left := until - time.monotonic()) > 0:
            if received := signal.sigtimedwait(_ENDING, left):
                self._take(received)

    def _take(self, received: signal.struct_siginfo) -> bool:
        """Note a request to end. Returns True for one from inside the pod, which is only for the child."""
        if received.si_signo not in _ENDING or self._is_ending:
            return False
        # A process outside our PID namespace has the number 0. If our parent is one, so is the runtime.
        if os.getppid() == 0 and received.si_pid != 0:
            return True
        self._is_ending = True
        os.write(self._end_writer, b".")
        return False

    def _cause_of(self, code: int) -> str | None:
        with suppress(BlockingIOError):
            return f"it raised {os.read(self._error_reader, 4096).decode(errors='replace')}"
        if code < 0:
            return f"it got signal {-code} ({signal.strsignal(-code)})"
        return f"it exited with code {code}" if code else None

    def _be_the_child(self, task: Callable[[], None], parent: int) -> NoReturn:
        code = 1
        try:
            # Outside a container, nothing else would end the agent when this process is killed.
            with suppress(AttributeError):
                _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() == parent:
                # A signal to the agent alone must not look like the pod's end, so it simply kills.
                for number in _ENDING:
                    signal.signal(number, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_SETMASK, ())
                task()
                code = 0
        except BaseException as error:
            # Only the class goes to status, since an error's text may hold a secret.
            os.write(self._error_writer, type(error).__name__.encode())
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            os._exit(code)  # A normal exit would wait for threads that are stuck in a request.


class _CpuAlarm:
    """Sends SIGALRM once a process has used some CPU time. Its memory cannot grow while it is idle."""

    def __init__(self, pid: int) -> None:
        clock, self._timer = ctypes.c_int(), ctypes.c_void_p()
        try:
            self._has_timer = not (
                _libc.clock_getcpuclockid(pid, ctypes.byref(clock))
                or _libc.timer_create(clock, None, ctypes.byref(self._timer))
            )
        except AttributeError:
            self._has_timer = False

    def set(self, seconds: float) -> None:
        if self._has_timer:
            once = (ctypes.c_long * 4)(0, 0, *divmod(int(seconds * 10**9), 10**9))  # A struct itimerspec.
            _libc.timer_settime(self._timer, 0, once, None)
        else:  # Some sandboxes have no such clock, and the wall clock does as well at a small cost.
            signal.setitimer(signal.ITIMER_REAL, seconds)

    def close(self) -> None:
        if self._has_timer:
            _libc.timer_delete(self._timer)


def _reap(child: int) -> int | None:
    """The child's exit code, if it has ended. Process 1 also inherits orphans, which are reaped here."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _memory_ceiling() -> float | None:
    """How many private bytes the agent may have. None outside a pod, where nothing limits it."""
    ceilings: list[float] = []
    if allowance := os.environ.get(names.MEMORY_ALLOWANCE_VARIABLE):
        ceilings.append(int(allowance))
    if limit := int(os.environ.get(names.MEMORY_LIMIT_VARIABLE) or 0):
        ceilings.append(limit * _USABLE_PART - _private_bytes(os.getpid()))
    return min(ceilings, default=None)


def _private_bytes(pid: int) -> int:
    """Pages of files are left out, since the kernel takes them back before it kills anything."""
    try:
        with open(f"/proc/{pid}/statm", "rb") as file:  # noqa: PTH123 (pathlib would take a megabyte.)
            _size, resident, of_files, *_ = map(int, file.read().split())
    except (OSError, ValueError):
        return 0
    return (resident - of_files) * os.sysconf("SC_PAGESIZE")


def _log(message: str) -> None:
    """A line in the format of `logs`, whose imports would stay in this process for good."""
    import json

    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    line = {"time": now, "severity": "WARNING", "logger": __name__, "message": message}
    with suppress(OSError):
        os.write(2, f"{json.dumps(line)}\n".encode())
