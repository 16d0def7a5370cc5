"""Admission with no cluster: the webhook's own steps, with manifests for an API server."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NotRequired, TypedDict

import msgspec

from runtelemetry.api.manifests import Manifest, ManifestError
from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.contract.admission import Notice
from runtelemetry.injection import amounts, pods, preview
from runtelemetry.injection.amounts import Constraints
from runtelemetry.injection.decision import Decision, View, decide
from runtelemetry.injection.inject import Outcome, Surroundings, admit
from runtelemetry.injection.owners import as_owner
from runtelemetry.injection.sidecar import Installation
from runtelemetry.policy import scope
from runtelemetry.policy.review import Findings, review_policy, review_resource


# The parts of a pod that we read, and that the API server would have checked before calling us.
class _Variable(TypedDict):
    name: str
    value: NotRequired[str]


class _Mount(TypedDict):
    name: str
    mountPath: str


class _Container(TypedDict):
    name: str
    command: NotRequired[list[str]]
    args: NotRequired[list[str]]
    env: NotRequired[list[_Variable]]
    volumeMounts: NotRequired[list[_Mount]]


class _Spec(TypedDict):
    containers: Annotated[list[_Container], msgspec.Meta(min_length=1)]
    initContainers: NotRequired[list[_Container]]


class _Metadata(TypedDict, total=False):
    labels: dict[str, str]
    annotations: dict[str, str]


class _Pod(TypedDict):
    metadata: _Metadata
    spec: _Spec


@dataclass(frozen=True)
class Explained:
    title: str
    decision: Decision
    outcome: Outcome
    notices: Sequence[Notice]  # the outcome's, and those about the workload


class Manifests:
    """What the cluster would hold once all these were applied."""

    def __init__(self, manifests: Sequence[Manifest], default_namespace: str) -> None:
        self._default_namespace = default_namespace
        # As with `kubectl apply`, a later copy of an object replaces an earlier one.
        latest = {
            (each.body.get("apiVersion"), each.title, self._namespace(each)): each for each in manifests
        }
        self._all = list(latest.values())
        self._by_kind: dict[tuple[str, str], list[Manifest]] = {}
        self._resources: dict[str, list[RunTelemetry]] = {}
        for manifest in self._all:
            self._by_kind.setdefault((manifest.kind, self._namespace(manifest)), []).append(manifest)
            if manifest.kind == "RunTelemetry":
                self._resources.setdefault(self._namespace(manifest), []).append(manifest.parse(RunTelemetry))
        self._policies = [
            each.parse(ClusterTelemetryPolicy) for each in self._all if each.kind == "ClusterTelemetryPolicy"
        ]

    def reviews(self) -> dict[str, Findings]:
        """What applying each of our own resources would be answered with."""
        found = {
            f"ClusterTelemetryPolicy/{policy.name}": review_policy(policy, self._policies)
            for policy in self._policies
        }
        for manifest in self._all:
            if notices := preview.label_notices(manifest.body):
                found[manifest.title] = Findings(notices)
        for namespace, resources in self._resources.items():
            policies = scope.for_namespace(self._policies, self._namespace_labels(namespace))
            for resource in resources:
                found[f"RunTelemetry/{resource.name} in {namespace}"] = review_resource(
                    resource, namespace, policies
                )
        return found

    def pods(self, installation: Installation) -> list[Explained]:
        explained = []
        for manifest in self._all:
            try:
                explained += self._pods_of(manifest, installation)
            except (KeyError, TypeError, AttributeError, ValueError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else error
                raise ManifestError(
                    f"{manifest.source}: Kubernetes would refuse {manifest.title}: {cause}"
                ) from error
        return explained

    def _pods_of(self, manifest: Manifest, installation: Installation) -> list[Explained]:
        namespace, body = self._namespace(manifest), manifest.body
        view = View(self._resources.get(namespace, ()), self._policies, self._namespace_labels(namespace))
        constraints = Constraints(
            *(
                [each.body for each in self._by_kind.get((kind, namespace), ())]
                for kind in ("LimitRange", "ResourceQuota")
            )
        )
        explained = []
        for first in preview.first_pods(body, namespace):
            msgspec.convert(first.pod, _Pod)
            pod = amounts.with_defaults(first.pod, constraints)
            decision = decide(pod, replace(view, owners=first.owners))
            outcome = admit(
                pod, decision, Surroundings(installation, constraints, first.job, request=as_owner(body))
            )
            stand_in = Notice("StandIn", "its controller builds its pods, so a stand-in is shown")
            title = f"{manifest.title}{f' ({first.role})' if first.role else ''} in {namespace}"
            explained.append(
                Explained(title, decision, outcome, [*[stand_in] * first.is_stand_in, *outcome.notices])
            )
        return explained

    def _namespace(self, manifest: Manifest) -> str:
        if manifest.kind == "Namespace":
            return str(manifest.body["metadata"].get("name"))
        return str(manifest.body["metadata"].get("namespace") or self._default_namespace)

    def _namespace_labels(self, name: str) -> dict[str, str]:
        declared = self._by_kind.get(("Namespace", name))
        return {"kubernetes.io/metadata.name": name} | (pods.labels_of(declared[0].body) if declared else {})
