"""Process 1 of the agent's container, with the real agent as its child."""

import os
import re
import signal
from pathlib import Path

import pytest

from runtelemetry.contract import names
from runtelemetry.contract.names import MEMORY_ALLOWANCE_VARIABLE, MEMORY_LIMIT_VARIABLE
from runtelemetry.contract.settings import Identity, Settings, Storage
from testkit import processes, wait_for
from testkit.event_files import NAME, TensorBoard, header, point, write

# Stands in for the agent. It notes what it was told, and raises until its restarts reach GOOD_FROM.
STAND_IN = f"""
import os, sys, types

def serve(environment, wait_for_end):
    restarts = int(environment.get("{names.RESTARTS_VARIABLE}", 0))
    os.write(1, f"life {{restarts}}: {{environment.get('{names.LAST_RESTART_VARIABLE}')}}\\n".encode())
    if restarts < int(environment["GOOD_FROM"]):
        raise KeyError("a secret")
    wait_for_end()
    os.write(1, b"flushed\\n")

sys.modules["runtelemetry.agent.process.sidecar"] = types.SimpleNamespace(serve=serve)
"""
LONG_PAUSES = """
from runtelemetry.backoff import Backoff
Backoff.pause = lambda *_: 3600
"""


class Container:
    def __init__(self, folder):
        self._folder = folder
        self.events = folder / "watched" / NAME
        self.events.parent.mkdir()
        write(self.events, header(), point(0))

    def start(self, customisation="", **variables):
        folder = self._folder
        (folder / "sitecustomize.py").write_text(customisation)
        settings = Settings(
            Identity("team", "run", pod="pod", pod_uid="uid"),
            (str(self.events.parent),),
            flush_seconds=3600,
            grace_seconds=120,
            storage=Storage(f"file://{folder}/bucket", "pod"),
            state_dir=str(folder / "state"),
            console_dir=str(folder / "console"),
        )
        environment = os.environ | {"PYTHONPATH": str(folder)} | variables
        with (folder / "log").open("ab") as log:
            return processes.agent(settings, env=environment, stdout=log, stderr=log)

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def await_log(self, text, times=1):
        wait_for(lambda: self.log.count(text) >= times, text)

    def await_first_flush(self):
        wait_for(lambda: any((self._folder / "bucket").rglob("*tfevents*")), "the first flush")

    def steps(self):
        return TensorBoard(f"{self._folder}/bucket/pod").steps()


@pytest.fixture
def container(tmp_path):
    return Container(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_an_agent_that_is_down_when_the_trainer_ends_still_delivers(container, number):
    with container.start() as init:
        container.await_first_flush()
        write(container.events, point(1))
        os.kill(init.agent_pid(), number)
        assert init.stop().exit_code == 0
    assert container.steps() == [0, 1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_to_the_child_alone_is_a_restart(container, number):
    with container.start(STAND_IN, GOOD_FROM="0") as init:
        container.await_log("life 0: None")
        os.kill(init.agent_pid(), number)
        container.await_log(f"life 1: it got signal {number} ")
        assert "flushed" not in container.log
        assert init.stop().exit_code == 0
    assert container.log.count("flushed") == 1


def test_other_signals_leave_process_1_alone(container):
    with container.start(STAND_IN, GOOD_FROM="0") as init:
        container.await_log("life 0")
        for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGALRM, signal.SIGRTMIN):
            os.kill(init.process.pid, number)
        assert init.stop().exit_code == 0
    assert container.log.splitlines() == ["life 0: None", "flushed"]


def test_an_agent_that_was_stopped_still_makes_the_last_flush(container):
    with container.start() as init:
        container.await_first_flush()
        os.kill(init.agent_pid(), signal.SIGSTOP)
        write(container.events, point(1))
        assert init.stop().exit_code == 0
    assert container.steps() == [0, 1]


def test_only_a_crash_loop_pauses_and_the_last_flush_does_not_wait_for_that(container):
    with container.start(STAND_IN + LONG_PAUSES, GOOD_FROM="11") as init:
        container.await_log("That is restart 11.")
        wait_for(lambda: init.agent_pid() is None, "the pause")
        assert "life 11" not in container.log
        assert init.stop().exit_code == 0
    assert container.log.endswith("life 11: it raised KeyError\nflushed\n")


@pytest.mark.parametrize(("good_from", "flushes"), [("14", 1), ("1000", 0)])
def test_a_last_flush_that_dies_is_tried_again_and_the_exit_code_is_always_0(container, good_from, flushes):
    with container.start(STAND_IN + LONG_PAUSES, GOOD_FROM=good_from) as init:
        container.await_log("That is restart 11.")
        assert init.stop().exit_code == 0
    assert container.log.count("flushed") == flushes


@pytest.mark.parametrize(
    ("variable", "most_mib"), [(MEMORY_LIMIT_VARIABLE, 400), (MEMORY_ALLOWANCE_VARIABLE, 450)]
)
def test_a_leaking_agent_is_restarted_before_it_reaches_the_limit(container, variable, most_mib):
    with container.start(processes.LEAK_ON_SIGUSR1, **{variable: str(400 * 2**20)}) as init:
        container.await_first_flush()
        write(container.events, point(1))
        os.kill(init.agent_pid(), signal.SIGUSR1)
        container.await_log("ran out of memory")
        assert init.stop().exit_code == 0
    assert 300 < max(map(int, re.findall(r"leaked up to (\d+)", container.log))) < most_mib
    assert container.steps() == [0, 1]


def test_killing_process_1_leaves_no_orphan(container):
    with container.start(STAND_IN, GOOD_FROM="0") as init:
        container.await_log("life 0")
        command_line = Path(f"/proc/{init.agent_pid()}/cmdline")

    def is_gone():
        return not command_line.exists() or not command_line.read_bytes()

    wait_for(is_gone, "the agent to die", ignoring=OSError)
    assert "flushed" not in container.log
