"""A thin asynchronous Kubernetes client, with credentials from the official package, whose client blocks."""

import math
import os
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, cast

import aiohttp
import msgspec
from kubernetes import config
from kubernetes.client import Configuration

from runtelemetry.contract import names

Json = dict[str, Any]

POLICIES_PATH = f"/apis/{names.API_VERSION}/{names.POLICIES}"
_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
_CREDENTIALS_FRESH_SECONDS = 1  # The official package replaces a token minutes before it expires.
_PAGE_SIZE = 100  # a decoded page of 500 pods would take 35 MiB


def resources_path(namespace: str = "", plural: str = names.RESOURCES) -> str:
    """The collection of one of our kinds, in one namespace or in all."""
    return f"/apis/{names.API_VERSION}/{f'namespaces/{namespace}/' if namespace else ''}{plural}"


def pauses_path() -> str | None:
    """The ConfigMap in which the controller tells the webhook where injection is paused."""
    name, namespace = (os.environ.get(f"RUNTELEMETRY_{each}") for each in ("PAUSES_CONFIGMAP", "NAMESPACE"))
    return f"/api/v1/namespaces/{namespace}/configmaps/{name}" if name else None


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status = status


class Api:
    def __init__(self, session: aiohttp.ClientSession, configuration: Configuration) -> None:
        self._session = session
        self._configuration = configuration
        self._authorization: dict[str, str] = {}
        self._authorized_at = -math.inf

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        params: Mapping[str, str | int] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        async with self._session.request(
            method,
            self._configuration.host + path,
            params=params,
            data=None if body is None else msgspec.json.encode(body),
            headers={"Content-Type": "application/json", **self._credentials(), **(headers or {})},
            server_hostname=self._configuration.tls_server_name,
        ) as response:
            content = await response.read()
        if response.status >= 400:
            raise ApiError(response.status, content[:500].decode(errors="replace"))
        return content

    async def get(self, path: str, metadata_only: bool = False) -> Json | None:
        """The object, or None if there is no such thing."""
        try:
            return _decode(await self.request("GET", path, headers=_METADATA_ONLY if metadata_only else None))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def items(self, path: str, **params: str) -> AsyncIterator[Json]:
        """Every object of a collection, with one page in memory at a time."""
        query: dict[str, str | int] = {**params, "limit": _PAGE_SIZE}
        while True:
            page = _decode(await self.request("GET", path, params=query))
            for item in page["items"]:
                yield item
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def changes(self, path: str, since: str, seconds: int) -> AsyncIterator[Json]:
        """Each object of a collection that changes after the version `since`, for so many seconds."""
        async with self._session.get(
            self._configuration.host + path,
            params={"watch": "true", "resourceVersion": since, "timeoutSeconds": seconds},
            headers=self._credentials(),
            server_hostname=self._configuration.tls_server_name,
            timeout=aiohttp.ClientTimeout(total=seconds + 5),
            raise_for_status=True,
        ) as response:
            async for line in response.content:
                event = _decode(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
                yield event["object"]

    async def create(self, path: str, body: Json) -> Json:
        return _decode(await self.request("POST", path, body))

    async def patch(self, path: str, body: Json | list[Json]) -> Json:
        """A mapping is a merge patch, and a list a JSON patch."""
        kind = "json" if isinstance(body, list) else "merge"
        headers = {"Content-Type": f"application/{kind}-patch+json"}
        return _decode(await self.request("PATCH", path, body, headers=headers))

    def _credentials(self) -> dict[str, str]:
        """Asking is what refreshes a rotating token, and can cost more than the request itself."""
        if time.monotonic() - self._authorized_at > _CREDENTIALS_FRESH_SECONDS:
            settings = cast(dict[str, dict[str, str]], self._configuration.auth_settings())
            self._authorization = {auth["key"]: auth["value"] for auth in settings.values()}
            self._authorized_at = time.monotonic()
        return self._authorization


def _decode(content: bytes) -> Json:
    return msgspec.json.decode(content, type=Json)


def _load_configuration() -> Configuration:
    configuration = Configuration()
    if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
        config.load_incluster_config(client_configuration=configuration)
    else:
        config.load_kube_config(os.environ.get("KUBECONFIG"), client_configuration=configuration)
    return configuration


@asynccontextmanager
async def connect(timeout_seconds: float = 30) -> AsyncIterator[Api]:
    """Connect as the pod's service account, or else by KUBECONFIG."""
    configuration = _load_configuration()
    tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    if configuration.cert_file:
        tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    connector = aiohttp.TCPConnector(ssl=tls if configuration.verify_ssl else False, keepalive_timeout=60)
    timeout = aiohttp.ClientTimeout(total=timeout_seconds)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        yield Api(session, configuration)
