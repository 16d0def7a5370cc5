"""What survives the controller's death, and what it does in Google's cloud."""

import asyncio
import sys

import pytest

from dev.processes import run
from runtelemetry import kube
from runtelemetry.contract import names
from runtelemetry.controller.state.cluster import Cluster
from runtelemetry.controller.vertex.provisioning import FINALIZER
from runtelemetry.controller.watching import listings
from testkit import wait_for
from testkit.controller import condition
from testkit.fakes import pods
from testkit.fakes.vertex import PROJECT, REGION, FakeVertex


def test_a_restart_counts_nothing_twice(stopped_controller, cluster, namespace):
    controller, resource = stopped_controller, pods.resource(namespace)
    ranks = [pods.admitted(pods.job_pod(namespace, rank=rank), resource) for rank in range(4)]
    with controller.running():
        cluster.apply(resource, *ranks)
        tokens = [controller.token_of(pod) for pod in ranks]
        for token, sent in zip(tokens, (1, 20, 300, 4000), strict=True):
            controller.check_in(token, pods.record(sent_bytes=sent))
        for pod, sent in zip(ranks, (1, 20), strict=False):
            controller.set_status(pod, pods.ended(pods.record(final=True, sent_bytes=sent)))
        cluster.kubectl("delete", "pod", "train-0-a", "--namespace", namespace)
        controller.status_when(resource, lambda status: status.pods.total == 3 and status.runs[0].departed)
        controller.run_when(namespace, lambda run: run.departed and run.pods.complete == 2)

    cluster.kubectl("delete", "pod", "train-2-a", "--namespace", namespace)
    with controller.running() as process:
        controller.check_in(tokens[3], pods.record(sent_bytes=4000))
        (report,) = controller.status_when(resource, lambda status: status.runs[0].pods.vanished).runs
        assert (report.pods.total, report.pods.complete, report.pods.running) == (4, 2, 1)
        assert report.sinks[0].sent_bytes == 4321
        process.terminate()
        assert process.wait(timeout=120) == 0
    assert "Traceback" not in controller.log.read_text()


def test_what_was_deleted_behind_the_watch_is_found(stopped_controller, cluster, namespace, monkeypatch):
    resource, policy = pods.resource(namespace), pods.policy(namespace, {"mode": "Audit"})
    cluster.apply(
        resource, policy, *(pods.admitted(pods.job_pod(namespace, rank=n), resource) for n in (0, 1))
    )
    monkeypatch.setenv("KUBECONFIG", stopped_controller.environment["KUBECONFIG"])
    known = Cluster()

    async def take(listing):
        async with kube.connect() as api:
            await listing(api, known)

    asyncio.run(take(listings.load))
    assert [each.name for each in known.policies] == [namespace]
    cluster.kubectl(
        "delete", "pod/train-1-a", f"clustertelemetrypolicy/{namespace}", "--namespace", namespace
    )
    asyncio.run(take(listings.prune))
    assert known.policies == []
    assert [pod.name for pod in known.pods.values() if pod.deleted_at] == ["train-1-a"]


@pytest.fixture
def google():
    with FakeVertex() as fake:
        yield fake, {names.VERTEX_ENDPOINT_VARIABLE: fake.endpoint, "RUNTELEMETRY_ALLOWED_PROJECTS": PROJECT}


def test_instances_follow_their_resources(stopped_controller, cluster, namespace, google):
    controller, (fake, variables) = stopped_controller, google

    def wanting(name, **vertex):
        return pods.resource(namespace, name, {"vertex": {"project": PROJECT, "region": REGION, **vertex}})

    def finalizers(name):
        return cluster.get("rt", name, "--namespace", namespace)["metadata"].get("finalizers")

    def provisioned(resource):
        status = controller.status_when(resource, lambda status: condition(status, "Ready")[0] == "True")
        return status.vertex.tensorboard

    kept, foreign = wanting("llama"), wanting("foreign", project="not-allowed")
    removed, released = (wanting(name, deletionPolicy="Delete") for name in ("removed", "released"))
    released["metadata"]["finalizers"] = ["example.com/theirs"]
    pod = pods.admitted(pods.job_pod(namespace), kept)
    with controller.running(**variables):
        cluster.apply(kept, removed, released, foreign, pod)
        instances = [provisioned(each) for each in (kept, removed, released)]
        assert len(set(instances)) == len(fake.instances()) == 3
        assert controller.check_in(controller.token_of(pod), pods.record()).tensorboard == instances[0]
        assert (finalizers("llama"), finalizers("removed")) == (None, [FINALIZER])
        refused = controller.status_when(foreign, lambda status: condition(status, "Ready")[0] == "False")
        assert condition(refused, "VertexReady") == ("False", "ProjectNotAllowed")

    cluster.kubectl("delete", "rt", "llama", "removed", "--namespace", namespace, "--wait=false")
    with controller.running(**variables):
        wait_for(lambda: "removed" not in cluster.kubectl("get", "rt", "--namespace", namespace).stdout)
        assert len(fake.instances()) == 2

    run(sys.executable, "-m", "runtelemetry", "release-finalizers", env=controller.environment)
    assert finalizers("released") == ["example.com/theirs"]
    assert len(fake.instances()) == 2


def test_an_instance_that_an_invalid_spec_keeps_is_announced(stopped_controller, cluster, namespace, google):
    controller, (fake, variables) = stopped_controller, google
    vertex = {"project": PROJECT, "region": REGION, "deletionPolicy": "Delete"}
    resource = pods.resource(namespace, "llama", {"vertex": vertex})
    with controller.running(**variables):
        cluster.apply(resource)
        ready = controller.status_when(resource, lambda status: condition(status, "Ready")[0] == "True")
        cluster.apply(pods.resource(namespace, "llama", {"vertex": vertex, "console": {"stepPattern": "("}}))
        cluster.kubectl("delete", "rt", "llama", "--namespace", namespace)
        (event,) = wait_for(lambda: controller.events(namespace, "InstanceKept"))
    assert ready.vertex.tensorboard in event["message"]
    assert ready.vertex.tensorboard.rpartition("/")[2] in [
        each.name.rpartition("/")[2] for each in fake.instances()
    ]
