"""How long a fresh TensorBoard takes to load a run of 1,000 flushes from S3, beside a file per flush."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import TimeoutError as StillLoadingError
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

from benchmarks.harness import Row, report, scale_argument
from dev.environment import safe_environment
from dev.minio import running_minio
from runtelemetry.stores import gcs, open_store
from testkit.buckets import event_objects, event_pod
from testkit.event_files import NAME, header, scalar_records, write
from testkit.fakes.gcs import running_gcs

TAGS = 5
LEAST_PATIENCE_SECONDS = 30


def our_objects(flushes, soft_delete_seconds):
    """What the sink makes of the flushes. It rolls alike on every store, and the fake is the quickest."""
    with (
        tempfile.TemporaryDirectory() as folder,
        running_gcs(seconds_between_writes=0) as fake,
        mock.patch.object(gcs, "SECONDS_BETWEEN_WRITES", 0),
    ):
        url = f"gs://{fake.new_bucket(soft_delete_seconds=soft_delete_seconds)}"
        pod = event_pod(url, fake.endpoint, Path(folder, "logs"), Path(folder, "state"))
        for data in flushes:
            write(Path(folder, "logs", NAME), data)
            pod.flush()
        return event_objects(url, fake.endpoint)


def stored(minio, objects):
    store = open_store(f"s3://{minio.new_bucket()}/logs", minio.endpoint)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(store.put, (f"run/{NAME}.{n:06}" for n in range(len(objects))), objects))
    return store.url()


def load(url, steps, multifile):
    """What the TensorBoard server does before it can show the whole run."""
    began = time.monotonic()
    follow_all = (lambda timestamp: True) if multifile else None
    runs = EventMultiplexer(size_guidance={"tensors": 0}, event_file_active_filter=follow_all)
    runs.AddRunsFromDirectory(url).Reload()
    assert [event.step for event in runs.Tensors("run", "train/metric_0")] == list(range(steps))
    return time.monotonic() - began


def load_seconds(url, steps, multifile, patience=None):
    with get_context("spawn").Pool(1) as pool:
        pool.apply(time.monotonic)  # so that its imports are not counted
        try:
            return pool.apply_async(load, (url, steps, multifile)).get(patience)
        except StillLoadingError:
            return patience


def main():
    scale = scale_argument(__doc__)
    steps = 1000 * scale
    flushes = [header() * (step == 0) + b"".join(scalar_records([step], TAGS)) for step in range(steps)]
    with safe_environment(), running_minio() as minio:
        os.environ |= minio.environment
        ours = {}
        for bucket, soft_delete_seconds in (("a plain bucket", 0), ("a bucket that keeps versions", 604_800)):
            objects = our_objects(flushes, soft_delete_seconds)
            url = stored(minio, objects)
            ours[bucket] = (
                min(load_seconds(url, steps, multifile) for multifile in (False, True)),
                len(objects),
            )
        # The peer would take minutes or hours. It gets long enough to show whether the target holds.
        patience = max(LEAST_PATIENCE_SECONDS, *(round(12 * seconds) for seconds, _ in ours.values()))
        peer = stored(minio, flushes)
        peers = {
            "a file per flush": load_seconds(peer, steps, False, patience),
            "a file per flush, --reload_multifile": load_seconds(peer, steps, True, patience),
        }
    rows = []
    for bucket, (seconds, objects) in ours.items():
        times = min(peers.values()) / seconds
        note = f"{times:.0f} times faster, each with its better loader; objects: {objects}"
        if patience in peers.values():
            note += f"; a load was stopped, unfinished, at {patience} s"
        work = f"Cold load of {steps:,} flushes, as we lay them out on {bucket}"
        rows.append(Row(work, seconds, "s", peers, "10 times faster", times >= 10, note))
    report("cold_load", rows, scale)


if __name__ == "__main__":
    main()
