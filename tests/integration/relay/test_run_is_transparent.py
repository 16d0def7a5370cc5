"""`runtelemetry run` around real processes, with and without a relay between them."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest

from runtelemetry.contract import names
from testkit import wait_for

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
SAVE = 'echo x > "$RUNTELEMETRY_DIR/last"'
# It prints each signal's number as it takes it. SIGRTMAX goes the same way as the others, and after them.
LISTENER = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
if sys.argv[1:]: os.setpgid(0, 0)
print("ready")
while True:
    number = int(signal.sigwait(signal.valid_signals()))
    print(number, *(os.get_terminal_size() if number == signal.SIGWINCH and os.isatty(1) else ()))
    if number == signal.SIGRTMAX and sys.stdin.read(1) in "q": break
"""
CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGRTMAX})


class Runs:
    def __init__(self, folder, spec):
        self.folder, self.started, self.is_relayed = folder, [], bool(spec)
        resource = {"apiVersion": names.API_VERSION, "kind": "RunTelemetry", "metadata": {"name": "demo"}}
        spec = {"storage": {"url": f"file://{folder}/bucket"}} | spec
        (folder / "rt.json").write_text(json.dumps(resource | {"spec": spec}))

    def start(self, *command, redirect="", **options):
        ours = [sys.executable, "-m", "runtelemetry", "run", "-f", "rt.json", "--name", "r", "--"]
        process = subprocess.Popen(
            ["sh", "-c", f'exec "$@" {redirect}', "sh", *ours, *command],
            cwd=self.folder,
            env=os.environ | {"XDG_STATE_HOME": f"{self.folder}/state"},
            bufsize=0,
            **(PIPES | {"start_new_session": True} | options),
        )
        self.started.append(process)
        return process

    def listener(self, *words, **options):
        return self.start(sys.executable, "-ISu", "-c", LISTENER, *words, **options)

    def delivered(self):
        return (self.folder / "bucket/default/r/rank-0/last").exists()


@pytest.fixture(params=[{}, {"console": {"level": "INFO"}}], ids=["bare", "relayed"])
def runs(request, tmp_path):
    runs = Runs(tmp_path, request.param)
    yield runs
    for process in runs.started:
        with process, suppress(ProcessLookupError):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("redirect", [">&-", "2>&-", "<&- >&- 2>&-", ">/dev/full 2>&1"])
def test_the_exit_code_and_the_last_flush_do_not_depend_on_the_streams(runs, redirect):
    script = (
        f"for n in 0 1 2; do [ -e /proc/$$/fd/$n ] || closed=$closed$n; done; echo $closed > closed; {SAVE}"
    )
    process = runs.start("sh", "-c", f"{script}; echo out; echo err >&2; exit 42", redirect=redirect)
    process.communicate()
    closed = {">&-": "1", "2>&-": "2", "<&- >&- 2>&-": "012"}.get(redirect, "")
    assert (process.returncode, runs.delivered()) == (42, True)
    assert (runs.folder / "closed").read_text().strip() == closed


@pytest.mark.parametrize(("send", "words"), [(os.kill, ()), (os.killpg, ()), (os.killpg, ("own group",))])
def test_every_signal_arrives_once(runs, send, words):
    process = runs.listener(*words)
    assert process.stdout.readline() == b"ready\n"
    for number in CATCHABLE:
        send(process.pid, number)
        assert process.stdout.readline() == b"%d\n" % number
        process.send_signal(signal.SIGRTMAX)
        assert process.stdout.readline() == b"%d\n" % signal.SIGRTMAX
        process.stdin.write(b"q" if number == CATCHABLE[-1] else b".")
    assert (process.communicate()[0], process.returncode) == (b"", 0)


def test_at_a_terminal_ctrl_c_and_a_resize_arrive_once(runs):
    keyboard, terminal = os.openpty()
    process = runs.listener(
        stdout=terminal, stderr=terminal, preexec_fn=lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0)
    )
    with os.fdopen(keyboard, "r+b", buffering=0) as screen, os.fdopen(terminal):
        assert screen.readline() == b"ready\r\n"
        screen.write(b"\x03")
        assert screen.readline().replace(b"^C", b"") == b"2\r\n"
        termios.tcsetwinsize(terminal, (40, 123))
        assert screen.readline().startswith(b"%d " % signal.SIGWINCH)
        process.send_signal(signal.SIGRTMAX)
        assert screen.readline() == b"%d\r\n" % signal.SIGRTMAX
        process.stdin.write(b".")
        process.send_signal(signal.SIGWINCH)
        assert screen.readline() == b"%d 123 40\r\n" % signal.SIGWINCH


def test_modes_that_are_set_through_stdout_reach_the_keyboard_and_are_undone(runs):
    keyboard, terminal = os.openpty()
    before = termios.tcgetattr(terminal)
    script = (
        "import os, termios, tty; before = termios.tcgetattr(1); tty.setcbreak(1); print('ready');"
        "key = os.read(0, 1); termios.tcsetattr(1, termios.TCSANOW, before); os._exit(key[0])"
    )
    process = runs.start(sys.executable, "-ISu", "-c", script, stdin=terminal, stdout=terminal)
    with os.fdopen(keyboard, "r+b", buffering=0) as screen, os.fdopen(terminal):
        assert screen.readline() == b"ready\r\n"
        screen.write(b"q")
        assert (process.wait(), termios.tcgetattr(terminal)) == (ord("q"), before)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_ctrl_z_stops_us_with_the_trainer_and_both_go_on(runs, send):
    process = runs.start("sh", "-c", "echo ready; read x; exit 7", start_new_session=False, process_group=0)
    assert process.stdout.readline() == b"ready\n"
    send(process.pid, signal.SIGTSTP)
    assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
    send(process.pid, signal.SIGCONT)
    process.communicate(b"\n")
    assert process.returncode == 7


def test_a_stalled_reader_does_not_keep_us_after_sigterm(runs):
    script = f"{SAVE}; echo $$ > pid; exec seq 100000000"
    process = runs.start("sh", "-c", script, stderr=subprocess.STDOUT)
    wchan = lambda: Path(f"/proc/{int((runs.folder / 'pid').read_text())}/wchan").read_text()  # noqa: E731
    wait_for(lambda: "pipe_write" in wchan(), "a blocked trainer", ignoring=(OSError, ValueError))
    process.terminate()
    assert (process.wait(60), runs.delivered()) == (143, True)
    if runs.is_relayed:
        archived = b"".join(path.read_bytes() for path in sorted(runs.folder.glob("bucket/**/*.log")))
        shown = process.stdout.read()
        assert len(archived) >= len(shown) and archived.startswith(shown[:50_000])
