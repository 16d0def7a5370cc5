"""The real relay around real processes, compared with the same command run bare."""

import fcntl
import json
import os
import resource
import signal
import subprocess
import sys
import termios
from pathlib import Path

import msgspec
import pytest

from runtelemetry.contract.checkin import LiveLimits
from runtelemetry.contract.record import TrainerExit
from runtelemetry.contract.settings import Console, Interval
from runtelemetry.relay import files, launch
from testkit import wait_for
from testkit.fakes.console import ORBAX

STRICT = Console(Interval(steps=100), level="INFO", progress_seconds=3600, lines_per_second=1000)
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def python(code):
    return [sys.executable, "-IS", "-u", "-c", code]


def shell(code):
    return ["sh", "-c", code]


class Relay:
    def __init__(self, folder):
        self.spool = folder / "console" / "trainer"
        self.started = []

    def command(self, command, console=STRICT):
        settings = msgspec.json.encode(console).decode()
        return launch.wrap_locally(command, settings, str(self.spool), archive=True, checkpoints=True)

    def run(self, command, console=STRICT, **options):
        return subprocess.run(self.command(command, console), capture_output=True, **options)

    def start(self, command, console=STRICT, **options):
        self.started.append(subprocess.Popen(self.command(command, console), **(PIPES | options)))
        return self.started[-1]

    def spooled(self):
        return b"".join(path.read_bytes() for path in sorted(self.spool.glob("console-*")))

    def exit(self):
        return msgspec.json.decode((self.spool / files.LIVES).read_bytes().splitlines()[-1], type=TrainerExit)


@pytest.fixture
def relay(tmp_path):
    relay = Relay(tmp_path)
    yield relay
    for process in relay.started:
        with process:
            process.terminate()


def assert_invisible(relay, command, **options):
    bare, wrapped = subprocess.run(command, capture_output=True, **options), relay.run(command, **options)
    assert bare.stdout or bare.returncode
    assert (wrapped.returncode, wrapped.stdout, wrapped.stderr) == (bare.returncode, bare.stdout, bare.stderr)


def test_arguments(relay):
    assert_invisible(relay, ["printf", "<%s>\n", "a b", "", "--", "'\"$x\\", "-I", "é", b"\xff\xfe"])


@pytest.mark.parametrize(
    "environment",
    [{"A": "1"}, {"LANG": "C", "B": "x=\ny", b"C": b"\xff"}, {"PYTHONHOME": "/no", "PYTHONINSPECT": "1"}],
)
def test_environment(relay, environment):
    assert_invisible(relay, ["env"], env=environment)


def test_stdin_and_both_streams(relay):
    assert_invisible(relay, shell("cat; echo err >&2; printf unfinished"), input=b"in\n\x00\xff\n")


def unusual_inheritance():
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.umask(0o077)


@pytest.mark.parametrize("prepare", [None, unusual_inheritance])
def test_signal_masks_dispositions_and_umask(relay, prepare):
    command = ["grep", "-E", "^(SigBlk|SigIgn|Umask)", "/proc/self/status"]
    assert_invisible(relay, command, preexec_fn=prepare)


def test_descriptors_are_inherited_and_not_kept(relay):
    reader, writer = os.pipe()
    assert_invisible(relay, ["ls", "/proc/self/fd"], pass_fds=[writer])
    relay.start(python(f"import os; os.close({writer}); input()"), pass_fds=[writer])
    os.close(writer)
    with os.fdopen(reader, "rb") as file:
        assert file.read() == b""


@pytest.mark.parametrize("code", [0, 42, 143])
def test_exit_code(relay, code):
    assert relay.run(shell(f"exit {code}")).returncode == relay.exit().code == code


@pytest.mark.parametrize("name", ["TERM", "KILL", "SEGV", "INT", "PIPE"])
def test_death_by_signal(relay, name, tmp_path):
    assert_invisible(relay, shell(f"echo last; kill -{name} $$"), cwd=tmp_path)
    assert relay.exit().code == 128 + signal.Signals[f"SIG{name}"]


def test_a_command_that_cannot_run(relay):
    missing = relay.run(["no-such-trainer"])
    assert (missing.returncode, relay.run([__file__]).returncode) == (127, 126)
    assert b"cannot run no-such-trainer: No such file or directory\n" in missing.stderr


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGTSTP, signal.SIGRTMIN]
)
def test_signals_are_forwarded(relay, number):
    code = f"""
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [{number}])
print("ready")
signal.sigwait([{number}])
print("told")
"""
    process = relay.start(python(code))
    process.stdout.readline()
    process.send_signal(number)
    assert (process.stdout.read(), process.wait()) == (b"told\n", 0)


def test_signals_get_through_while_nobody_reads_our_output(relay, tmp_path):
    code = f"""
import os, signal
signal.signal(signal.SIGTERM, lambda *_: os.makedirs("{tmp_path}/told", exist_ok=True))
while True: print("x" * 999)
"""
    process = relay.start(python(code), Console())
    wait_for(lambda: "pipe_write" in Path(f"/proc/{process.pid}/wchan").read_text(), "a blocked relay")
    process.terminate()
    wait_for((tmp_path / "told").exists, "the trainer's handler")
    process.stdout.close()
    assert process.wait() == 1
    assert b"BrokenPipeError" in process.stderr.read()


def test_a_closed_reader_reaches_the_trainer_as_it_would_have(relay):
    process = relay.start(["yes"], Console())
    process.stdout.readline()
    process.stdout.close()
    assert process.wait() == -signal.SIGPIPE


def test_a_slow_non_blocking_reader_loses_nothing(relay):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    relay.start(["seq", "200000"], Console(), stdout=writer)
    os.close(writer)
    with os.fdopen(reader, "rb", buffering=64) as file:
        assert [int(line) for line in file] == list(range(1, 200_001))


def test_streams_that_share_a_file_keep_their_order(relay):
    process = relay.start(
        shell("for i in $(seq 300); do echo $i; echo -$i >&2; done"), stderr=subprocess.STDOUT
    )
    assert list(map(int, process.stdout)) == [sign * number for number in range(1, 301) for sign in (1, -1)]


def test_a_prompt_is_shown_before_its_answer(relay):
    process = relay.start(python("print(input('Name? ').upper())"))
    assert process.stdout.read(6) == b"Name? "
    assert process.communicate(b"ada\n")[0] == b"ADA\n"


def test_at_a_terminal_the_trainer_finds_one_and_gets_ctrl_c_once(relay):
    code = """
import os, signal as s
s.pthread_sigmask(s.SIG_BLOCK, [s.SIGINT, s.SIGUSR1])
print(os.isatty(1), os.get_terminal_size().columns)
print(s.sigwaitinfo([s.SIGINT]).si_pid)
s.sigwait([s.SIGUSR1])
print(len(s.sigpending()))
"""
    keyboard, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (40, 123))
    streams = dict.fromkeys(PIPES, terminal)
    process = relay.start(
        python(code),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        **streams,
    )
    with os.fdopen(keyboard, "r+b", buffering=0) as screen, os.fdopen(terminal):
        assert screen.readline() == b"True 123\r\n"
        screen.write(b"\x03")
        assert screen.readline().replace(b"^C", b"") == b"0\r\n"
        process.send_signal(signal.SIGUSR1)
        assert screen.readline() == b"0\r\n"
        assert process.wait() == 0


def test_a_process_left_behind_neither_holds_us_nor_loses_its_output(relay):
    process = relay.start(shell("exec 3<&0; (read -r line <&3; echo $line) & echo last; exit 3"))
    assert process.wait() == 3
    assert process.communicate(b"later\n")[0] == b"last\nlater\n"


def test_the_last_line_is_never_lost(relay):
    outputs = {relay.run(shell("seq 5000; printf last >&2; exit 1")).stderr[:4] for _ in range(10)}
    assert outputs == {b"last"}


def test_the_spool_has_everything_and_checkpoints_are_found_in_held_lines(relay, tmp_path):
    printed = b"DEBUG x\n" * 100_000 + ORBAX + os.urandom(100_000) + b"x" * 200_000
    result = relay.run(["cat"], Console(level="ERROR"), input=printed)
    assert b"DEBUG x" not in result.stdout
    assert b"event_type" not in result.stdout
    assert relay.spooled() == printed
    assert json.loads((relay.spool / files.CHECKPOINTS).read_bytes())["step"] == 10


def test_a_restarted_container_continues_the_spool(relay):
    relay.run(shell("echo first; exit 1"))
    process = relay.start(shell("echo second; read x"))
    process.stdout.readline()
    assert (relay.spool / files.LIVES).read_text().count('"code"') == 1
    process.communicate(b"\n")
    assert (relay.spooled(), relay.exit().code) == (b"first\nsecond\n", 0)


def test_another_user_can_read_and_free_the_spool_whatever_the_umask(relay):
    relay.run(["cat"], input=ORBAX, umask=0o077)
    assert relay.spool.stat().st_mode & 0o7777 == 0o777
    assert [path.stat().st_mode & 0o777 for path in relay.spool.iterdir()] == [0o644] * 4


def test_a_disk_that_refuses_writes_costs_only_the_archive_and_that_is_counted(relay):
    printed = b"a line\n" * 50_000
    result = relay.run(
        ["cat"],
        Console(),
        input=printed,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert (result.returncode, result.stdout) == (0, printed)
    assert len(relay.spooled()) < files.read_counts(str(relay.spool))[0] == len(printed)


def test_no_spool_folder_at_all(relay):
    relay.spool.parent.write_text("not a folder")
    assert_invisible(relay, ["cat"], input=ORBAX)


def test_settings_that_cannot_be_read_leave_the_output_as_it_is(relay):
    result = relay.run(shell("echo DEBUG x; exit 5"), Console(level="LOUD"))
    assert (result.returncode, result.stdout) == (5, b"DEBUG x\n")
    assert b"no longer throttled" in result.stderr


def test_a_filter_that_fails_passes_output_through_and_still_records(relay):
    broken = Console(Interval(steps="not a number"))
    printed = b"first\n" + b"completed step: 1,\n" * 50_000
    result = relay.run(["cat"], broken, input=printed)
    assert (result.returncode, result.stdout, relay.spooled()) == (0, printed, printed)
    assert b"no longer throttled, after TypeError" in result.stderr


def test_a_live_limit_slows_a_running_console(relay):
    process = relay.start(shell("while read -r x; do seq 100; echo ERROR end; done"), Console())

    def lines_shown():
        process.stdin.write(b"\n")
        process.stdin.flush()
        return len(list(iter(process.stdout.readline, b"ERROR end\n")))

    assert lines_shown() == 100
    live = relay.spool.parent / files.LIVE_LIMITS
    live.write_bytes(msgspec.json.encode(LiveLimits(console_lines_per_second=2)))
    wait_for(lambda: lines_shown() < 10, "the tighter limit")
    live.write_bytes(msgspec.json.encode(LiveLimits()))
    wait_for(lambda: lines_shown() == 100, "the admitted limit")


def test_a_users_own_pattern(relay):
    printed = b"".join(
        b"\x1b[1miter\x1b[0m %s: loss 1.0\n" % f"{step:,}".encode() for step in range(900, 1150)
    )
    result = relay.run(["cat"], Console(Interval(steps=100), step_pattern=r"^iter ([\d,]+):"), input=printed)
    assert [line.split()[1] for line in result.stdout.splitlines()] == [
        b"900:",
        b"1,000:",
        b"1,100:",
        b"1,149:",
    ]


def test_lines_that_one_pattern_finds_under_other_words_are_other_series(relay):
    printed = b"".join(
        b"train step %d\n" % step + b"eval step %d\n" % (step // 10) * (step % 10 == 0)
        for step in range(1000)
    )
    result = relay.run(["cat"], Console(Interval(steps=50), step_pattern=r"step (\d+)"), input=printed)
    assert (result.stdout.count(b"train"), result.stdout.count(b"eval")) == (21, 3)


def test_the_summary_claims_an_archive_only_once_storage_has_acknowledged_it(relay):
    assert b"storage has acknowledged none" in relay.run(shell("echo DEBUG x")).stderr
    process = relay.start(shell("echo DEBUG y; echo ready; read x"))
    process.stdout.readline()
    files.write_archived(relay.spool, len(relay.spooled()))
    assert process.communicate(b"\n")[1].endswith(b"; they are archived in storage\n")


@pytest.mark.parametrize("pattern", [r"(a+)+b", r"(a*)a*a*a*a*a*b", r"(.*).*b", r"("])
def test_a_pattern_that_would_stall_the_trainer_is_dropped(relay, pattern):
    printed = (b"a" * 500 + b"\n") * 5000
    result = relay.run(["cat"], Console(Interval(steps=100), step_pattern=pattern), input=printed)
    assert result.stdout == printed
    assert result.stderr.count(b"stepPattern is ignored") == 1


TQDM_LOOPS = {
    "postfix": "bar = tqdm(range(300), mininterval=0)\nfor i in bar: bar.set_postfix(loss=i / 7)",
    "nested": "for i in trange(300, mininterval=0):\n for j in trange(3, mininterval=0, leave=False): pass",
    "described": "bar = trange(300, ascii=True)\nfor i in bar: bar.set_description(chr(65 + i % 26))",
    "no total": "for i in tqdm(iter(range(300)), mininterval=0): pass",
}


@pytest.mark.parametrize("loop", TQDM_LOOPS)
def test_real_tqdm(relay, loop):
    result = relay.run([sys.executable, "-c", f"from tqdm import tqdm, trange\n{TQDM_LOOPS[loop]}"])
    *frames, summary = result.stderr.decode().split("\n")[:-1]
    assert len(frames) <= 4 < 300 < relay.spooled().count(b"\r")
    assert any("300/300" in frame or frame.startswith("300it") for frame in frames)
    assert not any("\r" in frame or "\x1b" in frame or not frame for frame in frames)
    assert "progress frames" in summary


def test_real_tqdm_with_messages_and_a_crash(relay):
    code = """
import logging, sys, tqdm
for i in tqdm.trange(300, mininterval=0):
    if i == 100: tqdm.tqdm.write("written", file=sys.stderr)
    if i == 150: logging.warning("logged")
    if i == 200: raise ValueError("boom")
"""
    lines = relay.run([sys.executable, "-c", code]).stderr.decode().splitlines()
    assert lines[1:3] == ["written", "WARNING:root:logged"]
    assert "200/300" in lines[3]
    assert (lines[4], lines[-2]) == ("Traceback (most recent call last):", "ValueError: boom")
