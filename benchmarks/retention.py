"""What a steady stream leaves in a bucket that keeps overwritten objects, and in how many objects."""

import os
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.harness import Row, report, scale_argument
from dev.environment import safe_environment
from dev.minio import running_minio
from runtelemetry.stores import gcs
from testkit.buckets import (
    NO_VERSION_DELETES,
    event_objects,
    event_pod,
    limited_credentials,
    retained_bytes,
    versioned_bucket,
)
from testkit.event_files import NAME, bulky_record, write
from testkit.fakes.gcs import running_gcs

FLUSHES_A_DAY = 8640  # at the default interval
FLUSH_BYTES = 5000


def stream(url, endpoint, flushes):
    """Returns the objects. Every tick of the agent's clock is a flush, so none need be waited for."""
    with tempfile.TemporaryDirectory() as folder:
        pod, file = (
            event_pod(url, endpoint, Path(folder, "logs"), Path(folder, "state")),
            Path(folder, "logs", NAME),
        )
        for step in range(flushes):
            write(file, bulky_record(step, FLUSH_BYTES))
            pod.flush()
        assert pod.finish().whole
        objects = event_objects(url, endpoint)
        assert b"".join(objects) == file.read_bytes()
    return objects


def rows(bucket, flushes, objects, retained, note=""):
    times, daily = retained / sum(map(len, objects)), len(objects) * FLUSHES_A_DAY / flushes
    work = f"{flushes:,} flushes of 5 KB to {bucket}"
    whole_file = {"sending the whole file at each flush (calculated)": (flushes + 1) / 2}
    return [
        Row(
            f"{work}: bytes retained for each byte written",
            times,
            "x",
            whole_file,
            "at most 32",
            times <= 32,
            note,
        ),
        Row(
            f"{work}: objects a day at that rate",
            daily,
            "objects",
            {"a file per flush (calculated)": FLUSHES_A_DAY},
            "at most 150",
            daily <= 150,
            f"objects made: {len(objects)}",
        ),
    ]


def on_minio(minio, bucket, flushes, credentials, note=""):
    name = versioned_bucket(minio)
    with mock.patch.dict(os.environ, credentials):
        objects = stream(f"s3://{name}", minio.endpoint, flushes)
    return rows(bucket, flushes, objects, retained_bytes(minio, name), note)


def on_gcs(flushes):
    with running_gcs(seconds_between_writes=0) as fake, mock.patch.object(gcs, "SECONDS_BETWEEN_WRITES", 0):
        name = fake.new_bucket()
        objects = stream(f"gs://{name}", fake.endpoint, flushes)
    bucket = fake.buckets[name]
    retained = bucket.soft_deleted_bytes + sum(len(each.data) for each in bucket.objects.values())
    return rows("the GCS fake with soft delete", flushes, objects, retained)


def main():
    scale = scale_argument(__doc__)
    with safe_environment(), running_minio() as minio:
        limited = limited_credentials(minio, **NO_VERSION_DELETES)
        results = on_minio(minio, "versioned MinIO", 240 * scale, {}, "besides the 5 MiB pad")
        results += on_minio(minio, "versioned MinIO, with no right to delete versions", 600 * scale, limited)
        results += on_gcs(600 * scale)
    report("retention", results, scale)


if __name__ == "__main__":
    main()
