"""Each kind is labelled only at its top. No controller runs here, so the tests play each one's part."""

import json

import pytest
import yaml

from dev import REPOSITORY
from runtelemetry.contract.names import NAME_LABEL, RUN_NAME_ANNOTATION
from runtelemetry.contract.workload import RUN_ID
from runtelemetry.injection import pods
from testkit import wait_for
from testkit.manifests import STORAGE, container, job, owned_by, pod, resource

EXAMPLES = REPOSITORY / "examples/workloads"
JOB_NAME, INDEX = "batch.kubernetes.io/job-name", "batch.kubernetes.io/job-completion-index"
JOBSET, KUBEFLOW, LWS = "jobset.sigs.k8s.io/", "training.kubeflow.org/", "leaderworkerset.sigs.k8s.io/"
SWEEP = {"apiVersion": "example.test/v1", "kind": "Sweep"}
LABELLED = {NAME_LABEL: "research"}


def example(name):
    return yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())


@pytest.fixture
def create(tenant, kinds_installed):
    """Creates an example or a manifest, perhaps as an owner's child. We must change none and warn of none."""
    tenant.apply(example("runtelemetry"))

    def create(what, owner=None, **metadata):
        body = example(what) if isinstance(what, str) else what
        body = body | {"metadata": body.get("metadata", {}) | metadata}
        stored, warnings = tenant.create(owned_by(owner, body) if owner else body)
        assert (warnings, NAME_LABEL in json.dumps(stored.get("spec"))) == ("", False)
        return stored

    return create


def pod_of(owner, labels=None, annotations=None, name=None, containers=None, **env):
    variables = [{"name": key, "value": value} for key, value in env.items()]
    labels = (labels or {}) | (
        {JOB_NAME: owner["metadata"]["name"]} if owner["apiVersion"] == "batch/v1" else {}
    )
    body = pod(name, labels, annotations=annotations, containers=containers or [container(env=variables)])
    body["metadata"] |= {} if name else {"generateName": "pod-"}
    return owned_by(owner, body)


def settings(tenant, *bodies):
    items = json.dumps({"apiVersion": "v1", "kind": "List", "items": bodies})
    created = tenant.kubectl("create", "--filename=-", "--output=jsonpath={}{'\\n'}", stdin=items)
    return [pods.settings_of(json.loads(line)) for line in created.stdout.splitlines()]


def identities(tenant, *bodies):
    """Run name, rank and attempt of each pod, or None where it was left alone. One run has one id."""
    found = [each and each.identity for each in settings(tenant, *bodies)]
    runs = {(each.run_name, each.run_id) for each in found if each}
    assert len(runs) == len(dict(runs))
    assert all(RUN_ID.fullmatch(run_id) for _, run_id in runs)
    return [each and (each.run_name, each.rank, each.attempt) for each in found]


def test_indexed_job(tenant, create):
    owner = create("indexed-job")
    retried = {"batch.kubernetes.io/job-index-failure-count": "1"}
    bodies = pod_of(owner, {INDEX: "0"}), pod_of(owner, {INDEX: "3"}, retried)
    assert identities(tenant, *bodies) == [("indexed", 0, 0), ("indexed", 3, 1)]


def test_each_job_of_a_cronjob_is_a_run(tenant, create):
    schedule = create("cronjob")
    single, parallel = (
        create(job("nightly-29", {}), schedule),
        create(job("queue", {}, parallelism=2), schedule),
    )
    failed = '-p={"status":{"failed":2}}'
    tenant.kubectl("patch", "job", "nightly-29", "--subresource=status", "--type=merge", failed)
    bodies = pod_of(single), pod_of(parallel, name="queue-x")
    assert identities(tenant, *bodies) == [("nightly-29", 0, 2), ("queue", "queue-x", 0)]


def jobset_pod(create, jobset, group, job_index, global_index, index, job_labels=None):
    name = jobset["metadata"]["name"]
    labels = {
        JOBSET + "jobset-name": name,
        JOBSET + "replicatedjob-name": group,
        JOBSET + "job-index": str(job_index),
        JOBSET + "job-global-index": str(global_index),
        JOBSET + "restart-attempt": "1",
    }
    sizes = {"completionMode": "Indexed", "completions": 4, "parallelism": 4}
    owner = create(job(f"{name}-{group}-{job_index}", labels | (job_labels or {}), **sizes), jobset)
    return pod_of(owner, labels | {INDEX: str(index)})


def test_jobset(tenant, create):
    jobset = create("jobset")
    places = [("slice", 0, 0, 2), ("slice", 1, 1, 2), ("eval", 0, 2, 2)]
    bodies = [jobset_pod(create, jobset, *place) for place in places]
    assert identities(tenant, *bodies) == [("slices", 2, 1), ("slices", 6, 1), ("slices", "eval-2", 1)]


@pytest.mark.parametrize(
    ("trainer", "other"), [("node", "eval"), ("launcher", "node")], ids=["torch", "deepspeed"]
)
def test_trainjob(tenant, create, trainer, other):
    jobset = create("jobset", create("trainjob"), name="finetune", labels={})
    step = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
    bodies = [
        jobset_pod(create, jobset, "dataset-initializer", 0, 0, 0),
        jobset_pod(create, jobset, trainer, 0, 2, 0, step),
        jobset_pod(create, jobset, other, 0, 1, 0),
    ]
    assert identities(tenant, *bodies) == [None, ("finetune", 0, 1), ("finetune", f"{other}-0", 1)]


def replica(owner, role, index=0, labels=None, **env):
    marks = {"job-name": owner["metadata"]["name"], "replica-type": role, "replica-index": str(index)}
    return pod_of(owner, {KUBEFLOW + key: value for key, value in (marks | (labels or {})).items()}, **env)


def test_kubeflow_jobs_have_a_rank_0_with_or_without_a_master(tenant, create):
    ddp, nemo, jax, tf = (
        create("pytorchjob"),
        create("pytorchjob", name="nemo"),
        create("jaxjob"),
        create("tfjob"),
    )
    with_chief = json.dumps(
        {"cluster": {"chief": ["m-chief-0.x:1"], "worker": ["m-worker-0.x:1"]}, "task": {}}
    )
    found = settings(
        tenant,
        replica(ddp, "master", labels={"job-role": "master"}, RANK="0", WORLD_SIZE="4"),
        replica(ddp, "worker", RANK="1", WORLD_SIZE="4"),
        replica(nemo, "worker", PET_NNODES="1:4"),
        replica(jax, "worker", labels={"job-role": "master"}, NUM_PROCESSES="2"),
        replica(tf, "worker", TF_CONFIG=with_chief),
    )
    assert [(each.identity.kind, each.identity.rank, each.identity.world_size) for each in found] == [
        ("PyTorchJob", 0, 4),
        ("PyTorchJob", 1, 4),
        ("PyTorchJob", 0, 4),
        ("JAXJob", 0, 2),
        ("TFJob", 1, 2),
    ]


def test_both_versions_of_mpijob(tenant, create):
    new, old = create("mpijob"), create(example("mpijob") | {"apiVersion": "kubeflow.org/v1"}, name="old")
    launcher = create(job("allreduce-launcher", {}), new)
    bodies = [
        pod_of(launcher, {KUBEFLOW + "job-name": "allreduce", KUBEFLOW + "job-role": "launcher"}),
        replica(new, "worker", labels={"job-role": "worker"}),
        replica(old, "launcher", labels={"job-role": "master"}),
        replica(old, "worker"),
    ]
    ranks = [("allreduce", "launcher", 0), ("allreduce", 0, 0), ("old", "launcher", 0), ("old", 0, 0)]
    assert identities(tenant, *bodies) == ranks


def test_a_rayjob_keeps_its_name_across_clusters_and_its_submitter_is_the_driver(tenant, create):
    top = create("rayjob", name=None, generateName="tune-")
    name = top["metadata"]["name"]
    first, second = (create("raycluster", top, name=f"{name}-{end}", labels={}) for end in ("x7k2p", "b4n9q"))
    labels = {"ray.io/cluster": "any", "ray.io/node-type": "worker", "ray.io/group": "gpu"}
    submitter = pod_of(create(job(name, {}), top), containers=[container("ray-job-submitter")])
    bodies = [
        pod_of(first, labels | {"ray.io/node-type": "head"}),
        pod_of(second, labels | {"ray.io/worker-group-replica-index": "1", "ray.io/replica-host-index": "0"}),
        pod_of(second, labels, name="worker-abcde"),
        submitter,
    ]
    assert identities(tenant, *bodies) == [
        (name, rank, 0) for rank in (0, "gpu-1-0", "worker-abcde", "driver")
    ]
    stored = tenant.create(submitter)[0]
    assert (pods.admission_of(stored).console, bool(pods.settings_of(stored).storage)) == ("Relay", True)


def test_a_rayjob_on_an_existing_cluster_warns(tenant, create):
    body = example("rayjob") | {"spec": {"clusterSelector": {"a": "b"}}}
    assert "put it on the RayCluster too" in tenant.create(body)[1]


def test_leaderworkerset_before_its_own_webhook_has_added_indexes(tenant, create):
    leaders = create("statefulset", create("leaderworkerset"), name="rollouts", labels={})
    marks = {LWS + "name": "rollouts"}, {LWS + "size": "4"}
    leader = tenant.create(pod_of(leaders, *marks, name="rollouts-1"))[0]
    workers = create("statefulset", leader, name="rollouts-1", labels={})
    bodies = pod_of(leaders, *marks, name="rollouts-0"), pod_of(workers, *marks, name="rollouts-1-2")
    assert identities(tenant, *bodies) == [("rollouts", 0, 0), ("rollouts", 6, 0)]


def test_volcano_job(tenant, create):
    owner = create("volcano-job")
    labels = {"volcano.sh/job-name": "gang", "volcano.sh/task-spec": "worker", "volcano.sh/task-index": "2"}
    bodies = pod_of(owner, labels, {"volcano.sh/job-retry-count": "1"}), pod_of(owner, labels, RANK="3")
    assert identities(tenant, *bodies) == [("gang", "worker-2", 1), ("gang", 3, 0)]


def test_argo_workflow_is_left_as_it_was_submitted(tenant, create):
    owner = create("argo-workflow")
    assert owner["spec"] == example("argo-workflow")["spec"]
    labels, both = {"workflows.argoproj.io/workflow": "pipeline"}, [container("wait"), container("main")]
    nodes = ("pipeline(1)", "pipeline[0].train(0:small)(2)")
    bodies = [pod_of(owner, labels, {"workflows.argoproj.io/node-name": n}, containers=both) for n in nodes]
    assert identities(tenant, *bodies) == [("pipeline", 0, 1), ("pipeline", "0.train.0.small", 2)]
    assert settings(tenant, bodies[0])[0].container == "main"


def test_the_other_kinds(tenant, create):
    app = example("statefulset") | {"apiVersion": "apps/v1"}
    app["spec"] = {key: app["spec"][key] for key in ("selector", "template")}
    deployment = create(app | {"kind": "Deployment"}, name="actors")
    bodies = [
        pod_of(create("raycluster"), {"ray.io/cluster": "shared", "ray.io/node-type": "head"}),
        pod_of(create(job("wrapped", {}), create("appwrapper"))),
        pod_of(create("hyperpod"), name="fsdp-pods-1"),
        pod_of(create("statefulset"), {"apps.kubernetes.io/pod-index": "1"}, name="learners-1"),
        pod_of(
            create(app | {"kind": "ReplicaSet"}, deployment, name="actors-5d", labels={}), name="actors-5d-x"
        ),
    ]
    runs = [("shared", 0), ("wrapped", 0), ("fsdp", 1), ("learners", 1), ("actors", "actors-5d-x")]
    assert identities(tenant, *bodies) == [(*run, 0) for run in runs]


def test_a_kind_that_the_chart_names_passes_its_label_on_and_any_other_warns(tenant, create):
    sweep = create(SWEEP, name="lr", labels=LABELLED)
    study, warnings = tenant.create(SWEEP | {"kind": "Study", "metadata": {"name": "s", "labels": LABELLED}})
    assert "has no effect on this Study" in warnings
    bodies = [pod_of(create(job("trial", {}), sweep)), pod_of(sweep, name="lr-2"), pod_of(study)]
    bodies.append(pod_of(study, LABELLED, name="s-1"))
    *covered, unreached, labelled = [each and each.identity for each in settings(tenant, *bodies)]
    assert [(each.run_name, each.rank) for each in (*covered, labelled)] == [
        ("trial", 0),
        ("lr", 2),
        ("s", 1),
    ]
    assert (unreached, labelled.run_id) == (None, study["metadata"]["uid"][:8])


def test_a_workload_that_its_controller_would_refuse_gets_no_word_from_us(create):
    assert create(
        example("pytorchjob") | {"spec": {"pytorchReplicaSpecs": {"Master": {"template": {"a": 1}}}}}
    )


def test_a_resubmission_gets_a_new_id_unless_its_name_was_chosen(tenant, create):
    def submit(**metadata):
        owner = create("indexed-job", **metadata)
        (found,) = settings(tenant, pod_of(owner, {INDEX: "0"}))
        tenant.kubectl("delete", "job", "indexed")
        assert (found.workload.kind, found.workload.uid) == ("Job", owner["metadata"]["uid"])
        return found.identity

    assert submit().run_id != submit().run_id
    tenant.apply(resource("selecting", storage=STORAGE, selector={}))
    chosen = submit(labels={}, annotations={RUN_NAME_ANNOTATION: "llama"})
    assert (chosen.run_name, chosen.run_id) == ("llama", "")


def test_a_label_that_the_workload_hook_never_saw_reaches_the_pods(tenant, create):
    """The hook skips a Job with a controller, just as it misses one that is created while it is down."""
    queued = create(job("queued", LABELLED, suspend=True), create(SWEEP, name="parent"))
    late = create(job("late", {}))
    assert identities(tenant, pod_of(queued), pod_of(late)) == [("queued", 0, 0), None]
    assert "holds for new ones" in tenant.kubectl("label", "job", "late", f"{NAME_LABEL}=research").stderr
    assert tenant.kubectl("label", "job", "late", "team=a").stderr == ""
    assert wait_for(lambda: settings(tenant, pod_of(late))[0]).resource == "research"


def test_an_owner_that_is_gone_or_misnamed_does_not_keep_a_pod_from_its_agent(tenant, create):
    owners = (job(name) | {"metadata": {"name": name, "uid": "0123456789"}} for name in ("gone", ".", "a/b"))
    found = settings(tenant, *(owned_by(each, pod(f"p{n}", LABELLED)) for n, each in enumerate(owners)))
    assert [each.resource for each in found] == ["research"] * 3
