import json

import yaml
from typer.testing import CliRunner

from dev import REPOSITORY
from runtelemetry.cli.app import app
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
    assert entry["warnings"] == ["flushInterval is 10s; policy platform limits it to 1m"]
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
