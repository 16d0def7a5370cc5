"""Reads the statuses, with the user's own kubeconfig."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import urllib3
import yaml
from kubernetes import client, config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from runtelemetry.api.status import PolicyStatus, RunStatus, RunTelemetryStatus, Status
from runtelemetry.contract import names
from runtelemetry.errors import LookupFailedError

_TIMEOUT_SECONDS = 30.0


@dataclass(frozen=True)
class Report:
    kind: str
    namespace: str
    name: str
    generation: int
    status: Status

    def only(self, runs: list[RunStatus]) -> "Report":
        return replace(self, status=self.status.model_copy(update={"runs": runs}))


class Reader:
    def __init__(
        self, kubeconfig: str | None, context: str | None, namespace: str | None, all_namespaces: bool
    ) -> None:
        path = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        configuration = client.Configuration()
        try:
            merged = KubeConfigMerger(path)
            if merged.config is None:
                raise FileNotFoundError("there is no such file.")
            loader = KubeConfigLoader(merged.config, context, config_base_path=None)
            loader.load_and_set(configuration)
        except (config.ConfigException, OSError, yaml.YAMLError) as error:
            raise LookupFailedError(f"cannot use {path}: {error} Check --kubeconfig and --context.") from None
        configuration.retries = 0
        self._api = client.CustomObjectsApi(client.ApiClient(configuration))
        usual = loader.current_context["context"].get("namespace") or "default"
        self._namespace = "" if all_namespaces else namespace or usual
        self.scope = f"namespace {self._namespace}" if self._namespace else "any namespace"

    def read(self, name: str | None) -> list[Report]:
        """`name` is tried as a RunTelemetry's, then as a run's, then as a policy's."""
        resources = [
            _report(body, RunTelemetryStatus) for body in self._list(names.RESOURCES, self._namespace)
        ]
        if named := [each for each in resources if each.name == name]:
            return named
        policies = [self._in_scope(_report(body, PolicyStatus)) for body in self._policies()]
        if name is None:
            return resources + [each for each in policies if each.status.runs or not self._namespace]
        found = list(_with_run(name, resources + policies)) or [
            each for each in policies if each.name == name
        ]
        if not found:
            known = ", ".join(each.name for each in resources[:10]) or "none"
            raise LookupFailedError(
                f"no RunTelemetry, run or policy named {name!r} in {self.scope} "
                f"(RunTelemetries there: {known}); try -n or -A"
            )
        return found

    def _in_scope(self, policy: Report) -> Report:
        return policy.only([run for run in policy.status.runs if self._namespace in ("", run.namespace)])

    def _policies(self) -> list[dict[str, Any]]:
        try:
            return self._list(names.POLICIES, "")
        except _ForbiddenError:  # a tenant need not have rights outside their namespace
            return []

    def _list(self, plural: str, namespace: str) -> list[dict[str, Any]]:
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
            if error.status == 403:
                message = f"you may not list {plural} in {self.scope}; use -n, or ask for the view role"
                raise _ForbiddenError(message) from None
            remedies = {401: "log in again", 404: "install the runtelemetry chart, or check --context"}
            remedy = remedies.get(error.status, "try again")
            raise LookupFailedError(f"cannot list {plural}: {error.reason}; {remedy}") from None


class _ForbiddenError(LookupFailedError):
    pass


def _report(body: dict[str, Any], kind: type[Status]) -> Report:
    metadata = body["metadata"]
    status = kind.model_validate(body.get("status", {}))
    return Report(
        body["kind"], metadata.get("namespace", ""), metadata["name"], metadata["generation"], status
    )


def _with_run(name: str, reports: list[Report]) -> Iterator[Report]:
    for report in reports:
        if runs := [run for run in report.status.runs if run.name == name]:
            yield report.only(runs)
