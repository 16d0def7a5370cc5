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
from testkit.manifests import job, owned_by

FOLDERS = sorted({path.parent for path in (REPOSITORY / "examples").rglob("*.yaml")})
FOLDERS.remove(REPOSITORY / "examples/team-tensorboard")  # It trains nothing.


def injected_parts(pod):
    """What we add, less the API server's defaults and the addresses that the chart supplies."""
    settings = pods.settings_of(pod)
    containers = [*pod["spec"]["initContainers"], *pod["spec"]["containers"]]
    identity = replace(settings.identity, pod="", pod_uid="", run_id=bool(settings.identity.run_id))
    identity = replace(identity, run_name=identity.run_name.lower())  # A schedule's runs end in TIME.
    return {
        "settings": replace(settings, controller=None, identity=identity, workload=settings.workload.command),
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


def real_pods(tenant, body):
    """Creates the workload and each template's first pod, with a Job between where there would be one."""
    firsts = preview.first_pods(body, tenant.namespace)
    top = tenant.create(body)[0] if firsts else None
    for first in firsts:
        owner, labels = top, first.pod["metadata"]["labels"]
        if first.job and first.job is not body:
            name = labels.get("batch.kubernetes.io/job-name", first.role)
            sizes = {key: first.job["spec"].get(key) for key in ("completions", "parallelism")}
            owner = tenant.create(owned_by(top, job(name.lower(), {}, **sizes)))[0]
        first.pod["metadata"]["generateName"] = "pod-"
        first.pod["spec"].pop("serviceAccountName", None)  # The account is not among the examples.
        yield tenant.create(owned_by(owner, first.pod), "--dry-run=server")[0]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_explain_matches_a_server_side_dry_run(new_tenant, kinds_installed, folder):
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
    real = [each for body in bodies for each in real_pods(tenant, body)]
    assert len(real) == len(explained) > 0
    for stored, entry in zip(real, explained, strict=True):
        assert injected_parts(stored) == injected_parts(entry["pod"]), entry["workload"]
