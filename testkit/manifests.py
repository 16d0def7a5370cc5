"""Manifests for tests, with only what a test is about spelled out."""

from runtelemetry.contract.names import API_VERSION, NAME_LABEL

STORAGE = {"url": "s3://bucket/prefix"}


def resource(name="rt", **spec):
    return {"apiVersion": API_VERSION, "kind": "RunTelemetry", "metadata": {"name": name}, "spec": spec}


def policy(name="platform", **spec):
    return {
        "apiVersion": API_VERSION,
        "kind": "ClusterTelemetryPolicy",
        "metadata": {"name": name},
        "spec": spec,
    }


def container(name="trainer", **fields):
    return {"name": name, "image": "example.test/trainer:1", "command": ["python", "train.py"]} | fields


def pod(name="run", labels=None, trainer=None, annotations=None, **spec):
    metadata = {"name": name, "labels": {NAME_LABEL: "rt"} if labels is None else labels}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | ({"annotations": annotations} if annotations else {}),
        "spec": {"restartPolicy": "Never", "containers": [container(**trainer or {})]} | spec,
    }


def job(name="run", labels=None, **spec):
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": {NAME_LABEL: "rt"} if labels is None else labels},
        "spec": {"template": {"spec": pod()["spec"]}} | spec,
    }


def owned_by(owner, body):
    """`body` as the controller of `owner`, a stored object, would create it."""
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return body | {"metadata": body["metadata"] | {"ownerReferences": [reference]}}
