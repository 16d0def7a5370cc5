"""Creating a pod on a real API server, beside the same with a webhook that does nothing."""

import asyncio
import os
import statistics
import sys
import time

from benchmarks.harness import Row, repeated, report, scale_argument
from dev.control_plane import running_api_server
from dev.environment import safe_environment
from dev.webhook import running_webhook
from runtelemetry import kube
from runtelemetry.injection.pods import settings_of
from testkit.manifests import STORAGE, job, pod, policy, resource

# One process serves both, so that the two kinds of pod can take turns and share the machine's noise.
WEBHOOK_WITH_A_BYPASS = """
from runtelemetry.__main__ import main
from runtelemetry.webhook.hooks import Hooks
from runtelemetry.webhook.review import Answer

real = Hooks.mutate_pod
async def mutate_pod(self, request):
    return Answer() if "bypass" in request.object["metadata"]["labels"] else await real(self, request)
Hooks.mutate_pod = mutate_pod
main()
"""
SERIAL_PODS, BURST_PODS, IN_FLIGHT, RESOURCES = 300, 1000, 100, 50


def pod_of(owner, labels):
    body = pod(labels=labels)
    reference = {"apiVersion": "batch/v1", "kind": "Job", "name": owner["name"], "uid": owner["uid"]}
    body["metadata"] = {"generateName": "run-", "labels": labels, "ownerReferences": [reference]}
    return body


async def timed(api, path, body):
    started = time.perf_counter()
    stored = await api.create(path, body)
    return (time.perf_counter() - started) * 1000, settings_of(stored) is not None


async def measure(namespace, scale):
    path = f"/api/v1/namespaces/{namespace}/pods"
    async with kube.connect() as api:
        owner = (
            await api.create(f"/apis/batch/v1/namespaces/{namespace}/jobs", job(f"run-{time.time_ns()}"))
        )["metadata"]
        labelled = {"batch.kubernetes.io/job-name": owner["name"]}
        bodies = {
            "bypass": pod_of(owner, labelled | {"bypass": ""}),
            "injected": pod_of(owner, labelled),
            "unrelated": pod(labels={}) | {"metadata": {"generateName": "web-", "labels": {"app": "web"}}},
        }
        times = {name: [] for name in bodies}
        for _ in range(SERIAL_PODS):
            for name, body in bodies.items():
                milliseconds, injected = await timed(api, path, body)
                assert injected == (name == "injected")
                times[name].append(milliseconds)

        slots = asyncio.Semaphore(IN_FLIGHT)

        async def one_of_many():
            async with slots:
                return await timed(api, path, bodies["injected"])

        burst = await asyncio.gather(*(one_of_many() for _ in range(BURST_PODS * scale)))
    return {name: statistics.median(each) for name, each in times.items()}, burst


def rows(namespace, scale):
    medians, burst = asyncio.run(measure(namespace, scale))

    def serial(what, name):
        extra = medians[name] - medians["bypass"]
        peers = {"a webhook that does nothing": medians["bypass"]}
        work = f"Creating {what}, beside {RESOURCES} resources and a policy: median"
        return Row(work, medians[name], "ms", peers, "at most 5 ms more", extra <= 5)

    missed = sum(not injected for _, injected in burst)
    note = f"slowest {max(milliseconds for milliseconds, _ in burst):.0f} ms"
    return [
        serial("a Job's pod with agent and relay", "injected"),
        serial("a pod that nothing covers", "unrelated"),
        Row(
            f"A burst of {len(burst):,} pods, {IN_FLIGHT} at a time: missed",
            missed,
            "pods",
            {},
            "none",
            not missed,
            note,
        ),
    ]


def main():
    scale = scale_argument(__doc__)
    command = [sys.executable, "-c", WEBHOOK_WITH_A_BYPASS, "webhook"]
    with safe_environment(), running_api_server() as cluster, running_webhook(cluster, command):
        os.environ["KUBECONFIG"] = str(cluster.kubeconfig)
        namespace = cluster.new_namespace()
        others = [resource(f"other-{number}", storage=STORAGE) for number in range(RESOURCES - 1)]
        ours = resource(storage=STORAGE, console={"logInterval": 100})
        cluster.apply(ours, *others, policy(limits={"console": {"linesPerSecond": 100}}), namespace=namespace)
        report("admission", repeated(lambda: rows(namespace, scale), scale, rounds=5), scale)


if __name__ == "__main__":
    main()
