"""The operator's own life: upgrades, a lost replica, `helm test` and uninstall."""

import json
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

from dev.node.release import GOOGLE_PROJECT, VERTEX_ADDRESS
from dev.node.team import RESOURCE, is_injected
from runtelemetry.contract import names
from testkit import wait_for
from testkit.fakes.vertex import REGION, FakeVertex

WEBHOOK = "--selector=app.kubernetes.io/component=webhook"


def webhook_pods(release):
    return set(release.kubectl("get", "pods", WEBHOOK, "--output=name").stdout.split())


def create_pods_during(team, disturbance, at_least=200):
    """Pods are created steadily from before a disturbance until it is over. None of them ever runs."""
    pod = {
        "metadata": {"generateName": "probe-", "labels": {names.NAME_LABEL: RESOURCE}},
        "spec": {
            "schedulingGates": [{"name": "runtelemetry.dev/test"}],
            "containers": [{"name": "trainer", "image": team.image}],
        },
    }
    request = Request(
        f"{team.cluster.url}/api/v1/namespaces/{team.namespace}/pods",
        data=json.dumps(pod).encode(),
        headers={"Authorization": f"Bearer {team.cluster.token}", "Content-Type": "application/json"},
    )
    trust = ssl.create_default_context(cafile=team.cluster.ca_file)
    created = []
    with ThreadPoolExecutor(1) as thread:
        disturbed = thread.submit(disturbance)
        while not disturbed.done() or len(created) < at_least:
            with urlopen(request, context=trust) as answer:
                created.append(json.load(answer))
            time.sleep(0.05)  # sets the pace, and waits for nothing
        disturbed.result()
    return created


def test_no_pod_misses_injection_during_an_upgrade_or_the_loss_of_a_replica(team, changed_release):
    release = changed_release

    def replace(leaving, action):
        action()
        wait_for(lambda: not leaving & webhook_pods(release), "the old replicas to be gone")
        release.kubectl("wait", "pods", WEBHOOK, "--for=condition=Ready", "--timeout=120s")

    def disturbance():
        replace(webhook_pods(release), lambda: release.install(f"webhook.podAnnotations.by={team.namespace}"))
        victim = min(webhook_pods(release))
        replace({victim}, lambda: release.kubectl("delete", victim))

    team.apply(team.resource())
    created = create_pods_during(team, disturbance)
    assert [pod["metadata"]["creationTimestamp"] for pod in created if not is_injected(pod)] == []


def test_helm_test_passes_and_fails_where_the_webhook_does_not_reach(changed_release):
    release = changed_release
    assert "Succeeded" in release.helm("test").stdout

    release.install("tests.namespace=kube-system")
    assert release.helm("test", check=False).returncode != 0
    assert "Not injected" in release.cluster.kubectl("logs", "-nkube-system", "runtelemetry-test").stdout


def test_uninstall_leaves_a_job_to_finish_and_upload_and_its_namespace_deletable(team, changed_release):
    provisioned = {"project": GOOGLE_PROJECT, "region": REGION, "deletionPolicy": "Delete"}
    with FakeVertex(address=VERTEX_ADDRESS):
        job = team.job("survivor", "log(range(50)); pause('a'); log(range(50, 100))")
        team.apply(team.resource(), team.resource("owner", vertex=provisioned), job)
        wait_for(lambda: team.get("rt", "owner")["metadata"].get("finalizers"), "the finalizer")
        team.paused("survivor", "a")
        changed_release.helm("uninstall", "--wait")
    # Running agents trust its authority, so the next install needs it.
    assert "runtelemetry-tls" in changed_release.kubectl("get", "secrets").stdout

    team.resume("survivor", "a")
    assert team.outcome("survivor") == "Complete"
    with team.tensorboard() as board:
        assert board.steps_through(99, f"{team.folder('survivor')}/rank-0") == list(range(100))
    assert len(team.get("runtelemetries")["items"]) == 2
    team.cluster.kubectl("delete", "namespace", team.namespace, "--timeout=120s")
