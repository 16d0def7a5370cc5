"""One seeded schedule of faults, on one kind of bucket."""

import os
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from unittest import mock

from runtelemetry.agent.sinks.events import bookmark, run, sink
from runtelemetry.errors import ServiceError
from runtelemetry.stores import gcs, open_store
from testkit.buckets import NO_VERSION_DELETES, Pod, limited_credentials, versioned_bucket
from testkit.fakes.gcs import running_gcs
from testkit.proxy import proxying
from tests.campaign.faults import NETWORK_FAULTS, Killed, Network, killed_after
from tests.campaign.judge import Judge
from tests.campaign.trainer import Trainer

KINDS = ("folder", "gcs", "s3", "s3-versioned", "s3-keeps-versions", "s3-write-only")
ROUNDS = 8


@dataclass
class Bucket:
    url: str
    endpoint: str = ""
    proxy: object = None
    credentials: dict = field(default_factory=dict)


class Campaign:
    def __init__(self, minio, stack):
        self.happened = Counter()
        self._minio = minio
        self._gcs = stack.enter_context(running_gcs(seconds_between_writes=0))
        self._gcs_proxy = stack.enter_context(proxying(self._gcs.endpoint))
        self._s3_proxy = stack.enter_context(proxying(minio.endpoint))
        self._credentials = {
            "s3-keeps-versions": limited_credentials(minio, **NO_VERSION_DELETES),
            "s3-write-only": limited_credentials(minio, allow=["s3:PutObject"]),
        }

    def run(self, kind, seed):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            bucket = self._bucket(kind, folder)
            judge = Judge(open_store(bucket.url, bucket.endpoint), folder / "mirror")
            with mock.patch.dict(os.environ, bucket.credentials):
                schedule = Schedule(bucket, folder, Random(seed), judge, remembers=kind != "s3-write-only")
                try:
                    schedule.play()
                except AssertionError as error:
                    raise AssertionError(f"{kind}, seed {seed}: {error}\n{schedule.story}") from error
            self.happened.update(schedule.story)

    def _bucket(self, kind, folder):
        if kind == "folder":
            return Bucket(f"file://{folder}/bucket")
        if kind == "gcs":
            return Bucket(f"gs://{self._gcs.new_bucket()}/runs", self._gcs.endpoint, self._gcs_proxy)
        name = versioned_bucket(self._minio) if "version" in kind else self._minio.new_bucket()
        return Bucket(
            f"s3://{name}/runs", self._minio.endpoint, self._s3_proxy, self._credentials.get(kind, {})
        )


class Schedule:
    def __init__(self, bucket, folder, random, judge, remembers):
        """`remembers`: whether the bucket can tell a new pod what was sent."""
        self.story = []
        self._bucket, self._folder, self._random, self._judge = bucket, folder, random, judge
        self._trainer = Trainer(folder / "volume", random)
        self._network = Network(bucket.proxy and bucket.proxy.forward)
        self._pods = 0
        self._pod = self._start()
        self._faults = ["none", "kill", "kill", "kill", *(["kill_and_replace", "race"] * 2 * remembers)]
        if bucket.proxy:
            bucket.proxy.handle = self._network
            self._faults += NETWORK_FAULTS

    def play(self):
        self._trainer.new_file("")
        for _ in range(ROUNDS):
            self.story += [self._trainer.act() for _ in range(self._random.randint(1, 2))]
            self._flush_with(self._random.choice(self._faults))
            if self._random.random() < 0.5:
                self._network.deliver_late_requests()
            self._judge.reload()
        self._trainer.settle()
        record = self._pod.finish()
        self._network.deliver_late_requests()
        self._judge.check(self._trainer.files)
        assert not record.pending_items, record
        counted = any(omission.reason == "damaged" for omission in record.dropped)
        assert counted == any(file.damaged for file in self._trainer.files), record

    def _start(self, replacement=False):
        self._pods += replacement
        endpoint = self._bucket.proxy.endpoint if self._bucket.proxy else ""
        name = f"pod-{self._pods}"
        return Pod(self._bucket.url, endpoint, self._folder / "volume", self._folder / name, pod=name)

    def _flush_with(self, fault):
        if fault.startswith("kill"):
            try:
                with killed_after(self._random.randrange(self._random.choice((200, 500, 1000)))):
                    _try_flush(self._pod)
            except Killed:
                self.story.append(fault)
                self._pod = self._start(replacement=fault == "kill_and_replace")
            return
        old, struck = self._pod, self._network.struck
        if fault == "race":  # the old pod is still at work beside its replacement
            self._pod = self._start(replacement=True)
        if fault != "none":
            self._network.arm(fault, self._random.randrange(7), race=lambda: _try_flush(self._pod))
        _try_flush(old)
        self._network.heal()
        self.story += [fault] * (self._network.struck - struck)


def _try_flush(pod):
    with suppress(ServiceError):
        pod.flush()


@contextmanager
def running_campaign(minio):
    """Limits are lowered and pauses left out, so that a few kilobytes roll objects and fill writes."""
    with ExitStack() as stack:
        for patch in (
            mock.patch.multiple(bookmark, ROLL_BYTES=12_000, ROLL_WRITES=3, MAX_KEPT_COPIES=3),
            mock.patch.multiple(run, MAX_WRITE_BYTES=40_000, IN_MEMORY_BYTES=4000),
            mock.patch.object(sink, "CONFLICT_PAUSE_SECONDS", 0),
            mock.patch.object(gcs, "SECONDS_BETWEEN_WRITES", 0),
            mock.patch.dict(
                gcs._BRIEFLY, retry=gcs.DEFAULT_RETRY.with_timeout(0.05).with_delay(initial=0.01)
            ),
            mock.patch("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0),
        ):
            stack.enter_context(patch)
        yield Campaign(minio, stack)
