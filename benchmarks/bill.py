"""What 1,000 pods cost in requests, counted on a simulated clock, and a last flush on a slow network."""

import tempfile
import time
from pathlib import Path

from benchmarks.harness import Row, report, scale_argument
from dev.environment import safe_environment
from dev.minio import running_minio
from runtelemetry.agent.pipeline.stop import Clock
from testkit.bill import PODS, Rank, dollars_a_month
from testkit.buckets import pod_settings
from testkit.event_files import NAME, header, point, write
from testkit.pod import SinkPod
from testkit.proxy import proxying

FOLDERS, LATENCY_SECONDS = 100, 0.2


def monthly(minio, rank, seconds, **options):
    """Objects stay under 5 MiB, where an append is dearest."""
    with tempfile.TemporaryDirectory() as folder, proxying(minio.endpoint) as proxy:
        pod = Rank(Path(folder), rank, f"s3://{minio.new_bucket()}", proxy.endpoint, **options)
        pod.train(seconds // 3)
        before = len(proxy.requests)
        pod.train(seconds)
        pod.kill()
        return dollars_a_month(len(proxy.requests) - before, seconds)


def bills(minio, scale):
    short, long = 600 * scale, 6 * 3600 * scale
    first, last = monthly(minio, 0, short, events=True), monthly(minio, PODS - 1, short)
    quiet, logging = monthly(minio, 7, long), monthly(minio, 7, long, to_log=True)
    busy = monthly(minio, 7, 2 * short, events=True)
    usual, unit = first + last + (PODS - 2) * quiet, "dollars a month"
    work, note = f"{PODS:,} pods that print a line a second", "every request at $0.005 for 1,000"
    return [
        Row(f"{work}, with events from rank 0", usual, unit, {}, "at most 300", usual <= 300, note),
        Row("The same, to a text log", first + last + (PODS - 2) * logging, unit),
        Row(f"{work}, with events from every rank", 2 * first + (PODS - 2) * busy, unit),
    ]


def last_flush(minio):
    with tempfile.TemporaryDirectory() as folder, proxying(minio.endpoint) as proxy:
        bucket, volume = minio.new_bucket(), Path(folder, "volume")
        volume.mkdir()
        settings = pod_settings(
            f"s3://{bucket}", proxy.endpoint, volume, Path(folder, "state"), flush_seconds=1
        )
        pod = SinkPod(settings, "events", clock=Clock())
        for step in range(3):
            for number in range(FOLDERS):
                write(volume / str(number) / NAME, header(number) * (step == 0), point(step, bulk=5000))
            if step < 2:
                time.sleep(settings.flush_seconds)
                pod.agent.take_turns("scan")
                pod.agent.take_turns("claims", "events")
        proxy.handle = lambda request: time.sleep(LATENCY_SECONDS) or proxy.forward(request)
        began = time.monotonic()
        whole = pod.finish().whole
        seconds, left = time.monotonic() - began, sum("/stage/" in key for key in minio.sizes(bucket))
    work = f"The last flush of {FOLDERS} run folders, at {LATENCY_SECONDS * 1000:.0f} ms a request"
    return Row(
        work, seconds, "s", {}, "all within 30 s, and no staging left", whole and not left and seconds < 30
    )


def main():
    scale = scale_argument(__doc__)
    with safe_environment(), running_minio() as minio:
        report("bill", [*bills(minio, scale), last_flush(minio)], scale)


if __name__ == "__main__":
    main()
