"""Real torchrun on four pods of a real node. TRIALS sets how often each fault is tried."""

import os
from pathlib import Path

import pytest

from dev.node import running_node
from dev.node.release import install_release
from dev.node.team import Team
from testkit import skipping_if_unavailable
from tests.e2e.support import cli, training_run

RANKS, TRIALS = 4, int(os.environ.get("TRIALS", 20))
CLASSES = {"raises": "Exception", "killed": "Killed", "loader": "DataLoader", "hangs": "Hang"}
# The node has no DNS, so the first pod leaves its address on the shared volume.
LAUNCH = f"""
[ $JOB_COMPLETION_INDEX = 0 ] && echo $POD_IP > /disk/$1.new && mv /disk/$1.new /disk/$1
until [ -e /disk/$1 ]; do sleep 0.1; done
exec python -m torch.distributed.run --nnodes={RANKS} --node-rank=$JOB_COMPLETION_INDEX \\
    --master-addr=$(cat /disk/$1) --master-port=29500 /trainers/gloo_ranks.py $2 $3
"""


@pytest.fixture(scope="module")
def team(heavy_python):
    with skipping_if_unavailable(), running_node() as node:
        release = install_release(node)
        with node.network():
            team = Team(release, node.minio, node.cluster.new_namespace(), node.minio.new_bucket())
            team.apply(team.resource(console={"logInterval": 100}))
            yield team


@pytest.mark.parametrize("trial", range(TRIALS))
@pytest.mark.parametrize("fault", CLASSES)
def test_the_failure_is_named_with_its_rank(team, heavy_python, tmp_path, fault, trial):
    name, victim = f"{fault}-{trial}", (trial + 1) % RANKS
    tmp_path.chmod(0o777)
    (packages,) = heavy_python.parent.parent.glob("lib/*/site-packages")
    folders = {"disk": tmp_path, "packages": packages, "trainers": Path(__file__).with_name("trainers")}
    variables = {"PYTHONPATH": "/packages", "GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1"}
    trainer = {
        "command": ["sh", "-c", LAUNCH.replace("$(", "$$("), "sh", name, fault, str(victim)],
        "env": [
            *({"name": key, "value": value} for key, value in variables.items()),
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        ],
        "volumeMounts": [{"name": each, "mountPath": f"/{each}"} for each in folders],
    }
    volumes = [{"name": each, "hostPath": {"path": str(path)}} for each, path in folders.items()]
    team.apply(team.job(name, ranks=RANKS, container=trainer, pod={"volumes": volumes}))

    team.outcome(name)
    run = training_run(team, name, lambda run: run["pods"]["total"] == RANKS and "endedAt" in run)
    print(cli(team, "status", name))
    assert (run["state"], run["failure"]["rank"], run["failure"]["class"]) == (
        "Failed",
        str(victim),
        CLASSES[fault],
    )
    team.kubectl("delete", "job", name)
