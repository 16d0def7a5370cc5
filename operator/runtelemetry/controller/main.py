"""`runtelemetry controller`: puts the parts together."""

import asyncio
import asyncio.sslproto
import gc
import logging
import os
from pathlib import Path

from prometheus_client import REGISTRY

from runtelemetry import certificates, kube, logs, serving
from runtelemetry.controller import pauses
from runtelemetry.controller.check_in.server import CheckIns
from runtelemetry.controller.metrics import Metrics
from runtelemetry.controller.retry import persistently
from runtelemetry.controller.state.cluster import Cluster
from runtelemetry.controller.status.events import Events
from runtelemetry.controller.status.publisher import Publisher
from runtelemetry.controller.status.training_runs import Retention, TrainingRuns
from runtelemetry.controller.vertex.provisioning import Provisioning
from runtelemetry.controller.watching import listings, unlabelled, watches

log = logging.getLogger(__name__)

_TIDY_SECONDS = 10
_BACKLOG = 64  # When CPU is short, agents wait in the kernel's queue and not in our memory.


def main(port: int, metrics_port: int, cert_dir: Path | None) -> None:
    logs.configure()
    _tune_memory()
    asyncio.run(_serve(port, metrics_port, cert_dir))


def _tune_memory() -> None:
    """Thousands of short connections and large listings are not what Python's defaults are for."""
    # Each connection gets a buffer of this size, 256 KiB by default, and keeps it until a collection.
    asyncio.sslproto.SSLProtocol.max_size = 17 * 1024  # one TLS record
    gc.freeze()
    # Most garbage then dies young, instead of being promoted and waiting for a full collection.
    gc.set_threshold(20_000, 2, 10)


async def _serve(port: int, metrics_port: int, cert_dir: Path | None) -> None:
    ready = asyncio.Event()
    async with kube.connect() as api, serving.serve_probes(metrics_port, ready.is_set):
        cluster = Cluster()
        metrics = Metrics(cluster, REGISTRY)
        events = Events(api, metrics)
        cluster.on_new_pod, cluster.on_record = events.tell_notices, metrics.count_record
        provisioning = await persistently("identify the cluster", lambda: _provisioning(api))
        await persistently("list pods and resources", lambda: listings.load(api, cluster))
        training_runs = TrainingRuns(api, cluster, events, metrics, _retention())
        await persistently("list TrainingRuns", training_runs.load)
        check_ins = CheckIns(api, cluster, provisioning, metrics)
        async with (
            certificates.in_folder(api, cert_dir) as folder,
            serving.serve_tls(check_ins.application(), port, folder, _BACKLOG),
            asyncio.TaskGroup() as group,
        ):
            chores = [
                group.create_task(chore)
                for chore in (
                    Publisher(api, cluster, provisioning, events, metrics).publish_forever(),
                    training_runs.write_forever(),
                    training_runs.prune_forever(),
                    events.post_forever(),
                    listings.prune_forever(api, cluster),
                    unlabelled.look_forever(api, cluster, os.environ.get("RUNTELEMETRY_NAMESPACE", "")),
                    _tidy_forever(cluster),
                )
            ]
            if path := kube.pauses_path():
                chores.append(group.create_task(pauses.keep_forever(api, cluster, path)))
            ready.set()
            log.info("ready, with %d pods and %d resources", len(cluster.pods), len(cluster.tracked))
            await watches.watch(cluster)
            for chore in chores:
                chore.cancel()


def _retention() -> Retention:
    days = float(os.environ.get("RUNTELEMETRY_KEEP_RUNS_DAYS") or 30)
    return Retention(days * 86400, int(os.environ.get("RUNTELEMETRY_KEEP_RUNS_PER_NAMESPACE") or 1000))


async def _provisioning(api: kube.Api) -> Provisioning:
    system = await api.get("/api/v1/namespaces/kube-system")
    if system is None:
        raise kube.ApiError(404, "kube-system does not exist yet")
    projects = os.environ.get("RUNTELEMETRY_ALLOWED_PROJECTS", "").split(",")
    return Provisioning(
        cluster_id=system["metadata"]["uid"],
        allowed_projects=filter(None, map(str.strip, projects)),
        max_instances=int(os.environ.get("RUNTELEMETRY_MAX_INSTANCES_PER_NAMESPACE") or 5),
    )


async def _tidy_forever(cluster: Cluster) -> None:
    while True:
        await asyncio.sleep(_TIDY_SECONDS)
        cluster.tidy()
        # Python cannot see the TLS state that closed connections hold, so it would collect them too late.
        gc.collect()
