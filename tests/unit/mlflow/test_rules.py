import json
import posixpath
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from runtelemetry.cli.app import app
from runtelemetry.cli.local.settings import _destinations
from runtelemetry.contract.settings import Identity, Mlflow, Settings, Storage
from runtelemetry.mlflow.keys import metric_key
from runtelemetry.mlflow.status import PodStatus, of_run
from testkit.manifests import job, policy, resource

OURS, OTHER = "http://mlflow.test:5000", "http://elsewhere.test"
NAMES = st.lists(
    st.sampled_from(["a", "/", ".", " -- ", " ", "-", "@", "_", "rank 1", "é" * 130]), max_size=4
).map("".join)


@given(st.sets(st.tuples(st.sampled_from([0, 1, "a"]), NAMES, NAMES | st.text()), min_size=20))
def test_keys_are_valid_and_never_collide(curves):
    keys = {metric_key(Identity("ns", "run", rank), folder, tag) for rank, folder, tag in curves}
    assert len(keys) == len(curves)
    for key in keys:
        assert re.fullmatch(r"(?!\.\.|/|\.\Z)[/\w.\- ]{1,250}", key) and posixpath.normpath(key) == key


def test_a_name_that_looks_like_another_curves_key_does_not_get_it():
    lead, other = Identity("ns", "run"), Identity("ns", "run", 1)
    taken = [metric_key(lead, "eval", "loss"), metric_key(other, "", "loss"), metric_key(lead, "", "a@")]
    assert taken[:2] == ["eval -- loss", "rank 1 -- loss"]
    assert not {metric_key(lead, "rank 1", "loss"), *(metric_key(lead, "", key) for key in taken)} & {*taken}


@pytest.mark.parametrize(
    ("pods", "status"),
    [  # Each pod is its status, start, end, rank, attempt and workload.
        ([("FINISHED", 1, 5, "0"), ("RUNNING", 1, 0, "1")], "RUNNING"),
        ([("FAILED", 1, 5, "1"), ("KILLED", 1, 6, "0"), ("RUNNING", 7, 0, "2")], "FAILED"),
        ([("KILLED", 1, 9, "0"), ("RUNNING", 5, 0, "0")], "RUNNING"),  # The old pod's word came late.
        ([("RUNNING", 1, 0, "0"), ("FINISHED", 5, 9, "0")], "FINISHED"),  # The old pod's node died.
        ([("FAILED", 1, 5, "1"), ("RUNNING", 6, 0, "0", 1)], "RUNNING"),
        ([("FAILED", 1, 5, "1"), ("FINISHED", 6, 9, "0", 1)], "FAILED"),
        ([("KILLED", 1, 9, "0"), ("FINISHED", 2, 8, "launcher")], "FINISHED"),
        ([("FAILED", 1, 5), ("FINISHED", 2, 9)], "FAILED"),
        ([("FAILED", 1, 5), ("FINISHED", 6, 9)], "FINISHED"),
        ([("RUNNING", 1, 0), ("FINISHED", 6, 9, "", 1)], "FINISHED"),
        ([("FAILED", 1, 5, "7", 3, "old"), ("FINISHED", 6, 9, "0", 0, "new")], "FINISHED"),
        (
            [
                ("FAILED", 1, 5, "7", 3, "old"),
                ("FAILED", 6, 9, "", 0, "new"),
                ("RUNNING", 7, 0, "", 0, "new"),
            ],
            "FAILED",
        ),
    ],
)
def test_a_runs_status_follows_from_its_pods(pods, status):
    assert of_run(PodStatus(*pod) for pod in pods) == status


def explained(*objects):
    manifests = yaml.safe_dump_all([*objects, job()])
    (entry,) = json.loads(
        CliRunner().invoke(app, ["explain", "-f", "-", "-o", "json"], input=manifests).stdout
    )
    return entry


@pytest.mark.parametrize(
    ("rules", "admitted"),
    [
        ({}, {OURS, OTHER}),
        ({"allow": {"mlflowServers": [f"{OURS}/"]}}, {OURS}),
        ({"allow": {"mlflowServers": []}}, set()),
        ({"allow": {"storageUrls": ["s3://bucket"]}}, set()),
        ({"allow": {"googleProjects": []}}, set()),
        ({"allow": {"vertexRegions": ["us-east1"]}, "defaults": {"mlflow": {"trackingUri": OURS}}}, {OURS}),
    ],
)
def test_a_policy_with_any_allow_list_admits_no_unlisted_server(rules, admitted):
    entries = {
        url: explained(resource(mlflow={"trackingUri": url}), policy(**rules)) for url in (OURS, OTHER)
    }
    assert {url for url, entry in entries.items() if entry["allowed"]} == admitted


def test_a_policy_can_default_and_require_mlflow():
    assert not explained(resource(), policy(require=["mlflow"]))["allowed"]
    rules = policy(require=["mlflow"], defaults={"mlflow": {"trackingUri": OURS, "experiment": "all"}})
    assert explained(resource(), rules)["remoteNames"] == {"MLflow experiment": f"all at {OURS}"}


def test_the_agent_gets_the_secret_and_the_trainer_does_not():
    ours = resource(mlflow={"trackingUri": OURS, "credentialsSecret": "token"})
    spec = explained(ours)["pod"]["spec"]
    assert {"secretRef": {"name": "token", "optional": True}} in spec["initContainers"][-1]["envFrom"]
    assert "token" not in json.dumps(spec["containers"])


def test_local_state_is_kept_apart_by_server_and_stays_where_it_was_without_one():
    def places(mlflow):
        return _destinations(
            Settings(Identity("ns", "run"), (), storage=Storage("s3://b", "p"), mlflow=mlflow)
        )

    assert places(None) == (("s3://b", "p", ""), None, None)
    assert (
        len({places(None), places(Mlflow(OURS, "a")), places(Mlflow(OURS, "b")), places(Mlflow(OTHER, "a"))})
        == 4
    )
