"""TrainingRuns and a policy's list of violations, from the real controller on a real API server."""

import json

from typer.testing import CliRunner

from runtelemetry.cli.app import app
from runtelemetry.contract.names import NAME_LABEL
from runtelemetry.contract.record import Omission
from testkit import manifests, wait_for
from testkit.controller import condition
from testkit.fakes import pods


def own_policy(namespace, name="", **spec):
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    return manifests.policy(namespace + name, namespaceSelector=selector, **spec)


def test_a_run_under_a_policy_alone_is_the_tenants_and_outlives_its_pods(controller, cluster, namespace):
    policy = own_policy(namespace, defaults=pods.STORAGE)
    cluster.apply(policy, pod := pods.admitted(pods.job_pod(namespace, label=""), policy))
    controller.set_status(
        pod, pods.ended(pods.record(final=True, dropped=(Omission("torn", 1, 9),)), exit_code=2)
    )
    controller.run_when(namespace, lambda run: run.state == "Failed")
    assert controller.metric("runtelemetry_run_lost_bytes", run_namespace=namespace, run="train") == 9
    cluster.kubectl("delete", "pods", "--all", "--namespace", namespace)
    cluster.kubectl("delete", "clustertelemetrypolicy", namespace)

    (event,) = wait_for(lambda: controller.events(namespace, "RunFailed"))
    assert (event["type"], event["involvedObject"]["kind"]) == ("Warning", "TrainingRun")
    heading, row = cluster.kubectl("get", "trainingruns", "--namespace", namespace).stdout.splitlines()
    assert heading.split() == ["NAME", "STATE", "HEALTH", "STEP", "LOSS", "ETA", "DELIVERY", "AGE"]
    assert row.split()[:7] == ["train", "Failed", "-", "-", "-", "-", "Incomplete"]
    flags = ["--kubeconfig", str(cluster.kubeconfig), "-n", namespace]
    usage = json.loads(CliRunner().invoke(app, ["usage", "-o", "json", *flags]).stdout)
    assert [(each["run"], each["lostBytes"]) for each in usage["lostData"]] == [("train", 9)]
    assert "Runs that lost data\n" in CliRunner().invoke(app, ["usage", *flags]).stdout


def test_a_policy_lists_workloads_without_pods_and_pods_that_it_missed_or_cannot_reach(
    controller, cluster, namespace
):
    resource = pods.resource(namespace, "rt")
    cluster.apply(resource, pods.admitted(pods.job_pod(namespace, "old", label="rt"), resource))
    bare = {
        "template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "trainer", "image": "i"}]}}
    }
    nightly = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": bare}}
    cron_job = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": nightly}
    cluster.apply(
        manifests.job("queued", {}, suspend=True, **bare),
        manifests.job("fine"),
        cron_job,
        namespace=namespace,
    )
    policy = own_policy(
        namespace,
        mode="Warn",
        limits={"console": {"linesPerSecond": 5}},
        allow={"storageUrls": ["s3://bucket"]},
    )
    rival = own_policy(namespace, "-b", mode="Audit", allow={"storageUrls": ["s3://other"]})
    missed = pods.job_pod(namespace, "fine", label="")
    missed["metadata"]["ownerReferences"][0]["uid"] = cluster.get("job", "fine", "--namespace", namespace)[
        "metadata"
    ]["uid"]
    assert NAME_LABEL not in missed["metadata"]["labels"]
    cluster.apply(policy, rival, missed)
    controller.set_status(missed, {"phase": "Succeeded"})
    try:
        status = controller.status_when(policy, lambda status: status.violations and status.uninjected.count)
        assert [(each.workload, each.refused) for each in status.violations] == [
            (f"{namespace}/CronJob/nightly", False),
            (f"{namespace}/Job/queued", False),
        ]
        assert condition(status, "Consistent") == ("False", "Contradiction")
        status = controller.status_when(resource, lambda status: status.uninjected.count)
        assert status.uninjected.pods == [f"{namespace}/fine-0-a"]
        assert ("LimitNotInEffect", f"{namespace}/old-0-a") in [
            (each.reason, each.example) for each in status.notices
        ]
    finally:
        cluster.kubectl("delete", "clustertelemetrypolicy", namespace, f"{namespace}-b")
