import json

import pytest
import yaml
from typer.testing import CliRunner

from dev import REPOSITORY
from runtelemetry.cli.app import app
from runtelemetry.injection import pods
from testkit.manifests import STORAGE, job, policy, resource


def explain(*objects, arguments=("-o", "json")):
    return CliRunner().invoke(app, ["explain", "-f", "-", *arguments], input=yaml.safe_dump_all(objects))


def test_json_has_the_pod_and_where_each_setting_came_from():
    rule = {"include": "rank{local_rank}.{batch}.pickle", "remoteName": "{run_name}/{batch:05d}"}
    result = explain(
        resource(storage=STORAGE, artifacts=[rule]), policy(limits={"minFlushInterval": "1m"}), job()
    )
    (entry,) = json.loads(result.stdout)
    assert (result.exit_code, entry["allowed"]) == (0, True)
    assert entry["settings"]["flushInterval"] == {"value": "1m", "from": "limit of policy platform"}
    assert (entry["warnings"], entry["notes"]) == (
        [],
        ["flushInterval is 10s; policy platform limits it to 1m"],
    )
    assert entry["remoteNames"][rule["include"]] == "s3://bucket/prefix/run/BATCH/FILE.pickle"
    assert entry["pod"]["spec"]["initContainers"][-1]["name"] == "runtelemetry-agent"


def test_a_refusal_exits_1_with_or_without_a_workload():
    objects = resource(storage=STORAGE), policy(allow={"storageUrls": ["s3://other"]})
    assert explain(*objects).exit_code == 1
    result = explain(*objects, job())
    assert (result.exit_code, json.loads(result.stdout)[0]["allowed"]) == (1, False)


def test_a_folder_is_explained_as_text():
    result = CliRunner().invoke(app, ["explain", "-f", str(REPOSITORY / "examples/policy")])
    assert "Job/resnet in vision: injected" in result.stdout
    assert "s3://company-telemetry/vision/resnet/RUN_ID/rank-0" in result.stdout


def test_a_malformed_workload_is_named():
    broken = job()
    broken["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "N", "value": 1}]
    result = explain(broken)
    assert result.exit_code == 1
    assert "Kubernetes would refuse Job/run" in result.stderr
    assert "env[0].value" in result.stderr


def test_empty_input_fails_rather_than_passing_for_no_policy():
    result = explain()
    assert (result.exit_code, "holds no manifest" in result.stderr) == (1, True)


def example(name):
    return yaml.safe_load((REPOSITORY / f"examples/{name}.yaml").read_text())


def first_pods(*objects):
    """The rank, the console and the warnings of each, under an enforced limit on the console."""
    rules = policy(limits={"console": {"linesPerSecond": 5}})
    entries = json.loads(explain(example("workloads/runtelemetry"), rules, *objects).stdout)
    return [
        (
            pods.settings_of(each["pod"]).identity.rank,
            pods.admission_of(each["pod"]).console,
            each["warnings"],
        )
        for each in entries
    ]


def test_what_a_controller_fills_in_is_foreseen():
    mpi, elastic, volcano = (example(f"workloads/{name}") for name in ("mpijob", "pytorchjob", "volcano-job"))
    del mpi["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]["command"]
    del elastic["spec"]["pytorchReplicaSpecs"]["Master"]
    volcano["spec"]["plugins"] = {"pytorch": ["--master=worker", "--worker=none"]}
    ranks = [0, "gpu-0", "driver", "launcher", 0, 0, 0]
    assert first_pods(example("workloads/rayjob"), mpi, elastic, volcano) == [(n, "Relay", []) for n in ranks]


def test_the_maxtext_recipe_covers_the_head_under_pathways():
    jobset = example("recipes/maxtext/jobset")
    head = {"name": "pathways-head", "template": {"spec": job()["spec"] | {"completions": 1}}}
    jobset["spec"]["replicatedJobs"].insert(0, head)
    entries = json.loads(explain(example("recipes/maxtext/runtelemetry"), jobset).stdout)
    assert [pods.settings_of(each["pod"]).identity.rank for each in entries] == [0, "slice-job-0"]


def test_nothing_is_passed_over_in_silence():
    sweep = job("lr") | {"apiVersion": "example.test/v1", "kind": "Sweep"}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": job("web")["metadata"]}
    objects = resource(storage=STORAGE), sweep, service, example("workloads/trainjob")
    result = explain(*objects, arguments=())
    assert "Sweep/lr: warning: runtelemetry.dev/name has no effect" in result.stderr
    assert "no pods that they start: Service/web\n" in result.stderr
    assert "Sweep/lr in default: not injected" in result.stdout
    assert "unknown: its controller builds its pods" in result.stdout
    assert (
        "Sweep/lr in default: injected"
        in explain(*objects, arguments=["--owner-kind=Sweep.example.test"]).stdout
    )


@pytest.mark.parametrize(
    ("mode", "code", "words"), [("Enforce", 1, "CANNOT START"), ("Audit", 0, "in Enforce mode: policy")]
)
def test_a_job_that_would_wait_for_room_under_a_policy_is_told(mode, code, words):
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "q"},
        "spec": {"hard": {"cpu": 1}},
    }
    body = job(labels={})
    body["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {"cpu": 1, "memory": "1Gi"}}
    result = explain(
        policy(mode=mode, defaults={"storage": STORAGE}, require=["storage"]), quota, body, arguments=()
    )
    assert (result.exit_code, words in result.stdout, "wait for room" in result.stdout) == (code, True, True)


@pytest.mark.parametrize(
    "slip",
    [
        {"kind": "ClusterTelemetrypolicy"},
        {"kind": "Policy"},
        {"apiVersion": "runtelemetry.dev/v1"},
        {"apiVersion": "v1"},
    ],
)
def test_a_mistyped_policy_does_not_pass(slip):
    result = explain(policy() | slip, job())
    assert (result.exit_code, "Kubernetes would refuse" in result.stderr) == (1, True)


def test_a_subfolder_and_a_false_wildcard_are_pointed_out(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/job.yaml").write_text(yaml.safe_dump(job()))
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy(allow={"storageUrls": ["s3://team/*"]})))
    errors = CliRunner().invoke(app, ["explain", "-f", str(tmp_path)]).stderr
    assert f"the folder {tmp_path}/jobs" in errors and "* is no wildcard" in errors
