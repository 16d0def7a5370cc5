"""Many pods that share one Vertex quota, on a simulated clock."""

import os
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from runtelemetry.agent.process.agent import Agent
from runtelemetry.contract.checkin import CHECK_IN_SECONDS, CheckIn, Reply
from runtelemetry.contract.names import VERTEX_ENDPOINT_VARIABLE
from runtelemetry.contract.record import RECORD_VERSION, DeliveryRecord
from runtelemetry.contract.settings import Controller, Identity, Settings, Vertex
from runtelemetry.quota.allocator import Allocator
from testkit import event_files
from testkit.fakes.vertex import PROJECT, REGION, FakeVertex
from testkit.simulated_time import SimulatedTime

# In seconds after the controller first started.
PODS_START, CONTROLLER_STOPS, CONTROLLER_RETURNS = 60, 240, 300
QUOTA_PER_POD, BUDGET_PER_POD = 3, 2  # a minute: 600 and 400 for 200 pods. Each pod would like 6.


@dataclass(frozen=True)
class Result:
    refused_part: float
    budget_used_part: float
    lost_points: int
    longest_lag_seconds: float


class Cluster:
    def __init__(self, pods, minutes, leases):
        self.time = SimulatedTime()
        self.pods_end = PODS_START + 60 * minutes
        self.leases = leases
        self.budget = BUDGET_PER_POD * pods
        self.allocator = None

    def run_controller(self):
        for stops_at, returns_at in ((CONTROLLER_STOPS, CONTROLLER_RETURNS), (self.pods_end + 60, 0)):
            self.allocator = Allocator(self.time.now)
            limits = {"vertex_requests_per_minute": self.budget, "logging_bytes_per_minute": None}
            self.allocator.set_quotas([SimpleNamespace(project=PROJECT, region=REGION, **limits)])
            yield stops_at - self.time.now()
            self.allocator = None
            yield returns_at - self.time.now()


class Pod:
    """The real agent, whose trainer logs one point a second, and flushes as often as the agent."""

    def __init__(self, number, cluster, instance, folder):
        self.cluster, self.time, self.folder = cluster, cluster.time, folder / str(number)
        self.starts_at = PODS_START + random.uniform(0, 10)
        self.written = self.longest_lag = 0
        namespace = (
            f"team-{(number % 16).bit_length()}"  # These have 1, 1, 2, 4 and 8 sixteenths of the pods.
        )
        self.settings = Settings(
            Identity(namespace, f"run-{number}"),
            (str(self.folder),),
            vertex=Vertex(PROJECT, REGION, "{run_name}", instance),
            controller=Controller("", 0, "", "") if cluster.leases else None,
            state_dir=f"{self.folder}-state",
        )
        self.folder.mkdir()
        self.agent = Agent(self.settings, clock=self.time)

    def check_in(self):
        """It stands in for the agent's own, whose request would take real time."""
        identity, allowance = self.settings.identity, self.agent.allowance
        yield self.starts_at
        while self.cluster.leases and self.time.now() < self.cluster.pods_end:
            if allocator := self.cluster.allocator:
                record = DeliveryRecord(RECORD_VERSION, identity, 0, 0, {})
                check_in = CheckIn(record, allowance.demand(), allowance.held())
                self.agent.apply(Reply(allocator.lease(identity.run_name, self.settings, check_in)))
            yield CHECK_IN_SECONDS * random.uniform(0.9, 1)

    def terminate(self):
        """The last scan comes even while the sink waits for its turn."""
        yield self.cluster.pods_end
        self._write_up_to_now()
        self.agent.end()
        self.agent.take_turns("scan")

    def send(self):
        ledger, deadline = (
            self.agent.contexts["vertex"].ledger,
            self.cluster.pods_end + self.settings.grace_seconds,
        )
        self.agent.contexts["vertex"].stop.deadline = deadline
        self.time.sleep(self.starts_at + self.settings.flush_seconds)
        while self.time.now() < self.cluster.pods_end + 1 or (
            self.time.now() < deadline and not ledger.record().whole
        ):
            oldest = self.starts_at + ledger.totals.sent_items
            if self.time.now() >= self.starts_at + self.written + self.settings.flush_seconds:
                self._write_up_to_now()
            self.agent.take_turns("scan", "vertex")
            self.longest_lag = max(self.longest_lag, self.time.now() - oldest)
            self.time.sleep(1)
        self.agent.close()

    def _write_up_to_now(self):
        steps = range(self.written, int(min(self.time.now(), self.cluster.pods_end) - self.starts_at))
        event_files.write(self.folder / event_files.NAME, *event_files.scalar_records(steps, tags=1))
        self.written += len(steps)


def simulate(pods, minutes, leases):
    random.seed(0)
    cluster = Cluster(pods, minutes, leases)
    fake = FakeVertex(requests_per_minute=QUOTA_PER_POD * pods, clock=cluster.time.now)
    accepted_by_the_end = []

    def count_at_the_end():
        yield cluster.pods_end
        accepted_by_the_end.append(fake.within_quota)

    environment = mock.patch.dict(os.environ, {VERTEX_ENDPOINT_VARIABLE: fake.endpoint})
    with fake, environment, tempfile.TemporaryDirectory() as folder:
        instance = fake.add_instance()
        fleet = [Pod(number, cluster, instance, Path(folder)) for number in range(pods)]
        timers = [timer for pod in fleet for timer in (pod.check_in(), pod.terminate())]
        cluster.time.run([pod.send for pod in fleet], [cluster.run_controller(), count_at_the_end(), *timers])
        stored = sum(len(series.points) for series in fake.series())
    return Result(
        refused_part=fake.over_quota / (fake.over_quota + fake.within_quota),
        budget_used_part=accepted_by_the_end[0] / (cluster.budget * minutes),
        lost_points=sum(pod.written for pod in fleet) - stored,
        longest_lag_seconds=max(pod.longest_lag for pod in fleet),
    )
