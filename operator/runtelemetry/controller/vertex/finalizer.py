"""Adds and removes our finalizer, leaving other people's alone."""

from collections.abc import Sequence

from runtelemetry.controller.state.resources import Key
from runtelemetry.controller.vertex.provisioning import FINALIZER
from runtelemetry.kube import Api


async def hold(api: Api, key: Key, present: Sequence[str], wanted: bool) -> tuple[str, ...]:
    """Returns the finalizers that the object then has. It fails if they were no longer `present`."""
    if wanted == (FINALIZER in present):
        return tuple(present)
    finalizers = (*present, FINALIZER) if wanted else tuple(each for each in present if each != FINALIZER)
    unchanged = {"op": "test", "path": "/metadata/finalizers", "value": present or None}
    await api.patch(key.path, [unchanged, {"op": "add", "path": "/metadata/finalizers", "value": finalizers}])
    return finalizers
