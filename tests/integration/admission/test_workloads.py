"""Each kind is labelled only at its top. No controller runs here, so the tests mark pods as each one does."""

import json
from copy import deepcopy

import pytest
import yaml

from dev import REPOSITORY
from runtelemetry.contract.names import NAME_LABEL
from runtelemetry.injection import pods
from runtelemetry.injection.workloads import WORKLOADS, workload_of
from testkit.manifests import container, job

EXAMPLES = REPOSITORY / "examples/workloads"
VERSIONS = {
    body["kind"] + body["apiVersion"].split("/")[0]: body["apiVersion"].split("/")[1]
    for body in (yaml.safe_load(path.read_text()) for path in EXAMPLES.iterdir())
}
JOB_NAME, INDEX = "batch.kubernetes.io/job-name", "batch.kubernetes.io/job-completion-index"
JOBSET, KUBEFLOW, LWS = "jobset.sigs.k8s.io/", "training.kubeflow.org/", "leaderworkerset.sigs.k8s.io/"


@pytest.fixture(scope="session")
def kinds_installed(admitting):
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crds = [
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{each.plural}.{each.group}"},
            "spec": {
                "group": each.group,
                "scope": "Namespaced",
                "names": {"kind": each.kind, "plural": each.plural},
                "versions": [
                    {
                        "name": VERSIONS[each.kind + each.group],
                        "served": True,
                        "storage": True,
                        "schema": anything,
                    }
                ],
            },
        }
        for each in WORKLOADS
        if each.group != "batch"
    ]
    admitting.apply(*crds)
    admitting.kubectl("wait", "--for=condition=Established", "crds", "--all")


@pytest.fixture
def create(tenant, kinds_installed):
    """Creates an example, and returns it as stored."""
    tenant.apply((EXAMPLES / "runtelemetry.yaml").read_text())
    return lambda name: tenant.create(yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text()))[0]


def templates_of(body):
    return [template.body for template in workload_of(body).templates(body)]


def make_pod(template, labels, annotations=None, owner=None, name=None, **env):
    body = {"apiVersion": "v1", "kind": "Pod"} | deepcopy(template)
    body["metadata"] = {
        **({"name": name} if name else {"generateName": "pod-"}),
        "labels": pods.labels_of(template) | labels,
        "annotations": pods.annotations_of(template) | (annotations or {}),
    }
    if owner:
        reference = {"apiVersion": "batch/v1", "kind": "Job", "name": owner["metadata"]["name"]}
        body["metadata"]["ownerReferences"] = [reference | {"uid": owner["metadata"]["uid"]}]
        body["metadata"]["labels"][JOB_NAME] = owner["metadata"]["name"]
    body["spec"]["containers"][0]["env"] = [{"name": key, "value": value} for key, value in env.items()]
    return body


def identities(tenant, *bodies):
    """Run name, rank and attempt of each pod, or None where it was left alone."""
    created = tenant.kubectl(
        "create",
        "--filename=-",
        "--output=jsonpath={}{'\\n'}",
        stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": bodies}),
    )
    found = [pods.settings_of(json.loads(line)) for line in created.stdout.splitlines()]
    return [each and (each.identity.run_name, each.identity.rank, each.identity.attempt) for each in found]


def test_indexed_job(tenant, create):
    owner = create("indexed-job")
    (template,) = templates_of(owner)
    retried = {"batch.kubernetes.io/job-index-failure-count": "1"}
    bodies = make_pod(template, {INDEX: "0"}, owner=owner), make_pod(template, {INDEX: "3"}, retried, owner)
    assert identities(tenant, *bodies) == [("indexed", 0, 0), ("indexed", 3, 1)]


def test_cronjob_and_plain_jobs(tenant, create):
    spec = create("cronjob")["spec"]["jobTemplate"]["spec"]
    single, _ = tenant.create(job("nightly-29", labels={}, **spec))
    parallel, _ = tenant.create(job("queue", labels={}, parallelism=2, **spec))
    tenant.kubectl(
        "patch", "job", "nightly-29", "--subresource=status", "--type=merge", '-p={"status":{"failed":2}}'
    )
    bodies = [
        make_pod(spec["template"], {}, owner=single),
        make_pod(spec["template"], {}, owner=parallel, name="queue-x"),
    ]
    assert identities(tenant, *bodies) == [("nightly-29", 0, 2), ("queue", "queue-x", 0)]


def jobset_pod(tenant, template, name, group, job_index, global_index, index, job_labels=None):
    labels = {
        JOBSET + "jobset-name": name,
        JOBSET + "replicatedjob-name": group,
        JOBSET + "job-index": str(job_index),
        JOBSET + "job-global-index": str(global_index),
        JOBSET + "restart-attempt": "1",
    }
    spec = {"template": template, "completionMode": "Indexed", "completions": 4, "parallelism": 4}
    owner, _ = tenant.create(job(f"{name}-{group}-{job_index}", labels | (job_labels or {}), **spec))
    return make_pod(template, labels | {INDEX: str(index)}, owner=owner)


def test_jobset(tenant, create):
    (template,) = templates_of(create("jobset"))
    places = [("slice", 0, 0, 2), ("slice", 1, 1, 2), ("eval", 0, 2, 2)]
    bodies = [jobset_pod(tenant, template, "slices", *place) for place in places]
    assert identities(tenant, *bodies) == [("slices", 2, 1), ("slices", 6, 1), ("slices", "eval-2", 1)]


def test_trainjob(tenant, create):
    spec = create("trainjob")["spec"]
    (patch,) = spec["runtimePatches"]
    assert patch["trainingRuntimeSpec"]["template"]["metadata"]["labels"] == spec["labels"]
    jobset = yaml.safe_load((EXAMPLES / "jobset.yaml").read_text())
    (template,) = templates_of(
        tenant.create(jobset | {"metadata": {"name": "finetune", "labels": spec["labels"]}})[0]
    )
    trainer = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
    bodies = [
        jobset_pod(tenant, template, "finetune", "dataset-initializer", 0, 0, 0),
        jobset_pod(tenant, template, "finetune", "node", 0, 1, 3, trainer),
    ]
    assert identities(tenant, *bodies) == [None, ("finetune", 3, 1)]


def test_pytorchjob(tenant, create):
    master, worker = templates_of(create("pytorchjob"))
    labels = {KUBEFLOW + "job-name": "ddp", KUBEFLOW + "replica-index": "0"}
    as_worker = labels | {KUBEFLOW + "replica-type": "worker"}
    bodies = [
        make_pod(
            master, labels | {KUBEFLOW + "replica-type": "master", KUBEFLOW + "job-role": "master"}, RANK="0"
        ),
        make_pod(worker, as_worker, RANK="1"),
        make_pod(worker, as_worker | {KUBEFLOW + "job-name": "elastic"}, PET_RDZV_ENDPOINT="host:1"),
    ]
    assert identities(tenant, *bodies) == [("ddp", 0, 0), ("ddp", 1, 0), ("elastic", 0, 0)]


def test_mpijob(tenant, create):
    launcher, worker = templates_of(create("mpijob"))
    labels = {KUBEFLOW + "job-name": "allreduce"}
    bodies = [
        make_pod(launcher, labels | {KUBEFLOW + "job-role": "launcher", JOB_NAME: "allreduce-launcher"}),
        make_pod(worker, labels | {KUBEFLOW + "job-role": "worker", KUBEFLOW + "replica-index": "0"}),
    ]
    assert identities(tenant, *bodies) == [("allreduce", "launcher", 0), ("allreduce", 0, 0)]


def test_rayjob(tenant, create):
    head, worker = templates_of(create("rayjob"))
    labels = {"ray.io/cluster": "tune-x7k2p", "ray.io/node-type": "worker", "ray.io/group": "gpu"}
    submitter = {
        "metadata": {"labels": {NAME_LABEL: "research"}},
        "spec": {"containers": [container("ray-job-submitter")]},
    }
    bodies = [
        make_pod(head, labels | {"ray.io/node-type": "head"}),
        make_pod(
            worker, labels | {"ray.io/worker-group-replica-index": "1", "ray.io/replica-host-index": "0"}
        ),
        make_pod(worker, labels, name="tune-gpu-worker-abcde"),
        make_pod(submitter, {JOB_NAME: "tune"}),
    ]
    assert identities(tenant, *bodies) == [
        ("tune", 0, 0),
        ("tune", "gpu-1-0", 0),
        ("tune", "tune-gpu-worker-abcde", 0),
        None,
    ]


def test_a_rayjob_on_an_existing_cluster_warns(tenant, kinds_installed):
    body = yaml.safe_load((EXAMPLES / "rayjob.yaml").read_text()) | {"spec": {"clusterSelector": {"a": "b"}}}
    assert "describes no pods" in tenant.create(body)[1]


def test_leaderworkerset_before_its_own_webhook_has_added_indexes(tenant, create):
    (template,) = templates_of(create("leaderworkerset"))
    pod_names = ("rollouts-0", "rollouts-0-3", "rollouts-1", "rollouts-1-2")
    bodies = [
        make_pod(template, {LWS + "name": "rollouts"}, {LWS + "size": "4"}, name=name) for name in pod_names
    ]
    assert identities(tenant, *bodies) == [("rollouts", rank, 0) for rank in (0, 3, 4, 6)]


def test_volcano_job(tenant, create):
    (template,) = templates_of(create("volcano-job"))
    labels = {"volcano.sh/job-name": "gang", "volcano.sh/task-spec": "worker", "volcano.sh/task-index": "2"}
    assert identities(tenant, make_pod(template, labels, {"volcano.sh/job-retry-count": "1"})) == [
        ("gang", "worker-2", 1)
    ]


def test_argo_workflow(tenant, create):
    template = {
        "metadata": create("argo-workflow")["spec"]["podMetadata"],
        "spec": {"containers": [container("wait"), container("main")]},
    }
    labels = {"workflows.argoproj.io/workflow": "pipeline"}
    nodes = ("pipeline(1)", "pipeline[0].train(0:small)(2)", "pipeline[0].train(1:large)")
    bodies = [make_pod(template, labels, {"workflows.argoproj.io/node-name": node}) for node in nodes]
    assert identities(tenant, *bodies) == [
        ("pipeline", 0, 1),
        ("pipeline", "0.train.0.small", 2),
        ("pipeline", "0.train.1.large", 0),
    ]
    assert pods.settings_of(tenant.create(bodies[0])[0]).container == "main"
