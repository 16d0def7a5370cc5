"""A pod's owners, from its own controller outward. Our label and a run's name may stand on any of them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from runtelemetry.contract import names
from runtelemetry.injection import pods
from runtelemetry.injection.pods import Json


class Owner(NamedTuple):
    api_version: str
    kind: str
    name: str
    uid: str = ""  # It is empty in a manifest.
    created_at: float | None = None  # It is None in a manifest, and for an owner that could not be read.
    labels: Mapping[str, str] = {}
    run_name: str = ""  # The one that its annotation asks for.

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


def reference_in(body: Json) -> Owner | None:
    """The owner that an object names, as far as the reference tells."""
    references = body["metadata"].get("ownerReferences") or [None]
    found = next((each for each in references if each and each.get("controller")), references[0])
    return Owner(found["apiVersion"], found["kind"], found["name"], found.get("uid", "")) if found else None


def as_owner(body: Json) -> Owner:
    metadata = body["metadata"]
    created = metadata.get("creationTimestamp")
    return Owner(
        body.get("apiVersion", ""),
        body["kind"],
        metadata.get("name") or metadata.get("generateName", "").rstrip("-"),
        metadata.get("uid", ""),
        datetime.fromisoformat(created).timestamp() if created else None,
        pods.labels_of(body),
        pods.annotations_of(body).get(names.RUN_NAME_ANNOTATION, ""),
    )


def named_resource(owners: Sequence[Owner]) -> str:
    """The RunTelemetry that the nearest labelled owner asks for."""
    return next(filter(None, (owner.labels.get(names.NAME_LABEL) for owner in owners)), "")
