"""The controller, with 10,000 injected pods checking in with their health, in 1,000 runs of 100 resources.

The API server, the tokens and the TLS are real. No kubelet runs: this program says that the pods are running,
and checks in for each of them every 30 s, on a new connection, as agents do. It takes two idle cores.
"""

import argparse
import asyncio
import os
import random
import socket
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import cycle
from pathlib import Path

import msgspec

from benchmarks.harness import Row, report
from dev.control_plane import running_api_server
from dev.environment import safe_environment
from dev.processes import wait_for
from runtelemetry import kube
from runtelemetry.agent.process.call import TIMEOUT_SECONDS
from runtelemetry.contract import names
from runtelemetry.contract.checkin import CHECK_IN_PATH, CHECK_IN_SECONDS, CheckIn, Rates
from runtelemetry.contract.record import SinkRecord
from runtelemetry.contract.settings import Controller as Address
from runtelemetry.contract.vitals import Vitals
from testkit.controller import Controller
from testkit.fakes import pods
from testkit.processes import Child

RESOURCES_PER_NAMESPACE = 10
RUNS_PER_RESOURCE = 10
MEASURED_ROUNDS = 3
MOST_COLD_SECONDS = 150
AGENTS_AT_ONCE = 128
LOCATION = "s3://bucket/telemetry/team/run/rank-0"
VERTEX = {"project": "my-project", "region": "us-central1", "tensorboard": "1"}
SPEC = pods.STORAGE | {"console": {"logInterval": 100}, "vertex": VERTEX}
# A policy makes the controller sweep the other pods, which is its dearest case.
POLICY = pods.policy("platform", {"limits": {"minFlushInterval": "5s"}})
VARIABLES = [{"name": f"SETTING_{number}", "value": "x" * 60} for number in range(20)]


async def in_parallel(calls):
    """The results, in no order."""
    calls, results = iter(calls), []

    async def work():
        results.extend([await call for call in calls])

    await asyncio.gather(*(work() for _ in range(16)))
    return results


async def populate(api, resources, pods_each, others, ca_pem):
    """Returns the run's name and the token of each injected pod."""
    namespaces = [f"team-{number}" for number in range(-(-resources // RESOURCES_PER_NAMESPACE))]
    for name in namespaces:
        await api.create("/api/v1/namespaces", {"metadata": {"name": name}})
        await api.create(f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})
    await api.create(kube.POLICIES_PATH, POLICY)
    manifests = [pods.resource(namespaces[n % len(namespaces)], f"run-{n}", SPEC) for n in range(resources)]
    await in_parallel(api.create(kube.resources_path(m["metadata"]["namespace"]), m) for m in manifests)
    address = Address("10.96.0.2", 8443, "controller", ca_pem)

    async def injected(manifest, run, rank):
        resource, namespace = manifest["metadata"].values()
        pod = pods.job_pod(namespace, name := f"{resource}-{run}", rank, resource)
        pod["spec"]["containers"][0]["env"] = VARIABLES
        path = f"/api/v1/namespaces/{namespace}"
        made = await api.create(f"{path}/pods", pods.admitted(pod, manifest, POLICY, controller=address))
        await api.patch(f"{path}/pods/{made['metadata']['name']}/status", {"status": pods.running()})
        bound = {"kind": "Pod", "apiVersion": "v1", "name": made["metadata"]["name"]}
        request = {"spec": {"audiences": [names.TOKEN_AUDIENCE], "boundObjectRef": bound}}
        return name, (await api.create(f"{path}/serviceaccounts/default/token", request))["status"]["token"]

    async def other(number):
        spec = {"containers": [{"name": "web", "image": "web", "env": VARIABLES}]}
        pod = {"metadata": {"name": f"web-{number}", "labels": {"app": "web"}}, "spec": spec}
        await api.create(f"/api/v1/namespaces/{namespaces[number % len(namespaces)]}/pods", pod)

    await in_parallel(map(other, range(others)))
    return await in_parallel(
        injected(each, run, rank)
        for each in manifests
        for run in range(RUNS_PER_RESOURCE)
        for rank in range(pods_each)
    )


@cache
def check_in(sent):
    """Each one adds an item, so the sum in a status says which check-ins it has taken in."""
    sink = SinkRecord("ok", LOCATION, last_step=sent, sent_items=sent + 1, sent_bytes=4096 * sent)
    record = pods.record(sinks=dict.fromkeys(("events", "artifacts", "console", "vertex"), sink))
    metrics = {f"train/metric_{number}": 1 / (sent + number + 1) for number in range(10)}
    vitals = Vitals(sent, 9000, metrics, "train/metric_0", (0.5,) * 32, 0, 1.0, 9000.0, "Healthy")
    return msgspec.json.encode(CheckIn(msgspec.structs.replace(record, vitals=vitals), Rates(6)))


def post(controller, token, body):
    """By hand, since an HTTP client would take as much CPU as the controller that it measures."""
    lines = f"POST {CHECK_IN_PATH} HTTP/1.0", f"Authorization: Bearer {token}", f"Content-Length: {len(body)}"
    with (
        suppress(OSError),
        socket.create_connection(("127.0.0.1", controller.port), TIMEOUT_SECONDS) as plain,
        controller.tls.wrap_socket(plain) as connection,
    ):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
        return b" 200 " in connection.recv(4096)[:15]
    return False


class Agents:
    """Each checks in every 30 s, at its own moment."""

    def __init__(self, controller, tokens):
        self._controller, self._tokens = controller, random.Random(0).sample(tokens, len(tokens))
        self.sent = Counter()
        self.outcomes = {run: [] for run, _ in tokens}  # When each was due, and when it was answered.
        self.is_over = False

    def keep_checking_in(self):
        began, gap = time.monotonic(), CHECK_IN_SECONDS / len(self._tokens)
        with ThreadPoolExecutor(AGENTS_AT_ONCE) as threads:
            for number, (run, token) in enumerate(cycle(self._tokens)):
                if self.is_over:
                    return
                time.sleep(max(0, began + number * gap - time.monotonic()))
                threads.submit(self._check_in, run, token, began + number * gap)

    def _check_in(self, run, token, due):
        is_in_time = time.monotonic() - due < TIMEOUT_SECONDS
        is_answered = is_in_time and post(self._controller, token, check_in(self.sent[token]))
        self.sent[token] += is_answered
        self.outcomes[run].append((due, time.monotonic() if is_answered else None))


async def oldest_unreported(api, namespace, outcomes):
    """For how long the oldest check-in that status does not show has been waiting."""
    oldest = 0
    async for body in api.items(kube.resources_path(namespace, names.RUNS)):
        sinks = body["status"]["sinks"]
        shown = sinks[0]["sentItems"] if sinks else 0
        times = [end for _, end in outcomes[body["status"]["name"]] if end]
        oldest = max(oldest, time.monotonic() - times[shown] if shown < len(times) else 0)
    return oldest


async def load(api, controller, child, tokens):
    # Agents agree on this curve, as the image's OpenSSL prefers it. This machine's may prefer a dearer one.
    controller.tls.set_ecdh_curve("X25519")
    agents, cold = Agents(controller, tokens), Stretch(controller, child)
    running = asyncio.create_task(asyncio.to_thread(agents.keep_checking_in))
    try:
        while sum(map(bool, list(agents.sent.values()))) < len(tokens) and cold.seconds() < MOST_COLD_SECONDS:
            await asyncio.sleep(1)
        cold_seconds = cold.seconds()
        await asyncio.sleep(CHECK_IN_SECONDS)
        steady, ages = Stretch(controller, child), []
        while steady.seconds() < MEASURED_ROUNDS * CHECK_IN_SECONDS:
            ages.append(await oldest_unreported(api, "team-0", agents.outcomes))
            await asyncio.sleep(3)
        figures = cold_seconds, steady.cores(), steady.writes_per_minute(), max(ages)
    finally:
        agents.is_over = True
        await running
    return *figures, [one for each in agents.outcomes.values() for one in each if one[0] > steady.began]


class Stretch:
    def __init__(self, controller, child):
        self._controller, self._child = controller, child
        self._writes_before = self._writes()
        self.began, self._cpu_before = time.monotonic(), child.cpu_seconds()

    def _writes(self):
        return self._controller.metric("runtelemetry_status_writes_total")

    def seconds(self):
        return time.monotonic() - self.began

    def cores(self):
        return (self._child.cpu_seconds() - self._cpu_before) / self.seconds()

    def writes_per_minute(self):
        return 60 * (self._writes() - self._writes_before) / self.seconds()


async def measure(controller, resources, pods_each, others):
    async with kube.connect(timeout_seconds=300) as api:
        tokens = await populate(api, resources, pods_each, others, (controller.folder / "ca.crt").read_text())
        with Child(controller.command, env=controller.environment) as child:
            await asyncio.to_thread(wait_for, controller.is_ready, "the controller", 600, OSError)
            start_cpu = child.cpu_seconds()
            cold, cores, writes, age, outcomes = await load(api, controller, child, tokens)
            peak = child.stop().peak_mib
    runs = resources * RUNS_PER_RESOURCE
    size = f"Controller, {len(tokens):,} pods checking in, {runs:,} runs, {others:,} other pods"
    waits = [1000 * (end - began) for began, end in outcomes if end]
    failed = 100 * (1 - len(waits) / len(outcomes))
    each = writes / runs
    return [
        Row(f"{size}: CPU", cores, "cores", target="under 0.5, keeping up", met=cores < 0.5 and failed < 1),
        Row(
            "Controller: from its start until it has heard every pod",
            cold,
            "s",
            note=f"after {start_cpu:.1f} CPU-s to get ready",
        ),
        Row("Controller: peak memory, start included", peak, "MiB", target="under 300", met=peak < 300),
        Row("Controller: oldest check-in not yet in status", age, "s", target="at most 30", met=age <= 30),
        Row(
            "Controller: status writes for each run",
            each,
            "a minute",
            {"a write for each check-in": pods_each * 60 / CHECK_IN_SECONDS},
            "at most 4, whatever the number of pods",
            each <= 4,
        ),
        Row("Controller: median check-in", statistics.median(waits), "ms"),
        Row("Controller: check-ins refused or timed out", failed, "%", target="under 1", met=failed < 1),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiply the numbers of pods and resources")
    scale = parser.parse_args().scale
    with safe_environment(), running_api_server() as cluster, tempfile.TemporaryDirectory() as folder:
        controller = Controller(cluster, Path(folder))
        os.environ["KUBECONFIG"] = str(cluster.kubeconfig)
        rows = asyncio.run(measure(controller, round(100 * scale), 10, round(5_000 * scale)))
    report("controller", rows, scale)


if __name__ == "__main__":
    main()
