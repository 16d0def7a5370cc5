"""One controller, from a resource's creation to its pods' deletion."""

import json

import msgspec
import pytest

from runtelemetry.contract.checkin import MAX_CHECK_IN_BYTES, CheckIn, Rates
from testkit import wait_for
from testkit.controller import condition
from testkit.event_files import write_event_file
from testkit.fakes import pods


@pytest.fixture
def policy_for(cluster, namespace):
    def make(**spec):
        here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
        here["matchExpressions"] = [{"key": "exempt", "operator": "DoesNotExist"}]
        return pods.policy(namespace, {"namespaceSelector": here, **spec})

    yield make
    cluster.kubectl("delete", "clustertelemetrypolicy", namespace, "--ignore-not-found")


def test_a_run_is_followed_to_its_end_and_outlives_its_pods(controller, cluster, namespace):
    resource = pods.resource(namespace)
    ranks = [pods.admitted(pods.job_pod(namespace, rank=rank), resource) for rank in range(2)]
    cluster.apply(resource, *ranks)
    for pod in ranks:
        controller.set_status(pod, pods.running())
    tokens = [controller.token_of(pod) for pod in ranks]

    controller.check_in(tokens[0], pods.record(state="failing", last_error="AccessDenied", pending_bytes=7))
    status = controller.status_when(resource, lambda status: status.runs[0].state == "Degraded")
    assert condition(status, "Ready") == ("True", "Ready")
    assert condition(status, "Delivering") == ("False", "Degraded")
    assert "AccessDenied" in status.runs[0].message
    assert controller.metric("runtelemetry_failing_pods", run_namespace=namespace) == 1
    controller.run_when(namespace, lambda run: run.delivery == "Degraded")

    controller.check_in(tokens[0], pods.record(sent_bytes=100, last_step=10))
    controller.check_in(tokens[1], pods.record(sent_bytes=50, pending_bytes=5, pending_items=1))
    controller.status_when(resource, lambda status: condition(status, "Delivering") == ("True", "Delivering"))
    controller.run_when(namespace, lambda run: run.delivery == "Running")

    controller.set_status(ranks[0], pods.ended(pods.record(final=True, sent_bytes=200, last_step=20)))
    on_pod = cluster.get("pod", "train-0-a", "--namespace", namespace, "--show-managed-fields")["metadata"]
    assert all(each["manager"].startswith("kubectl") for each in on_pod["managedFields"])
    cluster.kubectl("delete", "pods", "--all", "--namespace", namespace)
    status = controller.status_when(resource, lambda status: status.pods.total == 0)
    (run,) = status.runs
    assert (run.name, run.state) == ("train", "Incomplete")
    assert (run.pods.complete, run.pods.vanished) == (1, 1)
    assert (run.sinks[0].sent_bytes, run.sinks[0].last_step, run.sinks[0].dropped[0].bytes) == (250, 20, 5)
    assert controller.metric("runtelemetry_sent_bytes_total", run_namespace=namespace) == 250

    row = cluster.kubectl("get", "rt", "--namespace", namespace, "--no-headers").stdout.split()
    assert row[:6] == ["llama", "True", "Incomplete", "0", "0", f"s3://bucket/telemetry/{namespace}/train"]
    assert "finalizers" not in cluster.get("rt", "llama", "--namespace", namespace)["metadata"]
    wait_for(lambda: controller.events(namespace, "RunIncomplete"))
    assert [len(controller.events(namespace, each)) for each in ("RunDegraded", "RunRecovered")] == [1, 1]


def test_the_real_agent_is_understood(controller, cluster, namespace, minio, bucket, tmp_path):
    resource = pods.resource(
        namespace, spec={"storage": {"url": f"s3://{bucket}", "endpoint": minio.endpoint}}
    )
    cluster.apply(resource, pod := pods.admitted(pods.job_pod(namespace), resource))
    write_event_file(tmp_path / "telemetry", steps=8)
    with controller.real_agent(pod, tmp_path) as agent:
        wait_for(lambda: controller.metric("runtelemetry_sent_bytes_total", run_namespace=namespace))
        agent.stop()
    cluster.kubectl("delete", "pods", "--all", "--namespace", namespace)
    (run,) = controller.status_when(resource, lambda status: status.runs[0].ended_at).runs
    assert (run.state, run.message) == ("Complete", "")
    assert {sink.name: sink.last_step for sink in run.sinks}["events"] == 7
    assert minio.sizes(bucket, run.location.removeprefix(f"s3://{bucket}/") + "/rank-0/events")


def test_only_a_pods_own_token_is_heard(controller, cluster, namespace):
    resource = pods.resource(namespace)
    ours, plain = pods.admitted(pods.job_pod(namespace), resource), pods.job_pod(namespace, "web", label="")
    cluster.apply(resource, ours, plain)
    body = msgspec.json.encode(CheckIn(pods.record(sent_bytes=1)))
    token = controller.token_of(ours)
    unbound = cluster.kubectl("create", "token", "default", "-n", namespace, "--audience=runtelemetry.dev")

    assert controller.post("nonsense", body)[0] == 401
    assert controller.post("", body)[0] == 401
    assert controller.post(controller.token_of(ours, audience="another"), body)[0] == 401
    assert controller.post(unbound.stdout.strip(), body)[0] == 401
    assert controller.post(controller.token_of(plain), body)[0] == 403
    assert controller.post(token, b'{"record": 5}')[0] == 400
    # Only the headers are sent, so an answer shows that the body was not waited for.
    assert controller.post(token, None, {"Content-Length": str(MAX_CHECK_IN_BYTES + 1)})[0] == 413
    assert controller.post(token, iter([b" " * MAX_CHECK_IN_BYTES, body]))[0] == 413
    assert controller.post(token, body)[0] == 200

    (run,) = controller.status_when(resource, lambda status: status.runs[0].sinks).runs
    assert (run.namespace, run.name, run.sinks[0].sent_bytes) == (namespace, "train", 1)
    assert token not in controller.log.read_text()


def test_a_policy_clamps_refuses_and_reaches_running_pods(controller, cluster, namespace, policy_for):
    vertex = {"project": "my-project", "region": "us-central1", "tensorboard": "123"}
    resource = pods.resource(namespace, spec=pods.STORAGE | {"flushInterval": "2s", "vertex": vertex})
    pod = pods.admitted(pods.job_pod(namespace), resource)
    cluster.apply(resource, pod)
    token = controller.token_of(pod)
    assert controller.check_in(token, pods.record()).limits.min_flush_seconds == 0

    quotas = [{"project": "my-project", "vertexRequestsPerMinute": 50}]
    cluster.apply(policy_for(limits={"minFlushInterval": "30s"}, quotas=quotas))
    status = controller.status_when(resource, lambda status: status.notices)
    assert [(each.reason, each.policy) for each in status.notices] == [("Clamped", namespace)]
    reply = controller.check_in(token, pods.record(), demand=Rates(600))
    assert reply.limits.min_flush_seconds == 30
    assert 0 < reply.lease.vertex_requests_per_minute <= 50
    assert reply.tensorboard == "projects/my-project/locations/us-central1/tensorboards/123"

    cluster.apply(policy_for(allow={"storageUrls": ["s3://company"]}))
    status = controller.status_when(resource, lambda status: condition(status, "Stalled"))
    assert condition(status, "Ready") == ("False", "PolicyViolation")

    cluster.kubectl("label", "namespace", namespace, "exempt=yes")
    controller.status_when(resource, lambda status: not condition(status, "Stalled"))


def test_pods_that_missed_the_webhook_are_named(controller, cluster, namespace, policy_for):
    resource = pods.resource(namespace, spec=pods.STORAGE | {"selector": {"matchLabels": {"team": "llm"}}})
    audit = policy_for(mode="Audit", limits={"minFlushInterval": "1m"}, defaults=pods.STORAGE)
    labelled = pods.job_pod(namespace, "labelled")
    selected = pods.job_pod(namespace, "selected", label="", labels={"team": "llm"})
    cluster.apply(labelled, selected, pods.job_pod(namespace, "audited", label=""), resource, audit)

    status = controller.status_when(resource, lambda status: status.uninjected.count == 2)
    assert status.uninjected.pods == [f"{namespace}/labelled-0-a", f"{namespace}/selected-0-a"]
    assert condition(status, "Injected") == ("False", "UninjectedPods")
    status = controller.status_when(audit, lambda status: status.affected_pods == 2)
    assert status.uninjected.count == 0
    assert ("AuditDefaulted", f"{namespace}/audited-0-a") in [(n.reason, n.example) for n in status.notices]


def test_a_workload_hears_a_notice_once(controller, cluster, namespace):
    jobs = [("first", rank) for rank in range(5)] + [("second", 0)]
    cluster.apply(*(pods.admitted(pods.job_pod(namespace, job, rank, label="typo")) for job, rank in jobs))

    def told():
        events = controller.events(namespace, "ResourceMissing")
        return sorted(event["involvedObject"]["name"].split("-")[0] for event in events)

    wait_for(lambda: "second" in told())
    assert told() == ["first", "second"]


def test_a_bad_resource_stalls_alone_and_a_status_is_restored(controller, cluster, namespace):
    bad = pods.resource(namespace, "bad", {"console": {"stepPattern": "(unclosed"}})
    good = pods.resource(namespace)
    cluster.apply(bad, good)
    status = controller.status_when(bad, lambda status: True)
    assert condition(status, "Ready") == ("False", "InvalidSpec")
    assert "stepPattern" in status.conditions[0].message
    assert condition(controller.status_when(good, lambda status: True), "Ready") == ("True", "Ready")

    erase = json.dumps({"status": {"conditions": None}})
    cluster.kubectl(
        "patch", "rt", "bad", "-n", namespace, "--subresource=status", "--type=merge", "-p", erase
    )
    cluster.apply(bad | {"spec": {"console": {"stepPattern": "(closed)"}}})
    status = controller.status_when(bad, lambda status: status.observed_generation == 2)
    assert (condition(status, "Ready"), condition(status, "Stalled")) == (("True", "Ready"), None)
