"""One seeded schedule: rounds in which the trainer acts, something goes wrong, and the pods flush."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from random import Random
from unittest import mock

from runtelemetry.agent.pipeline.context import Limits
from runtelemetry.contract.exclusions import DEFAULT_EXCLUSIONS
from runtelemetry.contract.settings import CloudLogging, Identity, Interval, Settings, Storage, Vertex
from runtelemetry.stores import open_store
from testkit.fakes.vertex import PROJECT, REGION
from testkit.pod import Pod
from tests.campaign.accounts import Accounts, check_balance
from tests.campaign.arrivals import Arrivals
from tests.campaign.faults import GOOGLE_FAULTS, NETWORK_FAULTS, Killed, Network, google_fault, killed_after
from tests.campaign.judge import Judge
from tests.campaign.readers import BucketReader, GoogleReader
from tests.campaign.servers import running_google
from tests.campaign.trainer import Trainer
from tests.campaign.volume import Volume

ROUNDS = 8
# With these, a few kilobytes roll objects and fill writes.
LIMITS = Limits(write_bytes=40_000, in_memory_bytes=4000, roll_bytes=12_000, roll_writes=3, kept_copies=3)
# Where a kill's countdown runs, and the most calls that it may wait for there.
_KILLS = (("stores/", 30), ("stores/", 150), ("agent/sinks/", 200), ("pipeline/state", 60), ("agent/", 3000))


def play(servers, seed):
    """Returns the names of what happened. The seed also chooses the kind of bucket."""
    random, kind = Random(seed), servers.kinds[seed % len(servers.kinds)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bucket = servers.new_bucket(kind, folder)
        reader = BucketReader(open_store(bucket.url, bucket.endpoint), folder / "mirror")
        reader.reload()  # The judge's client is made now, with credentials that can read.
        stack.enter_context(mock.patch.dict(os.environ, bucket.credentials))
        google = stack.enter_context(running_google()) if random.random() < 0.3 else None
        schedule = Schedule(random, folder, bucket, reader, google)
        stack.callback(schedule.close)
        try:
            schedule.play()
        except Exception as error:
            error.add_note(f"Seed {seed}, on {kind}: {' '.join(schedule.story)}")
            raise
        return [kind, *schedule.story]


class Schedule:
    def __init__(self, random, folder, bucket, reader, google):
        self._random, self._folder, self._bucket, self._google = random, folder, bucket, google
        self._interval = random.choice((0, 0, 5))
        self._shared = bucket.remembers and random.random() < 0.25  # Claims must be read, too.
        self._hosts = [f"llama-{rank}" for rank in range(random.randint(1, 3) if self._shared else 1)]
        self._volume = Volume(folder / "volume")
        self._trainer = Trainer(self._volume, random, self._hosts)
        google_reader = google and GoogleReader(google.vertex, google.logging)
        arrivals = Arrivals(self._volume, reader, google_reader, self._interval)
        self._judge, self._accounts = Judge(arrivals), Accounts(arrivals, self._shared)
        self._network = Network(bucket.proxy and bucket.proxy.forward)
        self._faults = ["none", "none", "restart", "restart", "kill", "kill", "kill"]
        if bucket.remembers and random.random() < 0.5:
            self._faults += ["kill_and_replace", "race", "eviction"] * 2
        if bucket.proxy:
            bucket.proxy.handle = self._network
            self._faults += NETWORK_FAULTS
        if google:
            self._faults += GOOGLE_FAULTS * 2
        self._clock = None
        self._names = [f"{host}-0" for host in self._hosts]
        self._pods = [self._start(rank) for rank in range(len(self._hosts))]
        traits = {"google": google, "interval": self._interval, f"shared_by_{len(self._hosts)}": self._shared}
        self.story = [name for name, holds in traits.items() if holds]

    def play(self):
        self.story += self._trainer.begin()
        for _ in range(ROUNDS):
            self._round(self._random.choice(self._faults), self._random.randrange(len(self._pods)))
            if self._random.random() < 0.5:
                self._network.deliver_late_requests()
            self._judge.look()
            self.story += self._trainer.act()
        self._volume.settle_all()
        records = [self._checked(pod.finish()) for pod in self._pods]
        self._volume.scanned(idle_sinks=())
        self._network.deliver_late_requests()
        self._judge.verdict()
        self._accounts.check(records)

    def close(self):
        for pod in self._pods:
            pod.kill()

    def _round(self, fault, rank):
        if fault.startswith("kill"):
            within, most = self._random.choice(_KILLS)
            try:
                with killed_after(self._random.randrange(most), within):
                    self._pods[rank].flush()
            except Killed:
                self.story.append(f"[{fault}]")
                self._restart(rank, fault)
                return
            self._flush(seconds=0)
            fault = "none"
        elif fault == "restart":
            self._restart(rank, fault)
        elif fault == "eviction":
            self._volume.settle_all()
            self._checked(self._pods[rank].finish())
            self._restart(rank, fault)
        elif fault == "race":
            self._race(rank)
        elif fault in GOOGLE_FAULTS:
            with google_fault(fault, self._google):
                self._flush()
        elif fault in NETWORK_FAULTS:
            with self._network.armed(fault, self._random.choice((0, self._random.randrange(9)))) as struck:
                self._flush()
            fault = fault if struck else "none"
            # Write-only credentials repeat a failed write from their outbox, as if its reply had been lost.
            repeats_from_outbox = bool(struck) and not self._bucket.remembers
            self._volume.replays += repeats_from_outbox or fault.startswith(("reply_lost", "late"))
        else:
            self._flush()
        self.story.append(f"[{fault}]")

    def _flush(self, seconds=None):
        """The pods share a clock, which only the first of them moves."""
        first, *others = self._random.sample(self._pods, len(self._pods))
        records = [self._checked(first.flush(seconds)), *(self._checked(pod.flush(0)) for pod in others)]
        self._volume.scanned(self._accounts.idle_sinks(records))

    def _race(self, rank):
        """The replacement starts, and flushes in the middle of a flush of the old pod's."""
        old, new = self._pods[rank], self._start(rank, replace=True)
        self._pods[rank] = new
        with self._network.armed("race", self._random.randrange(7), race=lambda: new.flush(0)):
            self._checked(old.flush())
        old.kill()
        self._volume.pod_replaced(killed=True)
        self._flush(seconds=0)

    def _restart(self, rank, fault):
        replace = fault in ("kill_and_replace", "eviction")
        self._pods[rank].kill()
        self._pods[rank] = self._start(rank, replace)
        if replace:
            self._volume.pod_replaced(killed=fault != "eviction")
        else:
            self._volume.agent_killed(in_mid_flush=fault == "kill")

    def _start(self, rank, replace=False):
        if replace:
            self._names[rank] = f"{self._hosts[rank]}-{self._volume.replacements + 1}"
        name, paths, interval = self._names[rank], (str(self._volume.root),), Interval(self._interval)
        endpoint = self._bucket.proxy.endpoint if self._bucket.proxy else ""
        google = self._google
        settings = Settings(
            Identity("research", "llama", rank, len(self._hosts), kind="Job", pod=name, pod_uid=name[::-1]),
            paths,
            exclude=DEFAULT_EXCLUSIONS,
            storage=Storage(self._bucket.url, "rank-{rank}", endpoint, interval),
            vertex=google and Vertex(PROJECT, REGION, "{run_name}", google.tensorboard, interval=interval),
            cloud_logging=google and CloudLogging(PROJECT, interval=interval),
            shared_paths=paths * self._shared,
            state_dir=str(self._folder / name),
        )
        pod = Pod(settings, limits=LIMITS, hostname=self._hosts[rank], clock=self._clock)
        self._clock = pod.clock
        return pod

    def _checked(self, record):
        check_balance(record)
        return record
