"""A four-pod Job reaches a real MLflow as one run, through an outage and the loss of a pod.

The outage lasts a real minute, which is why this is not among the tests of tests/e2e.
"""

import time
from urllib.parse import urlsplit

from dev.mlflow import mlflow_python, running_mlflow
from dev.node import running_node
from dev.node.release import install_release
from dev.node.team import Team, final_record
from dev.processes import free_port, wait_for
from testkit import skipping_if_unavailable
from tests.e2e.support import host_volume

OUTAGE_SECONDS = 60
# The step is kept on the volume, as a checkpoint would be, so a replacement goes on where its rank was.
SCRIPT = """
saved = Path(f"/mnt/out/{RANK}.ckpt")
for first in range(int(saved.read_text()) if saved.exists() else 0, 300, 100):
    log(range(first, first + 100))
    saved.write_text(str(first + 100))
    pause(str(first + 100))
"""
CURVES = ["loss", *(f"rank {rank} -- loss" for rank in (1, 2, 3))]


def test_four_pods_are_one_run_with_every_point_once(tmp_path):
    with skipping_if_unavailable(), running_node() as node:
        mlflow_python()  # Nothing can be downloaded on the node's network.
        release = install_release(node)
        with node.network():
            team = Team(release, node.minio, node.cluster.new_namespace(), node.minio.new_bucket())
            try:
                train(team, tmp_path)
            except Exception as error:
                error.add_note(team.describe())
                raise


def train(team, folder):
    place = urlsplit(team.minio.endpoint).hostname, free_port(), folder

    def resume(step):
        for rank in range(4):
            team.resume("llama", step, rank)

    with running_mlflow(*place) as server:
        resource = team.resource(mlflow={"trackingUri": server.url}, paths=["/mnt/out"], exclude=["*.ckpt"])
        volume = host_volume(folder / "volume", "/mnt/out")
        team.apply(resource, team.job("llama", SCRIPT, ranks=4, backoffLimit=1, **volume))
        first_part = {key: list(range(100)) for key in CURVES}
        wait_for(
            lambda: server.curves(*server.runs(team.namespace)) == first_part, ignoring=(OSError, TypeError)
        )

    back_at = time.monotonic() + OUTAGE_SECONDS
    resume("100")
    doomed = team.paused("llama", "200", 2)
    team.kubectl("delete", "pod", doomed["metadata"]["name"], "--grace-period=2")
    for rank in (0, 1, 3):
        team.resume("llama", "200", rank)
    for rank in range(4):  # The trainers go on while the server is down.
        team.paused("llama", "300", rank)
    time.sleep(max(0, back_at - time.monotonic()))

    with running_mlflow(*place) as server:
        resume("300")
        assert team.outcome("llama") == "Complete"
        (run,) = server.runs(team.namespace)
        assert server.curves(run) == {key: list(range(300)) for key in CURVES}
    assert (run["status"], run["tags"]["runtelemetry.workload"]) == ("FINISHED", "Job/llama")
    assert run["tags"]["runtelemetry.location"].startswith(f"s3://{team.bucket}/{team.namespace}/llama/2")
    for pod in team.pods("llama"):
        assert all(line.startswith("paused at") for line in team.logs(pod).splitlines())
        sink = final_record(pod)["sinks"]["mlflow"]
        assert sink["errors"] and not (sink.get("pendingBytes") or sink.get("dropped") or sink.get("notes"))
