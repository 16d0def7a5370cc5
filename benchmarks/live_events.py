"""A growing event file to S3, beside sync loops and writers that upload from inside the trainer."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from benchmarks.artifacts import aws_cli
from benchmarks.harness import Row, repeated, report, scale_argument
from dev.environment import safe_environment
from dev.minio import running_minio
from dev.processes import wait_for
from dev.tools import tool
from runtelemetry.contract.names import API_VERSION
from runtelemetry.contract.settings import Identity, Settings, Storage
from runtelemetry.stores.s3 import MIN_PART_BYTES
from testkit.event_files import NAME, bulky_record
from testkit.processes import Child, agent, measure
from testkit.proxy import proxying

INTERVAL_SECONDS = 1  # our flush interval, and each loop's pause
WATCH_SECONDS = 0.05
RECORDS_A_FLUSH = 5
LOOPS = ("aws s3 sync loop", "rclone copy loop")


@dataclass
class Trial:
    """One tool, with a folder, a bucket and a counting proxy of its own."""

    minio: object
    flushes: list
    seconds_apart: float
    folder: Path = None
    bucket: str = ""
    endpoint: str = ""
    cpu_seconds: float = 0
    peak_mib: float = 0
    payload_bytes: int = 0
    start_up_seconds: float = 0  # CPU that is spent once
    sizes_seen: set = field(default_factory=set)
    delays: list = field(default_factory=list)

    @property
    def size(self):
        return sum(len(record) for records in self.flushes for record in records)

    @property
    def update_milliseconds(self):
        """A loop that a busy machine slows down makes fewer updates, and so seems cheaper in total."""
        return (
            1000
            * (self.cpu_seconds - self.start_up_seconds)
            / (len(self.sizes_seen) - bool(self.start_up_seconds))
        )

    def run(self, contender):
        with tempfile.TemporaryDirectory() as folder, proxying(self.minio.endpoint) as proxy:
            self.folder, self.bucket, self.endpoint = Path(folder), self.minio.new_bucket(), proxy.endpoint
            (self.folder / "logs").mkdir()
            contender(self)
        assert self.stored_bytes() == self.size, f"{contender} did not store the whole stream"
        self.payload_bytes = proxy.payload_bytes
        return self

    def charge(self, usage):
        self.cpu_seconds += usage.cpu_seconds
        self.peak_mib = max(self.peak_mib, usage.peak_mib)

    def stored_bytes(self):
        return sum(size for key, size in self.minio.sizes(self.bucket, "run/").items() if "tfevents" in key)

    def train(self, cpu_so_far=lambda: 0):
        """Write every flush, and see how long each takes to be in the bucket."""
        ends = list(accumulate(sum(map(len, records)) for records in self.flushes))
        written_at = []
        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(self._write, written_at)
            while len(self.delays) < len(ends):
                time.sleep(WATCH_SECONDS)
                stored, now = self.stored_bytes(), time.monotonic()
                if stored and not self.sizes_seen:
                    self.start_up_seconds = cpu_so_far()
                self.sizes_seen |= {stored} - {0}
                late = range(len(self.delays), len(written_at))
                self.delays += [now - written_at[number] for number in late if ends[number] <= stored]
                assert not writing.done() or now - written_at[-1] < 120, "the stream did not arrive"

    def _write(self, written_at):
        began = time.monotonic()
        with (self.folder / "logs" / NAME).open("ab", buffering=0) as file:
            for number, records in enumerate(self.flushes):
                time.sleep(max(0, began + number * self.seconds_apart - time.monotonic()))
                file.write(b"".join(records))
                written_at.append(time.monotonic())


def ours(trial):
    storage, state = Storage(f"s3://{trial.bucket}", "run", trial.endpoint), trial.folder / "state"
    settings = Settings(
        Identity("bench", "run"),
        (str(trial.folder / "logs"),),
        flush_seconds=INTERVAL_SECONDS,
        storage=storage,
        state_dir=str(state),
    )
    with agent(settings, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as child:
        wait_for(state.exists, "the agent to start")
        trial.train(child.cpu_seconds)
        trial.charge(child.stop())


def sync_follow(trial):
    storage = {"url": f"s3://{trial.bucket}", "path": "run", "endpoint": trial.endpoint}
    spec = {"storage": storage, "flushInterval": f"{INTERVAL_SECONDS}s"}
    resource = {
        "apiVersion": API_VERSION,
        "kind": "RunTelemetry",
        "metadata": {"name": "bench"},
        "spec": spec,
    }
    (trial.folder / "rt.yaml").write_text(json.dumps(resource))
    command = [sys.executable, "-m", "runtelemetry", "sync", "--follow", "-f", trial.folder / "rt.yaml"]
    environment, state = os.environ | {"XDG_STATE_HOME": str(trial.folder / "state")}, trial.folder / "state"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with Child([*command, trial.folder / "logs"], env=environment, **quiet) as child:
        wait_for(state.exists, "sync to start")
        trial.train()
        trial.charge(child.stop())


def loop(command):
    def contender(trial):
        done = threading.Event()

        def passes():
            while not done.wait(INTERVAL_SECONDS):
                trial.charge(measure(command(trial), stderr=subprocess.DEVNULL))

        with ThreadPoolExecutor(1) as pool:
            looping = pool.submit(passes)
            try:
                trial.train()
            finally:
                done.set()
            looping.result()

    return contender


def aws_sync(trial):
    options = ["--quiet", "--endpoint-url", trial.endpoint]
    return [aws_cli(), "s3", "sync", *options, trial.folder / "logs", f"s3://{trial.bucket}/run"]


def rclone_copy(trial):
    options = ["--config=", "--s3-provider=Minio", "--s3-env-auth", f"--s3-endpoint={trial.endpoint}"]
    options += ["--local-no-check-updated", "--s3-no-check-bucket"]
    return [tool("rclone"), "copy", "-q", *options, trial.folder / "logs", f":s3:{trial.bucket}/run"]


def direct(name):
    def contender(trial):
        (trial.folder / "flushes").write_bytes(pickle.dumps(trial.flushes))
        command = [sys.executable, "-m", "benchmarks.direct_writers", name, trial.folder / "flushes"]
        endpoints = dict.fromkeys(("AWS_ENDPOINT_URL", "S3_ENDPOINT"), trial.endpoint)
        trial.charge(measure([*command, trial.seconds_apart, trial.bucket], env=os.environ | endpoints))

    return contender


PEERS = {
    LOOPS[0]: loop(aws_sync),
    LOOPS[1]: loop(rclone_copy),
    "tensorboardX to S3": direct("tensorboardx"),
    "a file per flush": direct("file_per_flush"),
}


def compare(minio, count, kilobytes, seconds_apart):
    steps = [range(n * RECORDS_A_FLUSH, (n + 1) * RECORDS_A_FLUSH) for n in range(count)]
    flushes = [[bulky_record(step, kilobytes * 1000 // RECORDS_A_FLUSH) for step in each] for each in steps]
    mine = Trial(minio, flushes, seconds_apart).run(ours)
    followed = Trial(minio, flushes, seconds_apart).run(sync_follow)
    with ThreadPoolExecutor(len(PEERS)) as pool:  # at once, to save time: CPU is counted by process
        trials = pool.map(lambda peer: Trial(minio, flushes, seconds_apart).run(peer), PEERS.values())
        peers = dict(zip(PEERS, trials, strict=True))
    work = f"{count:,} flushes of {kilobytes} KB in {count * seconds_apart:g} s"
    payload = (mine.payload_bytes - MIN_PART_BYTES) / mine.size
    share = mine.cpu_seconds / min(peers[name].cpu_seconds for name in LOOPS)
    return [
        Row(
            f"{work}: bytes sent for each byte written",
            payload,
            "x",
            {name: peer.payload_bytes / peer.size for name, peer in peers.items()},
            "at most 1.05",
            payload <= 1.05,
            "besides the 5 MiB pad, which a namespace sends once",
        ),
        Row(
            f"{work}: CPU",
            mine.cpu_seconds,
            "s",
            {name: peer.cpu_seconds for name, peer in peers.items()},
            "at most half of the best loop's",
            share <= 0.5,
            f"{share:.2f} of the best loop's, start-up included; the last two peers spend it in the trainer",
        ),
        Row(
            f"{work}: CPU for each update of the bucket",
            mine.update_milliseconds,
            "ms",
            {name: peers[name].update_milliseconds for name in LOOPS},
            note=f"after {mine.start_up_seconds:.2f} s to start the agent and the SDK and send a first flush",
        ),
        Row(
            f"{work}: longest wait to be in the bucket",
            max(mine.delays),
            "s",
            {name: max(peers[name].delays) for name in LOOPS},
            "the flush interval (1 s) plus 1 s",
            max(mine.delays) <= INTERVAL_SECONDS + 1,
            "the peers ran side by side, which lengthens their waits",
        ),
        Row(
            f"{work}: peak memory",
            mine.peak_mib,
            "MiB",
            {name: peer.peak_mib for name, peer in peers.items()},
            "under 64 MiB",
            mine.peak_mib < 64,
        ),
        Row(
            f"{work}: peak memory through `sync --follow`",
            followed.peak_mib,
            "MiB",
            target="under 64 MiB",
            met=followed.peak_mib < 64,
        ),
    ]


def main():
    scale = scale_argument(__doc__)
    aws_cli()
    with safe_environment(), running_minio() as minio:
        os.environ["AWS_REGION"] = os.environ["AWS_DEFAULT_REGION"]
        rows = repeated(
            lambda: compare(minio, 100 * scale, 200, 0.25) + compare(minio, 300 * scale, 5, 0.1), scale
        )
    report("live_events", rows, scale)


if __name__ == "__main__":
    main()
