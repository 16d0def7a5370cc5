"""Reads our three kinds, with the user's own kubeconfig."""

import os
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import urllib3
import yaml
from kubernetes import client, config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger
from pydantic import ValidationError

from runtelemetry.api.base import InvalidResourceError
from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry, Telemetry
from runtelemetry.api.status import PolicyStatus, RunTelemetryStatus, Status, Summary
from runtelemetry.contract import names
from runtelemetry.contract.settings import Identity
from runtelemetry.errors import LookupFailedError
from runtelemetry.policy import merge
from runtelemetry.policy.settings import from_effective
from runtelemetry.stores import layout

_TIMEOUT_SECONDS = 30.0
_MOST_REMARKS = 3
_MOST_PODS = 100
_REMEDIES = {401: "log in again", 404: "install the runtelemetry chart, or check --context"}
_ACCOUNT_NAMESPACE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

Body = dict[str, Any]


class Report(NamedTuple):
    """The status of a RunTelemetry or a policy."""

    kind: str
    namespace: str
    name: str
    generation: int
    status: Status


class Shelf(NamedTuple):
    """A folder below which a namespace's runs are stored."""

    url: str
    endpoint: str


class Cluster:
    def __init__(
        self, kubeconfig: str | None, context: str | None, namespace: str | None, all_namespaces: bool
    ) -> None:
        configuration = client.Configuration()
        usual = _configure(configuration, kubeconfig or os.environ.get("KUBECONFIG"), context)
        configuration.retries = 0
        connection = client.ApiClient(configuration)
        self._api, self._core = client.CustomObjectsApi(connection), client.CoreV1Api(connection)
        self.namespace = "" if all_namespaces else namespace or usual
        self.scope = f"namespace {self.namespace}" if self.namespace else "any namespace"

    def resources(self) -> list[Report]:
        return [_report(body, RunTelemetryStatus) for body in self._resources]

    def policies(self) -> list[Report]:
        reports = [_report(body, PolicyStatus) for body in self._policies]
        for each in reports:
            each.status.runs = [run for run in each.status.runs if self.namespace in ("", run.namespace)]
        return reports

    def runs(self) -> dict[str, Summary]:
        """The TrainingRuns, each by its namespace and its own name."""
        found = {}
        for body in self._list(names.RUNS, self.namespace):
            metadata = body["metadata"]
            with suppress(ValidationError):
                found[f"{metadata['namespace']}/{metadata['name']}"] = Summary.model_validate(
                    body.get("status")
                )
        return found

    def without_runs(self) -> list[str]:
        """Remarks on the jobs that a user may look for in vain."""
        reports, prefix = [*self.resources(), *self.policies()], self.namespace and f"{self.namespace}/"
        missed = {pod for each in reports for pod in each.status.uninjected.pods if pod.startswith(prefix)}
        refused = (
            f"the pods of {violation.workload} are refused: {violation.message}"
            for each in reports
            for violation in getattr(each.status, "violations", ())
            if violation.refused and violation.workload.startswith(prefix)
        )
        told = [f"these pods have no agent, and so no run: {', '.join(sorted(missed))}"] * bool(missed)
        return [*told, *islice(refused, _MOST_REMARKS), *self.mislabelled()]

    def mislabelled(self) -> list[str]:
        """No status can tell of pods whose label names a RunTelemetry that does not exist."""
        if not self.namespace:
            return []
        known = ",".join(["", *(body["metadata"]["name"] for body in self._resources)])
        selector = f"{names.NAME_LABEL},{names.NAME_LABEL} notin ({known})"
        try:
            found: Any = self._core.list_namespaced_pod(
                self.namespace, label_selector=selector, limit=_MOST_PODS, _request_timeout=_TIMEOUT_SECONDS
            )
        except (client.ApiException, urllib3.exceptions.HTTPError):  # A reader needs no right to pods.
            return []
        pods = {
            pod.metadata.labels[names.NAME_LABEL]: pod.metadata.name
            for pod in found.items
            if all(each.name != names.AGENT_CONTAINER for each in pod.spec.init_containers or ())
        }
        return [
            f"pod {pod} has no agent, since its label names the RunTelemetry {name}, which does not exist"
            for name, pod in islice(pods.items(), _MOST_REMARKS)
        ]

    def shelves(self, resource: str = "") -> list[Shelf]:
        """Where the namespace's RunTelemetries, or the named one, and the policies send runs."""
        policies = []
        specs: list[Telemetry | None] = [] if resource else [None]
        for body in self._policies:
            with suppress(InvalidResourceError):
                policies.append(ClusterTelemetryPolicy.parse(body))
        for body in self._resources:
            with suppress(InvalidResourceError):
                specs += [RunTelemetry.parse(body).spec] if resource in ("", body["metadata"]["name"]) else []
        # A tenant may not read the namespace's labels, so a policy also counts if it has runs there.
        showing = {each.name for each in self.policies() if each.status.runs}
        own = {"kubernetes.io/metadata.name": self.namespace}
        covering = [
            each for each in policies if each.spec.namespace_selector.matches(own) or each.name in showing
        ]
        identity, found = Identity(self.namespace, ""), []
        for spec in specs:
            if storage := from_effective(
                merge.resolve(spec, covering, self.namespace).spec, identity
            ).storage:
                url = f"{layout.store_url(storage, identity)}/{layout.shared_folder(storage, identity)}"
                found.append(Shelf(url.rstrip("/"), storage.endpoint))
        return found

    @cached_property
    def _resources(self) -> list[Body]:
        return self._list(names.RESOURCES, self.namespace)

    @cached_property
    def _policies(self) -> list[Body]:
        """A tenant need not have rights outside their namespace."""
        return self._list(names.POLICIES, "", may_be_forbidden=True)

    def _list(self, plural: str, namespace: str, may_be_forbidden: bool = False) -> list[Body]:
        api, kind = self._api, (names.GROUP, names.VERSION)
        try:
            found: Any = (
                api.list_namespaced_custom_object(*kind, namespace, plural, _request_timeout=_TIMEOUT_SECONDS)
                if namespace
                else api.list_cluster_custom_object(*kind, plural, _request_timeout=_TIMEOUT_SECONDS)
            )
            return list(found["items"])
        except urllib3.exceptions.HTTPError as error:
            raise LookupFailedError(f"cannot reach the cluster: {error}; check --context") from None
        except client.ApiException as error:
            if error.status != HTTPStatus.FORBIDDEN:
                remedy = _REMEDIES.get(error.status, "try again")
                raise LookupFailedError(f"cannot list {plural}: {error.reason}; {remedy}") from None
            if may_be_forbidden:
                return []
            message = f"you may not list {plural} in {self.scope}; use -n, or ask for the view role"
            raise LookupFailedError(message) from None


def _configure(configuration: client.Configuration, path: str | None, context: str | None) -> str:
    """Returns the usual namespace."""
    try:
        merged = KubeConfigMerger(path or "~/.kube/config")
        if merged.config is None and not path and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
            return Path(_ACCOUNT_NAMESPACE).read_text()
        if merged.config is None:
            raise FileNotFoundError("there is no such file.")
        loader = KubeConfigLoader(merged.config, context, config_base_path=None)
        loader.load_and_set(configuration)
    except (config.ConfigException, OSError, yaml.YAMLError) as error:
        remedy = "Check --kubeconfig and --context, or give the URL of a run's folder."
        raise LookupFailedError(f"cannot use {path or '~/.kube/config'}: {error} {remedy}") from None
    return str(loader.current_context["context"].get("namespace") or "default")


def _report(body: Body, kind: type[Status]) -> Report:
    metadata = body["metadata"]
    status = kind.model_validate(body.get("status", {}))
    return Report(
        body["kind"], metadata.get("namespace", ""), metadata["name"], metadata["generation"], status
    )
