"""Which run a pod belongs to, which of its containers train, and what is remembered of them."""

from dataclasses import replace

import msgspec
import pytest

from runtelemetry.contract import names
from runtelemetry.injection import pods
from runtelemetry.injection.owners import Owner
from testkit.manifests import STORAGE, container, pod, policy, resource
from tests.unit.injection.support import SURROUNDINGS, admitted, reasons

TPU = {"resources": {"limits": {"google.com/tpu": "4"}}}
JOB = Owner("batch/v1", "Job", "llama", "7f3a0000", 1_798_903_431)
OF_JOB = {names.NAME_LABEL: "rt", "batch.kubernetes.io/job-name": "llama"}


@pytest.mark.parametrize(("later", "run_id"), [(0, "20270102-152351-7f3a"), (1, "")])
def test_a_workload_from_before_run_ids_goes_on_without_one(later, run_id):
    installation = replace(SURROUNDINGS.installation, run_ids_since=JOB.created_at + later)
    surroundings = replace(SURROUNDINGS, installation=installation)
    assert (
        admitted(pod(labels=OF_JOB), owners=[JOB], surroundings=surroundings).settings.identity.run_id
        == run_id
    )


def test_no_secret_is_remembered_of_a_workload():
    script = "train --password hunter2222 --db postgres://me:pa55word@db --also from-the-env"
    env = [{"name": "HF_TOKEN", "value": "from-the-env"}, {"name": "PLAIN", "value": "ordinary"}]
    trainer = {"command": ["sh", "-c", script], "args": ["--api-key", "abcdef123456"], "env": env}
    found = admitted(pod(labels=OF_JOB, trainer=trainer), owners=[JOB], console={}).settings.workload
    text = msgspec.json.encode(found).decode()
    assert (found.name, found.command[:2]) == ("llama", ("sh", "-c"))
    assert [each for each in ("hunter", "pa55", "from-the-env", "abcdef", "ordinary") if each in text] == []


@pytest.mark.parametrize(("name", "folder"), [("a", "/out/a"), ("../etc", "/out/__/etc")])
def test_each_run_watches_its_own_folder_of_a_shared_volume(name, folder):
    body = pod(
        annotations={names.RUN_NAME_ANNOTATION: name},
        trainer={"volumeMounts": [{"name": "out", "mountPath": "/out"}]},
        volumes=[{"name": "out", "persistentVolumeClaim": {"claimName": "out"}}],
    )
    outcome = admitted(body, paths=["/out/{run_name}"])
    assert outcome.settings.paths == outcome.settings.shared_paths == (folder,)
    assert pods.literal_variables(outcome.pod["spec"]["containers"][0])["RUNTELEMETRY_DIR"] == folder


def test_every_container_with_an_accelerator_trains_and_no_other():
    switch = {"env": [{"name": "UPLOAD_DATA_TO_TENSORBOARD", "value": "True"}]}
    helper = container("stacktrace-explorer")
    both = [container(name, **TPU, **switch) for name in ("jax-tpu-1", "jax-tpu-2")]
    outcome = admitted(pod(containers=[helper, *both]), console={}, vertex={"project": "my-project"})
    assert (outcome.settings.container, outcome.settings.other_trainers) == ("jax-tpu-1", ("jax-tpu-2",))
    untouched, *trainers = outcome.pod["spec"]["containers"]
    assert untouched == helper
    for each in trainers:
        assert each["command"][0].startswith(names.RELAY_DIR)
        assert pods.literal_variables(each) == names.trainer_variables("/telemetry")
        assert "/telemetry" in [mount["mountPath"] for mount in each["volumeMounts"]]


def test_the_prefetch_sidecar_of_gke_is_exempt_from_a_console_limit():
    sidecar = container("gke-gcsfuse-metadata-prefetch", command=None, restartPolicy="Always")
    body = pod(labels={}, trainer=TPU, initContainers=[sidecar])
    outcome = admitted(body, policy(limits={"console": {"linesPerSecond": 5}}))
    assert (outcome.refusals, outcome.pod["spec"]["initContainers"][0]) == ((), sidecar)


def test_a_required_destination_cannot_be_starved():
    starved = resource(storage=STORAGE, agent={"resources": {"limits": {"memory": "8Mi", "cpu": "1m"}}})
    outcome = admitted(pod(), starved, policy(require=["storage"]))
    assert pods.agent_of(outcome.pod)["resources"]["limits"] == {"cpu": "50m", "memory": "192Mi"}
    assert reasons(outcome) == ["Clamped", "Clamped"]


def test_a_pod_that_warn_lets_through_with_no_agent_is_marked_for_status():
    outcome = admitted(pod(labels={}, trainer=TPU), policy(mode="Warn", require=["storage"]))
    assert (outcome.settings, outcome.refusals) == (None, ())
    assert [each.reason for each in pods.admission_of(outcome.pod).notices] == ["WaivedRequired"]
