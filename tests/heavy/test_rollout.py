"""A platform team's work, each on a node of its own: a sync, an upgrade, and a policy's three modes."""

import base64
import os
import sys
import time
from dataclasses import replace

import pytest

from dev import REPOSITORY, images
from dev.node import running_node
from dev.node.release import NAME, Release
from dev.node.team import SECRET, Team, is_injected
from dev.processes import run
from runtelemetry.contract import names
from runtelemetry.injection import pods
from testkit import skipping_if_unavailable, wait_for
from testkit.manifests import policy
from tests.e2e.support import ended_run, named, run_when, sink

RELEASE_0_1_0 = "f78ed99"
IN_THIRDS = "log(range(30)); pause('a'); log(range(30, 60)); pause('b'); log(range(60, 100))"
# It stands for a container that relies on its image's entrypoint, which the relay cannot wrap.
NO_COMMAND = {"image": images.PAUSE, "command": None}


@pytest.fixture
def node():
    with skipping_if_unavailable(), running_node() as node:
        yield node


@pytest.fixture
def release(node):
    """It is not installed yet."""
    release = Release(node.cluster, images.build_product())
    node.load(release.image)
    with node.network():
        yield release


@pytest.fixture
def former_release(node, tmp_path):
    """Ask for it before `release`, since building needs this machine's network."""
    run("git", "-C", REPOSITORY, "archive", f"--output={tmp_path}/source.tar", RELEASE_0_1_0)
    run("tar", "--extract", f"--file={tmp_path}/source.tar", f"--directory={tmp_path}")
    source = os.environ | {"PYTHONPATH": f"{tmp_path}:{tmp_path}/operator"}
    image = run(sys.executable, "-P", "-B", "-m", "dev.images", env=source).stdout.split()[0]
    node.load(image)
    return Release(node.cluster, image, tmp_path / "charts/runtelemetry")


def new_team(node, release, bucket=None):
    return Team(release, node.minio, node.cluster.new_namespace(), bucket or node.minio.new_bucket())


def platform(team, mode):
    storage = {"url": f"s3://{team.bucket}", "endpoint": team.minio.endpoint, "credentialsSecret": SECRET}
    rules = {"limits": {"console": {"linesPerSecond": 50}}, "allow": {"storageUrls": [storage["url"]]}}
    return policy(mode=mode, defaults={"storage": storage, "flushInterval": "1s"}, **rules)


def checks_in(team, job, step):
    """A running pod's progress reaches status only by a check-in."""
    run_when(team, job, lambda entry: sink(entry, "events").get("lastStep") == step)


def curve(team, folder):
    with team.tensorboard() as board:
        return board.steps_through(99, f"{folder}/rank-0")


def test_a_rendering_works_when_it_is_applied_twice_and_through_a_renewal(node, release):
    release.sync()
    team = new_team(node, release)
    team.apply(team.resource(), team.job("steady", IN_THIRDS))
    team.paused("steady", "a")

    def certificate():
        return release.cluster.get("secret", f"{NAME}-tls", "--namespace=runtelemetry-system")["data"]

    before, running = certificate(), release.kubectl("get", "pods,jobs", "--output=name").stdout
    release.sync()
    assert (certificate(), release.kubectl("get", "pods,jobs", "--output=name").stdout) == (before, running)
    assert len(running.split()) == 3  # No hook has run.

    gone = base64.b64encode(b"gone").decode()
    release.kubectl("patch", "secret", f"{NAME}-tls", f'--patch={{"data": {{"tls.crt": "{gone}"}}}}')
    wait_for(lambda: certificate()["tls.crt"] != gone, "a new certificate")
    release.kubectl("rollout", "restart", "deployment")
    release.sync()
    assert certificate()["ca.crt"] == before["ca.crt"]
    team.resume("steady", "a")
    checks_in(team, "steady", 59)
    team.resume("steady", "b")
    assert ended_run(team, "steady")["state"] == "Complete"


def test_an_upgrade_from_release_0_1_0_loses_no_point_and_no_status(node, former_release, release):
    former_release.install()
    team = new_team(node, replace(former_release, image=release.image))
    node.cluster.apply(platform(team, "Enforce"))
    done, queued = team.job("done", "log(range(100))"), team.job("queued", "log(range(100))", suspend=True)
    team.apply(team.resource(), team.job("steady", IN_THIRDS), done, queued)
    before = ended_run(team, "done")
    team.kubectl("delete", "job", "done")
    team.paused("steady", "a")
    time.sleep(1)  # The API server keeps its times in whole seconds.

    for _ in range(2):  # The second one no longer renders the certificate's Secret.
        tag = release.image.partition(":")[2]
        release.helm(
            "upgrade", release.chart, "--reset-then-reuse-values", f"--set-string=image.tag={tag}", "--wait"
        )
    former_pods = "--field-selector=status.phase=Running", "--output=jsonpath={..image}"
    wait_for(
        lambda: former_release.image not in release.kubectl("get", "pods", *former_pods).stdout,
        "the old pods to go",
    )
    team.resume("steady", "a")
    checks_in(team, "steady", 59)
    team.kubectl("patch", "job", "queued", '--patch={"spec": {"suspend": false}}')
    team.apply(team.job("new", IN_THIRDS))
    checks_in(team, "new", 29)
    for job, pause in (("steady", "b"), ("new", "a"), ("new", "b")):
        team.resume(job, pause)

    for job, folder in (("steady", "steady"), ("queued", "queued"), ("new", team.folder("new"))):
        assert (team.outcome(job), ended_run(team, job)["state"]) == ("Complete", "Complete")
        assert curve(team, folder) == list(range(100))
    after = named(team.status()["runs"], "done")
    assert (after["state"], after["location"], sink(after, "events")["lastStep"]) == (
        "Complete",
        before["location"],
        99,
    )
    assert team.status()["uninjected"]["count"] == 0


def test_three_teams_go_from_audit_through_warn_to_enforce(node, release):
    release.install()
    running = new_team(node, release)
    queueing, scheduling = (new_team(node, release, running.bucket) for _ in range(2))
    running.apply(running.resource(), running.job("steady", IN_THIRDS))
    running.apply(running.job("opaque", container=NO_COMMAND, backoffLimit=3))
    queueing.apply(queueing.job("queued", resource=None, container=NO_COMMAND, suspend=True))
    template = {"spec": scheduling.job("", resource=None, container=NO_COMMAND)["spec"]}
    nightly = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}}
    scheduling.apply(nightly | {"spec": {"schedule": "0 0 29 2 *", "jobTemplate": template}})
    steady = running.paused("steady", "a")
    announced = {
        f"{running.namespace}/Job/opaque",
        f"{queueing.namespace}/Job/queued",
        f"{scheduling.namespace}/CronJob/nightly",
    }

    def status():
        return node.cluster.get("ctp", "platform").get("status", {})

    def violations():
        return {each["workload"]: each["refused"] for each in status().get("violations", ())}

    missed = set()
    for mode in ("Audit", "Warn", "Enforce"):
        node.cluster.apply(platform(running, mode))
        wait_for(lambda: set(violations()) == announced, f"{mode} to list the workloads", timeout=150)
        name = mode.lower()
        with release.without_webhook():
            queueing.apply(queueing.job(f"during-{name}", "log(range(100))", resource=None, suspend=True))
            running.apply(running.job(f"missed-{name}", "log(range(100))"))
            assert running.outcome(f"missed-{name}") == "Complete"
        missed.add(f"{running.namespace}/{running.pods(f'missed-{name}')[0]['metadata']['name']}")
        queueing.kubectl("patch", "job", f"during-{name}", '--patch={"spec": {"suspend": false}}')
        assert queueing.outcome(f"during-{name}") == "Complete"
        assert is_injected(queueing.pods(f"during-{name}")[0]) == (mode != "Audit")

    # What was there before still gets its pods, and what the schedule starts now does not.
    first = running.pods("opaque")[0]["metadata"]["name"]
    running.kubectl("delete", "pod", first)
    queueing.kubectl("patch", "job", "queued", '--patch={"spec": {"suspend": false}}')
    for team, job in ((running, "opaque"), (queueing, "queued")):
        (pod,) = wait_for(lambda team=team, job=job: team.pods(job), f"a pod of {job}")
        assert "WaivedConsoleNotLimited" in pod["metadata"]["annotations"][names.ADMISSION_ANNOTATION]
        assert pods.settings_of(pod).storage
    scheduling.kubectl("create", "job", "tonight", "--from=cronjob/nightly")
    wait_for(lambda: "has no `command`" in scheduling.kubectl("get", "events").stdout, "the refusal")
    assert {name for name, refused in violations().items() if refused} == {
        f"{scheduling.namespace}/CronJob/nightly"
    }

    wait_for(lambda: set(running.status()["uninjected"]["pods"]) == missed, "the missed pods to be named")
    running.resume("steady", "a")
    running.resume("steady", "b")
    assert running.outcome("steady") == "Complete"
    assert [pod["metadata"]["uid"] for pod in running.pods("steady")] == [steady["metadata"]["uid"]]
    assert curve(running, running.folder("steady")) == list(range(100))
