"""Pods as the webhook admits them, and what a kubelet and an agent would then say of them."""

import time
import uuid
from datetime import UTC, datetime

import msgspec

from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.contract import names
from runtelemetry.contract.record import RECORD_VERSION, DeliveryRecord, SinkRecord
from runtelemetry.contract.settings import Identity
from runtelemetry.injection.amounts import Constraints
from runtelemetry.injection.decision import View, decide
from runtelemetry.injection.inject import Surroundings, admit
from runtelemetry.injection.sidecar import Installation
from testkit import manifests

STORAGE = {"storage": {"url": "s3://bucket/telemetry"}}


def resource(namespace="research", name="llama", spec=STORAGE):
    return manifests.resource(**spec) | {"metadata": {"name": name, "namespace": namespace}}


def policy(name, spec):
    return manifests.policy(name, **spec)


def job_pod(namespace="research", job="train", rank=0, label="llama", suffix="a", labels=None):
    """A pod of an indexed Job, before admission."""
    job_uid = str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{namespace}/{job}"))
    index = {"batch.kubernetes.io/job-completion-index": str(rank)}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"{job}-{rank}-{suffix}",
            "namespace": namespace,
            "labels": {"batch.kubernetes.io/job-name": job, "job-name": job, **index}
            | ({names.NAME_LABEL: label} if label else {})
            | (labels or {}),
            "annotations": index,
            "ownerReferences": [
                {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job_uid, "controller": True}
            ],
        },
        "spec": {
            "restartPolicy": "Never",
            "containers": [{"name": "trainer", "image": "trainer", "command": ["python", "train.py"]}],
        },
    }


def admitted(pod, *manifests, controller=None):
    view = View(
        [RunTelemetry.parse(each) for each in manifests if each["kind"] == "RunTelemetry"],
        [ClusterTelemetryPolicy.parse(each) for each in manifests if each["kind"] != "RunTelemetry"],
        {"kubernetes.io/metadata.name": pod["metadata"]["namespace"]},
    )
    surroundings = Surroundings(Installation("runtelemetry", controller=controller), Constraints())
    return admit(pod, decide(pod, view), surroundings).pod


def record(at=None, sinks=None, final=False, wrote_nothing=False, trainer_exit=None, **events):
    """Its identity is false, since nothing may rest on what a pod says of itself."""
    at = time.time() if at is None else at
    sinks = {"events": SinkRecord(**{"state": "ok"} | events)} if sinks is None else sinks
    liar = Identity("elsewhere", "another-run", rank=99)
    return DeliveryRecord(RECORD_VERSION, liar, at, at, sinks, final, wrote_nothing, trainer_exit)


def timestamp(seconds=None):
    return datetime.fromtimestamp(time.time() if seconds is None else seconds, UTC).strftime("%FT%TZ")


def running(at=None):
    state = {"running": {"startedAt": timestamp(at)}}
    return _status("Running", state, state)


def ended(last_record=None, exit_code=0, at=None, reason="Error"):
    times = {"startedAt": timestamp(at), "finishedAt": timestamp(at)}
    message = msgspec.json.encode(last_record).decode() if last_record else "panic: not a record"
    agent = {"terminated": {"exitCode": 0, "message": message, **times}}
    trainer = {"terminated": {"exitCode": exit_code, "reason": reason if exit_code else "Completed", **times}}
    return _status("Failed" if exit_code else "Succeeded", agent, trainer)


def not_started(agent_state, phase="Pending"):
    """The trainer still waits for our agent."""
    return _status(phase, agent_state, {"waiting": {"reason": "PodInitializing"}})


def _status(phase, agent, trainer):
    usual = {"image": "image", "imageID": "", "ready": phase == "Running", "restartCount": 0}
    return {
        "phase": phase,
        "initContainerStatuses": [{"name": names.AGENT_CONTAINER, "state": agent, **usual}],
        "containerStatuses": [{"name": "trainer", "state": trainer, **usual}],
    }
