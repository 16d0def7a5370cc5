"""How each life of the trainer ended, from a real relay and from the controller."""

import signal
import subprocess
import time

import pytest

from runtelemetry.agent.process import check_in
from runtelemetry.contract.checkin import Reply
from runtelemetry.contract.record import TrainerExit
from runtelemetry.contract.settings import Console, Controller
from runtelemetry.relay import files, launch
from testkit.pod import Pod


@pytest.fixture
def pod(settings_with):
    return Pod(settings_with(storage=None, console=Console(), container="main"))


def under_relay(pod, script):
    command = launch.wrap_locally(["sh", "-c", script], "{}", f"{pod.settings.console_dir}/main")
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def test_restarts_in_place_are_all_seen_and_each_has_its_own_evidence(pod, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "sesame-sesame")
    for script in ("echo 'KeyError: sesame-sesame'; exit 1", "echo quiet; exit 3", "echo 'OSError: caught'"):
        under_relay(pod, script).communicate()
    pod.flush()
    pod.restart()
    record = pod.finish()
    first, second = record.earlier_exits
    assert (first.code, first.evidence.line, first.console_end) == (1, "KeyError: [redacted]", 24)
    assert (second.code, second.evidence, second.stopped) == (3, None, False)
    assert (record.earlier_lives, record.trainer_exit.code, record.trainer_exit.evidence) == (2, 0, None)
    assert (record.printed_bytes, record.shown_bytes, record.container) == (46, 46, "main")


def test_a_trainer_that_was_told_to_end_is_known_as_stopped(pod):
    relay = under_relay(pod, "echo up; exec sleep 60")
    relay.stdout.readline()
    assert pod.flush().trainer_exit is None
    relay.send_signal(signal.SIGTERM)
    relay.communicate()
    end = pod.finish().trainer_exit
    assert (end.code, end.stopped) == (143, True)


def test_the_kubelet_tells_of_a_relay_that_was_killed_with_its_trainer(pod, tmp_path):
    (spool := tmp_path / "console/main").mkdir(parents=True)
    files.note_life(str(spool), at=100, offset=0)
    with (spool / files.LIVES).open("a") as file:
        file.write('junk\n{"at": 1, "offset": 1e99}\n')
    files.note_life(str(spool), at=200, offset=0)
    pod.agent.apply(Reply(trainer_exit=TrainerExit(137, 190, reason="OOMKilled")))
    record = pod.flush()
    assert (record.trainer_exit, record.earlier_exits[0].reason) == (None, "OOMKilled")
    files.note_life(str(spool), at=300.5, offset=0, code=137)
    pod.agent.apply(Reply(trainer_exit=TrainerExit(137, 301, reason="OOMKilled")))
    assert pod.finish().trainer_exit == TrainerExit(137, 300.5, reason="OOMKilled")


def test_a_pod_with_no_relay_follows_the_controllers_word(settings_with):
    pod, now = Pod(settings_with()), time.time()
    first, second = TrainerExit(1, now - 50), TrainerExit(2, now + 50)
    for heard, earlier in [(None, ()), (first, ()), (None, (first,)), (first, ()), (second, (first,))]:
        pod.agent.apply(Reply(trainer_exit=heard))
        assert (pod.record().trainer_exit, pod.record().earlier_exits) == (heard, earlier)


@pytest.mark.parametrize(("known_after", "code"), [(1, 7), (60, None)])
def test_the_last_flush_asks_for_the_exit_for_two_seconds(settings_with, monkeypatch, known_after, code):
    pod = Pod(settings_with(controller=Controller("127.0.0.1", 1, "", "")))
    began = pod.clock.now()

    def post(*_):
        return Reply(trainer_exit=TrainerExit(7, 5) if pod.clock.now() - began > known_after else None)

    monkeypatch.setattr(check_in, "post", post)
    end = pod.finish().trainer_exit
    assert (end and end.code) == code and pod.clock.now() - began < 2.5


def test_a_pod_that_is_deleted_with_no_relay_is_recorded_as_stopped(settings_with, monkeypatch):
    pod = Pod(settings_with(controller=Controller("127.0.0.1", 1, "", "")))
    monkeypatch.setattr(check_in, "post", lambda *_: Reply(stopping=True))
    assert pod.flush(60).trainer_exit is None  # The trainer still has its grace period.
    record = pod.finish()
    assert (record.trainer_exit.stopped, record.earlier_lives) == (True, 0)
