"""Admission with no cluster: the webhook's own steps, with manifests for an API server."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from runtelemetry.api.manifests import Manifest, ManifestError
from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.contract import names
from runtelemetry.injection import pods, preview
from runtelemetry.injection.amounts import Constraints
from runtelemetry.injection.decision import Decision, View
from runtelemetry.injection.inject import Outcome, Surroundings
from runtelemetry.injection.owners import as_owner
from runtelemetry.injection.sidecar import Installation
from runtelemetry.policy import scope
from runtelemetry.policy.review import Findings, review_policy, review_resource

_OUR_KINDS = ("RunTelemetry", "ClusterTelemetryPolicy")
_CONSULTED_KINDS = (*_OUR_KINDS, "Namespace", "LimitRange", "ResourceQuota")
_STAND_IN = "its controller builds its pods, so a stand-in is shown; rank, containers and volumes may differ"


@dataclass(frozen=True)
class Explained:
    title: str
    decision: Decision
    outcome: Outcome
    caveat: str  # What the manifest cannot tell.


@contextmanager
def _blaming(manifest: Manifest) -> Iterator[None]:
    try:
        yield
    except preview.MALFORMED as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ManifestError(
            f"{manifest.source}: Kubernetes would refuse {manifest.title}: {cause}"
        ) from error


def _check_kind(manifest: Manifest) -> None:
    """A mistyped policy must not pass a team's CI as an object of no interest."""
    version = str(manifest.body.get("apiVersion"))
    is_meant = version.lower().startswith(names.GROUP) or manifest.kind.lower() in map(str.lower, _OUR_KINDS)
    if is_meant and not (version == names.API_VERSION and manifest.kind in (*_OUR_KINDS, "TrainingRun")):
        raise ManifestError(
            f"{manifest.source}: Kubernetes would refuse {manifest.title} of {version}; write"
            f" apiVersion: {names.API_VERSION}, and kind: {' or '.join(_OUR_KINDS)}"
        )


class Manifests:
    """What the cluster would hold once all these were applied."""

    def __init__(
        self, manifests: Sequence[Manifest], default_namespace: str, installation: Installation
    ) -> None:
        self._default_namespace, self._installation = default_namespace, installation
        # As with `kubectl apply`, a later copy of an object replaces an earlier one.
        latest = {
            (each.body.get("apiVersion"), each.title, self._namespace(each))
            if "name" in each.body["metadata"]
            else number: each
            for number, each in enumerate(manifests)
        }
        self._all = list(latest.values())
        self._by_kind: dict[tuple[str, str], list[Manifest]] = {}
        self._resources: dict[str, list[RunTelemetry]] = {}
        for manifest in self._all:
            _check_kind(manifest)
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
            with _blaming(manifest):
                if notices := preview.label_notices(manifest.body, self._installation.owner_kinds):
                    found[manifest.title] = Findings(notices)
        for namespace, resources in self._resources.items():
            policies = scope.for_namespace(self._policies, self._namespace_labels(namespace))
            for resource in resources:
                found[f"RunTelemetry/{resource.name} in {namespace}"] = review_resource(
                    resource, namespace, policies
                )
        return found

    def pods(self) -> tuple[list[Explained], list[str]]:
        """Each first pod, and the titles of the objects that played no part."""
        explained, unused = [], []
        for manifest in self._all:
            with _blaming(manifest):
                found = self._pods_of(manifest)
            explained += found
            if not found and manifest.kind not in _CONSULTED_KINDS:
                unused.append(manifest.title)
        return explained, unused

    def _pods_of(self, manifest: Manifest) -> list[Explained]:
        namespace, body = self._namespace(manifest), manifest.body
        view = View(self._resources.get(namespace, ()), self._policies, self._namespace_labels(namespace))
        constraints = Constraints(
            *(
                [each.body for each in self._by_kind.get((kind, namespace), ())]
                for kind in ("LimitRange", "ResourceQuota")
            )
        )
        surroundings = Surroundings(self._installation, constraints, request=as_owner(body))
        explained = []
        for first in self._first_pods(manifest):
            title = f"{manifest.title}{f' ({first.role})' if first.role else ''} in {namespace}"
            caveat = _STAND_IN if first.is_stand_in else first.caveat
            caveat = "; ".join(filter(None, (caveat, self._doubt_about_labels(namespace))))
            explained.append(Explained(title, *preview.judge(first, view, surroundings), caveat))
        return explained

    def _doubt_about_labels(self, namespace: str) -> str:
        known = self._namespace_labels(namespace)
        unsure = [
            each.name for each in self._policies if each.spec.namespace_selector.label_names() - known.keys()
        ]
        if not unsure or ("Namespace", namespace) in self._by_kind:
            return ""
        return f"policy {', '.join(unsure)} selects by labels of the Namespace {namespace}; add its manifest"

    def _first_pods(self, manifest: Manifest) -> list[preview.Preview]:
        return preview.first_pods(
            manifest.body, self._namespace(manifest), (), self._installation.owner_kinds
        )

    def _namespace(self, manifest: Manifest) -> str:
        if manifest.kind == "Namespace":
            return str(manifest.body["metadata"].get("name"))
        return str(manifest.body["metadata"].get("namespace") or self._default_namespace)

    def _namespace_labels(self, name: str) -> dict[str, str]:
        declared = self._by_kind.get(("Namespace", name))
        return {"kubernetes.io/metadata.name": name} | (pods.labels_of(declared[0].body) if declared else {})
