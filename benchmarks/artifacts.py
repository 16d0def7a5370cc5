"""One large artifact and many small ones to S3, beside rclone and the AWS CLI."""

import os
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.harness import MIB, Row, repeated, report, scale_argument
from dev import CACHE, exclusively
from dev.environment import safe_environment
from dev.minio import running_minio
from dev.processes import wait_for
from dev.tools import tool
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.contract.settings import Identity, Settings, Storage
from testkit.processes import agent, measure

RCLONE_TUNED = [
    "--s3-disable-checksum",
    "--s3-no-head",
    "--s3-no-check-bucket",
    "--no-check-dest",
    "--ignore-checksum",
    "--transfers=8",
]
# The least that any uploader in Python must do. It is no peer, and shows how much there is to gain.
BARE_LOOP = """
import hashlib, pathlib, sys
from concurrent.futures import ThreadPoolExecutor
from obstore.store import S3Store

folder = pathlib.Path(sys.argv[1])
store = S3Store(sys.argv[2], endpoint=sys.argv[3], client_options={"allow_http": True})

def send(path):
    data = path.read_bytes()
    tag = store.put(str(path.relative_to(folder)), data, mode="create", use_multipart=False)["e_tag"]
    assert hashlib.md5(data).hexdigest() in tag

with ThreadPoolExecutor(6) as threads:
    list(threads.map(send, folder.rglob("*.bin")))
"""


def aws_cli():
    """In an environment of its own, since it pins botocore."""
    folder = CACHE / "awscli"
    with exclusively("awscli"):
        if not (folder / "bin/aws").exists():
            uv = [sys.executable, "-m", "uv", "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
            subprocess.run([*uv, "pip", "install", "--compile-bytecode", "-p", folder, "awscli"], check=True)
    return folder / "bin/aws"


def write_files(folder, count, size):
    generator = random.Random(size)
    for number in range(count):
        path = folder / f"step_{number // 100}" / f"trace_{number}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        block = generator.randbytes(min(size, MIB))
        with path.open("wb") as file:
            file.writelines([block] * (size // len(block)))


def ours(folder, bucket, minio):
    """The agent as in a pod, from its start to the end of its last flush."""
    with tempfile.TemporaryDirectory() as state:
        storage = Storage(f"s3://{bucket}", "run", minio.endpoint)
        identity = Identity("bench", "run")
        settings = Settings(identity, (str(folder),), storage=storage, state_dir=state, grace_seconds=3600)
        with agent(settings, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as child:
            wait_for(lambda: any(Path(state).iterdir()), "the agent to start")
            usage = child.stop()
        record = msgspec.json.decode(Path(state, "record.json").read_bytes(), type=DeliveryRecord)
    assert record.sinks["artifacts"].whole, record
    return usage


def rclone(*flags):
    def run(folder, bucket, minio):
        options = ["--config=", "--s3-provider=Minio", "--s3-env-auth", f"--s3-endpoint={minio.endpoint}"]
        return measure([tool("rclone"), "copy", "-q", *options, *flags, folder, f":s3:{bucket}/run"])

    return run


def aws(folder, bucket, minio):
    command = [aws_cli(), "s3", "cp", "--recursive", "--quiet", "--endpoint-url", minio.endpoint]
    return measure([*command, folder, f"s3://{bucket}/run"])


def bare_loop(folder, bucket, minio):
    return measure([sys.executable, "-c", BARE_LOOP, folder, bucket, minio.endpoint])


TOOLS = {"ours": ours, "rclone, tuned": rclone(*RCLONE_TUNED), "AWS CLI": aws}
FLOOR = {"reading, MD5 and obstore alone": bare_loop}


def compare(work, count, size, tools):
    usages = {}
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), count, size)
        for name, upload in tools.items():
            with running_minio() as minio:  # one each, so that the disk holds one copy at a time
                bucket = minio.new_bucket()
                usages[name] = upload(folder, bucket, minio)
                stored = [size for key, size in minio.sizes(bucket).items() if key.endswith(".bin")]
                assert stored == [size] * count, f"{name} did not store every file"
    mine = usages.pop("ours")
    peer = min(usages.keys() - FLOOR, key=lambda name: usages[name].cpu_seconds)
    share = mine.cpu_seconds / usages[peer].cpu_seconds
    return [
        Row(
            f"{work}: CPU",
            mine.cpu_seconds,
            "s",
            {name: usage.cpu_seconds for name, usage in usages.items()},
            "at most half the best peer's",
            share <= 0.5,
            f"{share:.2f} of the best peer's",
        ),
        Row(
            f"{work}: peak memory",
            mine.peak_mib,
            "MiB",
            {name: usage.peak_mib for name, usage in usages.items()},
            "under 100 MiB",
            mine.peak_mib < 100,
        ),
        Row(
            f"{work}: time",
            mine.wall_seconds,
            "s",
            {name: usage.wall_seconds for name, usage in usages.items()},
        ),
    ]


def main():
    scale = scale_argument(__doc__)
    aws_cli()
    with safe_environment():
        os.environ["AWS_REGION"] = os.environ["AWS_DEFAULT_REGION"]
        large = partial(compare, f"One artifact of {scale} GiB", 1, scale * 1024 * MIB, TOOLS)
        small = partial(compare, f"{10_000 * scale:,} files of 20 KB", 10_000 * scale, 20_000, TOOLS | FLOOR)
        rows = repeated(large, scale) + repeated(small, scale)
    report("artifacts", rows, scale)


if __name__ == "__main__":
    main()
