import pytest

from runtelemetry.injection import pods
from testkit.manifests import STORAGE, pod
from tests.unit.injection.support import admitted, reasons

VERTEX = {"project": "my-project"}
WITH_KEYS = STORAGE | {"credentialsSecret": "keys"}
GOOGLE_FILE = "GOOGLE_APPLICATION_CREDENTIALS"


def entries(outcome, name):
    return [each for each in pods.agent_of(outcome.pod)["env"] if each["name"] == name]


def federated_pod(**spec):
    def token(name, **fields):
        return {
            "name": name,
            "projected": {"sources": [{"serviceAccountToken": {"path": "token", **fields}}]},
        }

    volumes = [{"name": "config", "configMap": {"name": "c"}}, token("google", audience="pool"), token("api")]
    paths = {"config": "/etc/identity", "google": "/var/run/service-account", "api": "/var/run/api"}
    trainer = {
        "env": [
            {"name": GOOGLE_FILE, "value": "/etc/identity/c.json"},
            {"name": "AWS_REGION", "value": "eu"},
        ],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in paths.items()],
    }
    return pod(trainer=trainer, volumes=volumes, **spec)


@pytest.mark.parametrize("steering", ["AWS_ENDPOINT_URL", "HTTPS_PROXY", "PYTHONPATH"])
def test_a_variable_that_is_only_referred_to_cannot_steer_the_agent(steering):
    env = [{"name": steering, "value": "theirs"}, {"name": "AWS_ROLE_ARN", "value": f"$({steering})$$(KEPT)"}]
    mount = {"name": "data", "mountPath": "/out", "subPathExpr": f"$({steering})"}
    body = pod(trainer={"env": env, "volumeMounts": [mount]}, volumes=[{"name": "data", "emptyDir": {}}])
    outcome = admitted(body, paths=["/out"])
    assert not entries(outcome, steering)
    assert entries(outcome, f"RUNTELEMETRY_TRAINER_{steering}")[0]["value"] == "theirs"
    assert entries(outcome, "AWS_ROLE_ARN")[0]["value"] == f"$(RUNTELEMETRY_TRAINER_{steering})$$(KEPT)"


def test_a_federated_identity_keeps_its_token_at_the_same_path_and_the_api_token_stays_out():
    mounts = pods.agent_of(admitted(federated_pod(), vertex=VERTEX).pod)["volumeMounts"]
    assert {"name": "google", "mountPath": "/var/run/service-account", "readOnly": True} in mounts
    assert not pods.named(mounts, "api")


def test_keys_for_s3_leave_the_trainers_google_identity_unless_they_bring_another():
    outcome = admitted(federated_pod(), storage=WITH_KEYS, vertex=VERTEX)
    borrowed, from_secret = entries(outcome, GOOGLE_FILE)
    assert borrowed["value"].endswith("/c.json")
    assert from_secret["valueFrom"]["secretKeyRef"] == {"name": "keys", "key": GOOGLE_FILE, "optional": True}
    assert not entries(outcome, "AWS_REGION")


def test_keys_for_gcs_leave_the_trainers_aws_identity():
    outcome = admitted(federated_pod(), storage=WITH_KEYS | {"url": "gs://bucket"}, vertex=VERTEX)
    assert entries(outcome, "AWS_REGION")[0]["value"] == "eu"


@pytest.mark.parametrize(
    ("body", "spec", "expected"),
    [
        (pod(hostNetwork=True), {"vertex": VERTEX}, True),
        (pod(hostNetwork=True), {"storage": {"url": "gs://bucket"}}, True),
        (pod(hostNetwork=True), {}, False),
        (pod(), {"vertex": VERTEX}, False),
        (federated_pod(hostNetwork=True), {"vertex": VERTEX}, False),
    ],
)
def test_a_pod_on_the_nodes_network_is_told_whose_identity_it_has(body, spec, expected):
    assert ("NodeIdentityUsed" in reasons(admitted(body, **spec))) == expected
