"""`explain` and the API server agree, on every example."""

import json

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from dev import REPOSITORY
from dev.webhook import IMAGE
from runtelemetry.api import manifests
from runtelemetry.cli.app import app
from runtelemetry.injection import parts, pods, preview
from testkit.manifests import job

FOLDERS = sorted({path.parent for path in (REPOSITORY / "examples").rglob("*.yaml")})


def injected_parts(pod):
    """What we add, less the API server's defaults and the addresses that the chart supplies."""
    settings = pods.settings_of(pod)
    containers = [*pod["spec"]["initContainers"], *pod["spec"]["containers"]]
    return {
        "settings": replace(
            settings, controller=None, identity=replace(settings.identity, pod="", pod_uid="")
        ),
        "admission": pods.admission_of(pod),
        "volumes": [
            each["name"] for each in pod["spec"]["volumes"] if each["name"].startswith("runtelemetry-")
        ],
        "containers": [
            {
                key: each.get(key)
                for key in ("name", "image", "command", "restartPolicy", "securityContext", "envFrom")
            }
            | {"resources": each["resources"] if each["name"] in parts.CONTAINERS else None}
            | {
                "env": [
                    entry["name"] for entry in each.get("env", ()) if not entry["name"].endswith("_ENDPOINT")
                ]
            }
            | {
                "mounts": [
                    m for m in each.get("volumeMounts", ()) if not m["name"].startswith("kube-api-access")
                ]
            }
            for each in containers
        ],
    }


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_explain_matches_a_server_side_dry_run(new_tenant, folder):
    bodies = [manifest.body for manifest in manifests.read([folder])]
    declared = next((body for body in bodies if body["kind"] == "Namespace"), {})
    tenant = new_tenant(pods.labels_of(declared))
    for body in bodies:
        body["metadata"].pop("namespace", None)
    if declared:
        declared["metadata"]["name"] = tenant.namespace
    arguments = ["explain", "-f", "-", "-o", "json", "-n", tenant.namespace, "--image", IMAGE]
    explained = json.loads(CliRunner().invoke(app, arguments, input=json.dumps(bodies)).stdout)

    tenant.apply(*(body for body in bodies if body["kind"] in ("RunTelemetry", "ClusterTelemetryPolicy")))
    firsts = [first for body in bodies for first in preview.first_pods(body, tenant.namespace)]
    assert len(firsts) == len(explained) > 0
    for number, (first, entry) in enumerate(zip(firsts, explained, strict=True)):
        if first.job:
            sizes = {key: first.job["spec"].get(key) for key in ("completions", "parallelism")}
            owner = tenant.create(job(f"owner-{number}", labels={}, **sizes))[0]["metadata"]
            reference = {"apiVersion": "batch/v1", "kind": "Job", "name": owner["name"], "uid": owner["uid"]}
            first.pod["metadata"]["ownerReferences"] = [reference]
        first.pod["spec"].pop("serviceAccountName", None)  # the account is not among the examples
        stored, _ = tenant.create(first.pod, "--dry-run=server")
        assert injected_parts(stored) == injected_parts(entry["pod"]), entry["workload"]
