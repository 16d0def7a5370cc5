"""Trains on a throwaway node with every sink on, while the agent, the controller, the webhook and the store
are killed in turn. It passes if the Jobs succeed, all that they wrote arrives once, and memory is flat.

A kill resets memory. So the agent of a second Job is never killed, and the controller and the webhook are
spared in the second half.
"""

import argparse
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator

from benchmarks.harness import Row, report
from benchmarks.soak.audit import ended_run
from benchmarks.soak.memory import Memory
from benchmarks.soak.rig import Rig, running_rig
from dev import UnavailableError
from dev.environment import safe_environment
from dev.node import running_node
from dev.node.release import install_release
from dev.processes import wait_for

KILLED, SPARED = "killed", "spared"
FIRST_HALF, SECOND_HALF = ("agent", "controller", "webhook", "store"), ("agent", "store")
TURN_SECONDS = (6, 14)  # uneven, so that kills fall at any moment of a flush
SAMPLE_SECONDS = 4
FULL_MINUTES = 30
LATE_KILLS = 20


class Soak:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._random = random.Random(0)
        self._kills = Counter()
        self._memory = Memory()
        self._measured = {
            "The agent": lambda: rig.agents(SPARED),
            "The relay": lambda: rig.relays(KILLED),
            "The controller": lambda: rig.servers("controller"),
            "The webhook": lambda: rig.servers("webhook"),
        }

    def rows(self, minutes: float) -> Iterator[Row]:
        rig, half = self._rig, minutes * 30
        rig.start(KILLED, SPARED)
        for victims in (FIRST_HALF, SECOND_HALF):
            ends = time.monotonic() + half
            while time.monotonic() < ends:
                for victim in victims:
                    self._take_turn(victim)
                print(f"Killed so far: {dict(self._kills)}", flush=True)
        for job in (KILLED, SPARED):
            rig.end(job)
        yield Row(
            f"Kills with SIGKILL in {minutes:g} min",
            self._kills.total(),
            "kills",
            note=", ".join(f"{victim} {count}" for victim, count in self._kills.items()),
        )
        yield Row(
            "Pods refused meanwhile",
            rig.admissions["refused"],
            "pods",
            target="none",
            met=not rig.admissions["refused"] and rig.admissions["injected"] > 0,
            note="{injected:,} injected, {uninjected:,} admitted as they were".format_map(rig.admissions),
        )
        yield from self._memory.rows(list(self._measured), least_seconds=2 / 3 * half)
        for job in (KILLED, SPARED):
            require_success(rig, job)
            yield from rig.audit(job).rows()

    def _take_turn(self, victim: str) -> None:
        rig = self._rig
        if victim == "store":
            rig.store.kill()
            self._watch()
            rig.store.start()
        elif victim == "agent":
            rig.agents(KILLED)[0].end_agent(signal.SIGKILL)
        else:
            for container in wait_for(
                lambda: rig.servers(victim), f"the {victim} to be restarted", timeout=420
            ):
                container.send(signal.SIGKILL)
        self._kills[victim] += 1
        self._watch()

    def _watch(self) -> None:
        ends = time.monotonic() + self._random.uniform(*TURN_SECONDS)
        while time.monotonic() < ends:
            self._rig.admit_pods()
            for part, find in self._measured.items():
                self._memory.sample(part, find())
            time.sleep(max(0, min(SAMPLE_SECONDS, ends - time.monotonic())))


def require_success(rig: Rig, job: str) -> None:
    if rig.team.outcome(job) != "Complete":
        sys.exit(f"The Job {job} failed.\n{rig.team.describe()}")


def ending_in_a_crash_loop(rig: Rig, number: signal.Signals) -> Row:
    """The agent leaks up to its limit, is ended again and again, and is down when the trainer ends."""
    job = f"late-{number.name.lower()}"
    rig.start(job)
    (container,) = rig.agents(job)
    container.end_agent(signal.SIGUSR1)
    for _ in range(LATE_KILLS):
        container.end_agent(number)
    with container.without_agent():
        time.sleep(1)  # The trainer writes more meanwhile.
        rig.end(job)
        wait_for(container.is_told_to_end, "the kubelet's SIGTERM")
    require_success(rig, job)
    short = sum(not row.met for row in rig.audit(job).deliveries())
    run = ended_run(rig.team, job)
    return Row(
        f"A trainer that ends while its agent is down, after a leak and {LATE_KILLS} times {number.name}",
        short,
        "destinations short",
        target="none, and the Job succeeds with no restart",
        met=not short and run["state"] == "Complete",
        note=" ".join([f"{run['state']}.", run["message"], *run["notes"]]),
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=FULL_MINUTES, help="default: %(default)s")
    minutes = parser.parse_args().minutes
    print("Starting a throwaway node", flush=True)
    with running_node() as node, running_rig(node, install_release(node)) as rig:
        rows = list(Soak(rig).rows(minutes))
        rows += [ending_in_a_crash_loop(rig, number) for number in (signal.SIGKILL, signal.SIGTERM)]
        passed = all(row.met is not False for row in rows)
        if not passed:
            print(rig.team.describe())
    report("soak", rows, command=f"python -m benchmarks.soak --minutes {minutes:g}")
    print("The soak passed." if passed else "The soak FAILED.")
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        with safe_environment():
            sys.exit(main())
    except UnavailableError as error:
        sys.exit(str(error))
