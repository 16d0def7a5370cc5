"""Vertex AI TensorBoard and Cloud Logging, as fakes at the address that the chart was given."""

import pytest
from grpc import StatusCode

from dev.node.release import GOOGLE_PROJECT, LOGGING_ADDRESS, VERTEX_ADDRESS
from dev.node.team import TRAINER
from testkit import wait_for
from testkit.fakes.cloud_logging import FakeCloudLogging
from testkit.fakes.vertex import REGION, FakeVertex
from tests.e2e.support import cli, ended_run, named, run_when, sink, training_run

WRITE = "WriteTensorboardExperimentData"
STRUCTURED_LOGS = """
import json
logs = Path(os.environ["RUNTELEMETRY_DIR"], "logs")
logs.mkdir()
lines = [{"step": step, "loss": 1 / (step + 1)} for step in range(50)] + [{"level": "error", "text": "é"}]
(logs / "train.jsonl").write_text("".join(json.dumps(line) + "\\n" for line in lines))
print("an ordinary line")
print("INFO:absl:", {"step": 7, "event_type": "save", "directory": "/ckpt", "synchronous": True})
"""


def only_to(team, name, **destination):
    resource = team.resource(name, **destination)
    del resource["spec"]["storage"]
    return resource


def curve(team, job, steps):
    run_id = team.folder(job).partition("/")[2]
    return {(run_id, "loss"): pytest.approx({step: 1 / (step + 1) for step in range(steps)})}


def test_apply_provision_train_and_delete_with_each_policy(team):
    vertex = {"project": GOOGLE_PROJECT, "region": REGION}
    script = "log(range(100)); pause('a'); log(range(100, 200)); pause('b'); log(range(200, 6000))"
    with FakeVertex(VERTEX_ADDRESS) as fake:
        fake.tensorboard.hold_creations = True
        team.apply(
            only_to(team, "kept", vertex=vertex),
            team.resource("deleted", vertex=vertex | {"deletionPolicy": "Delete"}),
            team.job("long", script, resource="kept"),
            team.job("short", "log(range(10)); pause('a')", resource="deleted"),
        )
        # Training does not wait for the instance.
        team.paused("long", "a")
        assert named(team.status("kept").get("runs", ()), "long").get("link", "") == ""
        fake.tensorboard.hold_creations = False
        wait_for(lambda: fake.scalars("long") == curve(team, "long", 100), "the first points")
        wait_for(lambda: fake.scalars("short") == curve(team, "short", 10), "the other run's points")
        link = run_when(team, "long", lambda run: run["link"], "kept")["link"]
        assert link.startswith(f"https://{REGION}.tensorboard.googleusercontent.com/experiment/")
        assert link.endswith("+experiments+long")
        assert link in team.kubectl("get", "rt", "kept").stdout
        training_run(team, "long", lambda run: run.get("link"))
        assert link in cli(team, "open", "kept")

        team.resume("short", "a")
        fake.refuse[WRITE] = (StatusCode.PERMISSION_DENIED, "the role was taken away")
        team.resume("long", "a")
        run = run_when(team, "long", lambda run: run["state"] == "Degraded", "kept")
        assert (run["pods"]["running"], sink(run, "vertex")["state"]) == (1, "failing")
        assert "the role was taken away" in run["message"]
        fake.refuse.clear()
        team.resume("long", "b")

        assert ended_run(team, "long", "kept")["state"] == "Complete"
        assert ended_run(team, "short", "deleted")["state"] == "Complete"
        assert (fake.scalars("long"), fake.scalars("short")) == (
            curve(team, "long", 6000),
            curve(team, "short", 10),
        )

        kept = team.status("kept")["vertex"]["tensorboard"].rpartition("/")[2]
        assert len(fake.instances()) == 2
        team.kubectl("delete", "rt", "kept", "deleted", "--timeout=120s")
        assert [instance.name.rpartition("/")[2] for instance in fake.instances()] == [kept]
        assert fake.scalars("long") == curve(team, "long", 6000)


def test_structured_logs_and_checkpoint_records_reach_cloud_logging_as_the_trainers(team):
    with FakeCloudLogging(LOGGING_ADDRESS) as fake:
        resource = only_to(team, "logs", cloudLogging={"project": GOOGLE_PROJECT})
        team.apply(resource, team.job("talker", STRUCTURED_LOGS, resource="logs"))
        run = ended_run(team, "talker", "logs")
    assert (run["state"], sink(run, "cloudLogging")["sentItems"]) == ("Complete", 52)

    logs = f"projects/{GOOGLE_PROJECT}/logs"
    steps = fake.payloads(f'logName="{logs}/train" AND severity=INFO')
    assert sorted(payload["step"] for payload in steps) == list(range(50))
    assert fake.payloads("severity=ERROR") == [{"level": "error", "text": "é"}]
    (checkpoint,) = fake.payloads(f'logName="{logs}/goodput_talker"')
    assert (checkpoint["job_name"], checkpoint["step"]) == ("talker", 7)

    trainer = {
        "project_id": GOOGLE_PROJECT,
        "namespace_name": team.namespace,
        "pod_name": team.pods("talker")[0]["metadata"]["name"],
        "container_name": TRAINER,
    }
    for entry in fake.entries():
        assert entry.resource.type == "k8s_container"
        assert trainer.items() <= dict(entry.resource.labels).items()
