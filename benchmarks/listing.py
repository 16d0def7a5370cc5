"""`runtelemetry runs` on a bucket of many runs, when each request takes 20 ms."""

import asyncio
import json
import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import Row, report, scale_argument
from dev.environment import safe_environment
from dev.minio import running_minio
from runtelemetry.contract.settings import Identity, Settings, Storage
from runtelemetry.stores import open_store
from testkit import event_files
from testkit.pod import Pod
from testkit.processes import measure

DELAY_SECONDS = 0.02
NAME = "template"


class SlowLink:
    """Delays what a client sends. It works on bytes, since an HTTP proxy would cost more than the client."""

    def __init__(self, endpoint):
        self.requests, self._port = 0, int(endpoint.rpartition(":")[2])
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._connect, "127.0.0.1", 0))
        self.endpoint = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _connect(self, from_client, to_client):
        from_store, to_store = await asyncio.open_connection("127.0.0.1", self._port)
        copies = self._copy(from_client, to_store, True), self._copy(from_store, to_client, False)
        await asyncio.gather(*copies, return_exceptions=True)

    async def _copy(self, reader, writer, is_request):
        while data := await reader.read(2**16):
            if is_request:
                self.requests += 1
                await asyncio.sleep(DELAY_SECONDS)
            writer.write(data)
        writer.close()


def one_run(folder, ranks):
    """The objects that real agents store for a run, by key."""
    storage = Storage(f"file://{folder}/bucket", "{namespace}/{run_name}/{run_id}/rank-{rank}")
    for rank in range(ranks):
        own = folder / str(rank)
        event_files.write(
            own / "out" / event_files.NAME, event_files.header(), *map(event_files.point, range(99))
        )
        identity = Identity(
            "team",
            NAME,
            rank,
            ranks,
            pod=f"{NAME}-{rank}",
            pod_uid=f"{rank:08}",
            run_id="20270102-152351-7f3a",
        )
        pod = Pod(Settings(identity, (str(own / "out"),), storage=storage, state_dir=str(own / "state")))
        pod.flush()
        pod.finish()
    store = open_store(storage.url)
    return {each.key: store.get(each.key) for each in store.list()}


def listing(minio, runs, ranks):
    store = open_store(f"s3://{minio.new_bucket()}", minio.endpoint)
    with tempfile.TemporaryDirectory() as folder:
        objects = one_run(Path(folder), ranks)

        def copy(name):
            for key, data in objects.items():
                store.put(key.replace(NAME, name), data.replace(NAME.encode(), name.encode()))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(copy, (f"run-{number:04}" for number in range(runs))))
        link, printed = SlowLink(minio.endpoint), Path(folder, "runs.json")
        with printed.open("w") as output:
            command = ["runs", store.url(), "--endpoint", link.endpoint, "-o", "json"]
            usage = measure([sys.executable, "-m", "runtelemetry", *command], stdout=output)
        found = json.loads(printed.read_text())
    assert [(run["step"], run["pods"]["complete"]) for run in found] == [(98, ranks)] * runs
    note = f"{link.requests / runs:.1f} requests a run; {usage.cpu_seconds:.1f} s of CPU"
    work = f"{runs:,} runs of {ranks} ranks: wall time"
    return Row(work, usage.wall_seconds, "s", {}, "5 s", usage.wall_seconds <= 5, note)


def main():
    scale = scale_argument(__doc__)
    with safe_environment(), running_minio() as minio:
        os.environ |= minio.environment
        report("listing", [listing(minio, 1000 * scale, 8), listing(minio, 30 * scale, 128)], scale)


if __name__ == "__main__":
    main()
