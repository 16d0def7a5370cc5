"""`runtelemetry agent` as a process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from runtelemetry.agent.process.sidecar import serve
from runtelemetry.contract import names
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.contract.settings import Storage
from testkit import wait_for
from testkit.event_files import NAME, TensorBoard, header, point, write
from testkit.processes import children


def variables(settings):
    text = settings if isinstance(settings, str) else msgspec.json.encode(settings).decode()
    return {names.SETTINGS_VARIABLE: text, names.POD_NAME_VARIABLE: "pod", names.POD_UID_VARIABLE: "uid"}


def launched(settings):
    command = [sys.executable, "-m", "runtelemetry", "agent"]
    return subprocess.Popen(command, env=os.environ | variables(settings), stderr=subprocess.PIPE, text=True)


def exit_code_if_terminated_at_once(settings):
    """SIGTERM as soon as process 1 has forked, which is before the agent's imports."""
    with launched(settings) as agent:
        wait_for(lambda: children(Path(f"/proc/{agent.pid}")))
        agent.send_signal(signal.SIGTERM)
        agent.communicate()
    return agent.returncode


def read_record(path):
    return msgspec.json.decode(path.read_bytes(), type=DeliveryRecord)


def test_a_trainer_that_ends_before_the_agent_starts_loses_nothing(settings_with, watched, tmp_path):
    write(watched / NAME, header(), point(1))
    assert exit_code_if_terminated_at_once(settings_with()) == 0
    assert TensorBoard(f"{tmp_path}/bucket/rank-0").steps() == [1]


def test_with_the_store_unreachable_it_exits_0_and_reports_unsent_bytes(settings_with, watched):
    write(watched / NAME, header())
    settings = settings_with(storage=Storage("s3://bucket", "pod"), grace_seconds=4)
    assert exit_code_if_terminated_at_once(settings) == 0
    assert not read_record(Path(settings.state_dir, "record.json")).sinks["events"].whole


def test_bad_settings_are_explained_and_still_exit_0():
    with launched('{"paths": 1}') as agent:
        log = agent.stderr.readline()
        agent.send_signal(signal.SIGTERM)
    assert agent.returncode == 0 and "could not start" in log and "$.paths" in log


@pytest.fixture
def message(tmp_path, monkeypatch):
    monkeypatch.setattr("runtelemetry.logs.configure", lambda: None)
    write(tmp_path / "termination-log", b"x" * 4000)
    return tmp_path / "termination-log"


def test_the_termination_message_is_the_final_record(settings_with, watched, message):
    serve(variables(settings_with()), lambda: write(watched / NAME, header(), point(3)), message)
    record = read_record(message)
    assert (record.final, record.identity.pod, record.sinks["events"].last_step) == (True, "pod", 3)


def test_an_agent_that_cannot_start_says_so_and_waits_to_be_ended(message):
    while_waiting = []
    serve(variables("not JSON"), lambda: while_waiting.append(read_record(message)), message)
    assert "could not start" in while_waiting[0].sinks["events"].last_error
