"""Many pods that share one Vertex quota, on a simulated clock."""

import math
import os
import random
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from runtelemetry.agent.context import Context
from runtelemetry.agent.sources.feed import Feed
from runtelemetry.agent.state import SavedState
from runtelemetry.agent.tally import Tally

from runtelemetry.agent.discovery.files import Root, watched_file
from runtelemetry.agent.pipeline.stop import OutOfTimeError, Stop
from runtelemetry.agent.sinks import vertex
from runtelemetry.agent.sinks.vertex.calls import VertexError
from runtelemetry.contract.checkin import CHECK_IN_SECONDS, CheckIn, Reply
from runtelemetry.contract.names import VERTEX_ENDPOINT_VARIABLE
from runtelemetry.contract.record import RECORD_VERSION, DeliveryRecord
from runtelemetry.contract.settings import Controller, Identity, Settings, Vertex
from runtelemetry.quota.allocator import Allocator
from runtelemetry.quota.allowance import Allowance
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
            self.time.sleep(stops_at - self.time.now())
            self.allocator = None
            self.time.sleep(returns_at - self.time.now())


class SimulatedStop(Stop):
    def __init__(self, time, deadline):
        super().__init__()
        self._time, self._deadline = time, deadline

    @property
    def expired(self):
        return self._time.now() > self._deadline

    def sleep(self, seconds):
        self._time.sleep(seconds)
        self.check()


class Pod:
    """Its trainer logs one point a second."""

    def __init__(self, number, cluster, instance, folder):
        self.cluster, self.time, self.folder = cluster, cluster.time, folder / str(number)
        self.starts_at = PODS_START + random.uniform(0, 10)
        self.written = self.longest_lag = 0
        namespace = f"team-{(number % 16).bit_length()}"  # of 1, 1, 2, 4 and 8 sixteenths of the pods
        self.settings = Settings(
            Identity(namespace, f"run-{number}"),
            (str(self.folder),),
            vertex=Vertex(PROJECT, REGION, "{run_name}", instance),
            controller=Controller("", 0, "", "") if cluster.leases else None,
        )
        self.allowance = Allowance(self.settings, self.time.now)
        self.stop = SimulatedStop(self.time, cluster.pods_end + self.settings.grace_seconds)
        self.feed, self.tally = Feed(lambda file: True), Tally()
        state = SavedState(self.folder / "state")
        self.sink = vertex.create(
            Context(self.settings, self.feed, self.tally, state, self.stop, self.allowance)
        )

    def check_in(self):
        identity = self.settings.identity
        self.time.sleep(self.starts_at)
        while self.cluster.leases and self.time.now() < self.cluster.pods_end:
            if allocator := self.cluster.allocator:
                record = DeliveryRecord(RECORD_VERSION, identity, 0, 0, {})
                check_in = CheckIn(record, self.allowance.demand(), self.allowance.held())
                self.allowance.apply(Reply(allocator.lease(identity.run_name, self.settings, check_in)))
            self.time.sleep(CHECK_IN_SECONDS * random.uniform(0.9, 1))

    def terminate(self):
        self.time.sleep(self.cluster.pods_end)
        self.allowance.close()
        self.stop.drain()

    def send(self):
        self.time.sleep(self.starts_at + self.settings.flush_seconds)
        while True:
            draining, oldest = self.stop.draining, self.starts_at + self.tally.record().sent_items
            self._write_up_to_now()
            again = 1  # after a failure
            with suppress(VertexError, OutOfTimeError):
                again = self.sink.flush() or math.inf
            self.longest_lag = max(self.longest_lag, self.time.now() - oldest)
            if draining and (self.feed.empty or self.stop.expired):
                return
            if draining:
                self.time.sleep(1)
            else:
                self.time.sleep(
                    min(again, self.settings.flush_seconds, self.cluster.pods_end - self.time.now())
                )

    def _write_up_to_now(self):
        steps = range(self.written, int(min(self.time.now(), self.cluster.pods_end) - self.starts_at))
        path = self.folder / event_files.NAME
        self.folder.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.writelines(event_files.scalar_records(steps, tags=1))
        self.written += len(steps)
        self.feed.offer(watched_file(Root(str(self.folder)), path.name, path.stat()))


def simulate(pods, minutes, leases):
    random.seed(0)
    cluster = Cluster(pods, minutes, leases)
    fake = FakeVertex(requests_per_minute=QUOTA_PER_POD * pods, clock=cluster.time.now)
    accepted_by_the_end = []

    def count_at_the_end():
        cluster.time.sleep(cluster.pods_end)
        accepted_by_the_end.append(fake.within_quota)

    environment = mock.patch.dict(os.environ, {VERTEX_ENDPOINT_VARIABLE: fake.endpoint})
    with fake, environment, tempfile.TemporaryDirectory() as folder:
        instance = fake.add_instance()
        fleet = [Pod(number, cluster, instance, Path(folder)) for number in range(pods)]
        actors = [actor for pod in fleet for actor in (pod.check_in, pod.send, pod.terminate)]
        cluster.time.run([cluster.run_controller, count_at_the_end, *actors])
        stored = sum(len(series.points) for series in fake.series())
    return Result(
        refused_part=fake.over_quota / (fake.over_quota + fake.within_quota),
        budget_used_part=accepted_by_the_end[0] / (cluster.budget * minutes),
        lost_points=sum(pod.written for pod in fleet) - stored,
        longest_lag_seconds=max(pod.longest_lag for pod in fleet),
    )
