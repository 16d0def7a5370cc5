"""The webhook's process."""

import asyncio
import json
import logging
import os
import signal
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from runtelemetry import certificates, kube, logs, serving
from runtelemetry.contract import names
from runtelemetry.contract.settings import Controller
from runtelemetry.injection.owners import as_owner
from runtelemetry.injection.sidecar import Installation
from runtelemetry.webhook import trust
from runtelemetry.webhook.hooks import Hooks
from runtelemetry.webhook.reads import Cluster
from runtelemetry.webhook.review import serve

log = logging.getLogger(__name__)

_MAX_REVIEW_BYTES = 8 * 2**20  # the API server takes objects of up to 3 MiB, and an update carries two
_READ_TIMEOUT_SECONDS = 2.5  # the API server waits 3 s for us
_REFRESH_SECONDS = 10
_FAREWELL_SECONDS = 2


def installation_from(environment: Mapping[str, str]) -> Installation:
    def listed(name: str) -> list[str]:
        return list(filter(None, environment.get(name, "").split(",")))

    endpoints = (names.VERTEX_ENDPOINT_VARIABLE, names.LOGGING_ENDPOINT_VARIABLE)
    return Installation(
        image=environment["RUNTELEMETRY_IMAGE"],
        pull_policy=environment.get("RUNTELEMETRY_IMAGE_PULL_POLICY") or "IfNotPresent",
        pull_secrets=listed("RUNTELEMETRY_IMAGE_PULL_SECRETS"),
        owner_kinds=listed("RUNTELEMETRY_OWNER_KINDS"),
        architectures=listed("RUNTELEMETRY_IMAGE_ARCHITECTURES"),
        environment={name: environment[name] for name in endpoints if environment.get(name)}
        | json.loads(environment.get("RUNTELEMETRY_AGENT_ENV") or "{}"),
        cluster_name=environment.get("RUNTELEMETRY_CLUSTER_NAME", ""),
        cluster_location=environment.get("RUNTELEMETRY_CLUSTER_LOCATION", ""),
    )


class _Readiness:
    """We are ready once we can read our resources, are trusted, and know where agents should check in."""

    def __init__(self, api: kube.Api, cert_dir: Path) -> None:
        self._api, self._cert_dir = api, cert_dir
        self.installation = installation_from(os.environ)
        self.ready = False

    async def keep_up(self) -> None:
        while True:
            try:
                await self._api.request("GET", kube.POLICIES_PATH, params={"limit": 1})
                ca_pem = (self._cert_dir / "ca.crt").read_text()
                controller, since = await self._find_controller(ca_pem), await self._run_ids_since()
                self.installation = replace(self.installation, controller=controller, run_ids_since=since)
                if name := os.environ.get("RUNTELEMETRY_WEBHOOK_CONFIGURATION"):
                    await trust.publish(self._api, name, ca_pem)
                self.ready = True
            except (kube.ApiError, aiohttp.ClientError, OSError) as error:
                log.warning("cannot read the cluster: %r", error)
            await asyncio.sleep(_REFRESH_SECONDS if self.ready else 1)

    async def _run_ids_since(self) -> float:
        """Run ids came with the kind TrainingRun, so its definition is as old as they are."""
        path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{names.RUNS}.{names.GROUP}"
        definition = await self._api.get(path, metadata_only=True)
        return (as_owner(definition).created_at or 0) if definition else 0

    async def _find_controller(self, ca_pem: str) -> Controller | None:
        name, namespace = (
            os.environ.get("RUNTELEMETRY_CONTROLLER_SERVICE"),
            os.environ["RUNTELEMETRY_NAMESPACE"],
        )
        if not name:
            return None
        content = await self._api.request("GET", f"/api/v1/namespaces/{namespace}/services/{name}")
        spec = json.loads(content)["spec"]
        port = next(port["port"] for port in spec["ports"] if port["name"] == "check-in")
        return Controller(spec["clusterIP"], port, f"{name}.{namespace}.svc", ca_pem)


def _hang_up_after(stop: asyncio.Event) -> Middleware:
    """Move the API server's kept-alive connections to another replica, so that none is cut in mid-review."""

    @web.middleware
    async def hang_up(request: web.Request, handler: Handler) -> web.StreamResponse:
        response = await handler(request)
        if stop.is_set():
            response.force_close()
        return response

    return hang_up


async def _serve(port: int, metrics_port: int, cert_dir: Path | None) -> None:
    async with (
        kube.connect(_READ_TIMEOUT_SECONDS) as api,
        certificates.in_folder(api, cert_dir) as folder,
        asyncio.TaskGroup() as tasks,
    ):
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        readiness = _Readiness(api, folder)
        cluster = Cluster(api)
        background = [tasks.create_task(each) for each in (readiness.keep_up(), cluster.follow())]
        hooks = Hooks(cluster, lambda: readiness.installation)
        app = web.Application(client_max_size=_MAX_REVIEW_BYTES, middlewares=[_hang_up_after(stop)])
        for path, hook in {
            "mutate/pods": hooks.mutate_pod,
            "validate/workloads": hooks.validate_workload,
            "validate/pods": hooks.validate_pod,
            "validate/resources": hooks.validate_resource,
        }.items():
            app.router.add_post(f"/{path}", serve(path, hook))
        async with (
            serving.serve_tls(app, port, folder),
            serving.serve_probes(metrics_port, lambda: readiness.ready),
        ):
            log.info("serving admission on port %d", port)
            await stop.wait()
            await asyncio.sleep(_FAREWELL_SECONDS)
        for task in background:
            task.cancel()


def main(port: int, metrics_port: int, cert_dir: Path | None) -> None:
    logs.configure()
    asyncio.run(_serve(port, metrics_port, cert_dir))
