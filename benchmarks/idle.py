"""What an agent costs while nothing happens, with 10,000 files already sent to S3."""

import json
import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import msgspec

from benchmarks import harness
from benchmarks.harness import Row
from dev.environment import safe_environment
from dev.minio import running_minio
from dev.processes import wait_for
from runtelemetry.agent.discovery.exclusions import Exclusions
from runtelemetry.agent.discovery.files import Root
from runtelemetry.agent.discovery.mounts import Mount
from runtelemetry.agent.discovery.open_files import OpenFiles
from runtelemetry.agent.discovery.scan import SWEEP_ENTRIES_PER_SECOND
from runtelemetry.agent.discovery.tree import MAX_ENTRIES, Changes, Tree
from runtelemetry.agent.pipeline import ledger, state
from runtelemetry.contract.record import SinkRecord
from runtelemetry.contract.settings import Identity, Settings, Storage
from runtelemetry.errors import MissingError
from runtelemetry.stores import open_store
from testkit import event_files, processes
from testkit.proxy import proxying

FILES = 10_000
FILES_PER_FOLDER = 100
FLUSH_SECONDS = 10  # the default
IDLE_SECONDS = 30


def fill(folder, files):
    an_hour_ago = (time.time() - 3600,) * 2
    for number in range(files):
        path = (
            folder
            / f"traces/iteration_{number // FILES_PER_FOLDER}/rank{number % FILES_PER_FOLDER}_trace.json"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'{{"trace": {number}}}')
        os.utime(path, an_hour_ago)


def sent(settings, sink):
    """From the agent's state store, so that asking costs the agent nothing."""
    with closing(sqlite3.connect(f"file:{settings.state_dir}/{state.FILE_NAME}?mode=ro", uri=True)) as sql:
        rows = sql.execute("SELECT value FROM rows WHERE tab = ? AND key = ?", [ledger.TABLE, sink.encode()])
        return sum(msgspec.msgpack.decode(value, type=SinkRecord).sent_items for (value,) in rows)


def live_agent(scratch, files, minio, proxy):
    watched = scratch / "watched"
    events = event_files.write_event_file(watched, steps=100)
    storage = Storage(f"s3://{minio.new_bucket()}", "{run_name}", proxy.endpoint)
    settings = Settings(
        Identity("bench", "idle"),
        (str(watched),),
        (),
        FLUSH_SECONDS,
        storage,
        state_dir=str(scratch / "state"),
    )
    with processes.agent(settings, stderr=subprocess.DEVNULL) as agent:
        wait_for(lambda: sent(settings, "artifacts") == files, "the upload", files, ignoring=sqlite3.Error)
        store, key = open_store(storage.url, minio.endpoint), "idle/_runtelemetry/bench.00000000/record.json"
        wait_for(
            lambda: json.loads(store.get(key))["sinks"]["artifacts"].get("sentItems") == files,
            "the stored record",
            files,
            ignoring=MissingError,
        )
        cpu, requests = agent.cpu_seconds(), len(proxy.requests)
        time.sleep(IDLE_SECONDS)
        millicores = (agent.cpu_seconds() - cpu) / IDLE_SECONDS * 1000
        requests, mib = len(proxy.requests) - requests, agent.rss_mib()
        # The first wait ends just after a scan, which makes the second the longest there can be.
        delays = [delay(settings, events, step) for step in (100, 101)]
        agent.stop()
    return millicores, mib, requests, max(delays)


def delay(settings, events, step):
    before, began = sent(settings, "events"), time.monotonic()
    with events.open("ab") as file:
        file.writelines(event_files.scalar_records([step]))
    while sent(settings, "events") == before:
        time.sleep(0.02)
    return time.monotonic() - began


def scan_millicores(folder, file_system, sweep):
    with closing(
        Tree(
            Root(str(folder)),
            Exclusions(Settings(Identity("", ""), ()), str(folder), set()),
            OpenFiles(),
            lambda: None,
        )
    ) as tree:
        tree.mount = Mount(file_system)
        tree.update(None, Changes())
        tree.update(None, Changes())
        passes, began = 40, time.process_time()
        for _ in range(passes):
            tree.update(sweep, Changes())
        return (time.process_time() - began) / passes / FLUSH_SECONDS * 1000


def main():
    scale = harness.scale_argument(__doc__)
    files = min(FILES * scale, MAX_ENTRIES * 98 // 100)  # folders count toward the limit too
    with (
        safe_environment(),
        tempfile.TemporaryDirectory() as scratch,
        running_minio() as minio,
        proxying(minio.endpoint) as proxy,
    ):
        watched = Path(scratch, "watched")
        fill(watched, files)
        millicores, mib, requests, seconds = live_agent(Path(scratch), files, minio, proxy)
        polled = scan_millicores(watched, "nfs", SWEEP_ENTRIES_PER_SECOND * FLUSH_SECONDS)
        walked = scan_millicores(watched, "nfs", None)
    work, limit = f"An idle agent with {files:,} files sent", FLUSH_SECONDS + 1
    usual = scale == 1  # the targets for CPU and memory are for 10,000 files
    rows = [
        Row(f"{work}: CPU", millicores, "millicores", {}, "under 2", millicores < 2 if usual else None),
        Row(f"{work}: memory", mib, "MiB", {}, "under 64", mib < 64 if usual else None),
        Row(f"{work}: requests in {IDLE_SECONDS} s", requests, "requests", {}, "none", requests == 0),
        Row(f"{work}: a new point is stored within", seconds, "s", {}, f"{limit} s", seconds <= limit),
        Row(
            f"{work}: the scan alone, as on NFS or FUSE",
            polled,
            "millicores",
            {"looking at every file": walked},
            note="Timed on a local disk.",
        ),
    ]
    harness.report("idle", rows, scale)


if __name__ == "__main__":
    main()
