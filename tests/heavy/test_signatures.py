"""What real torchrun and gloo print on two nodes, when the second one fails."""

import socket
import subprocess
from pathlib import Path

import pytest

from runtelemetry.runs.signatures import explain

TRAINER = Path(__file__).with_name("trainers") / "gloo_faults.py"


@pytest.mark.parametrize(
    ("fault", "kinds"),
    [
        ("exception", ["PeerLost", "Exception"]),
        ("kill", ["PeerLost", "Killed"]),
        ("worker", ["PeerLost", "DataLoader"]),
        ("hang", ["Timeout", "PeerLost"]),
    ],
)
def test_only_the_node_at_fault_shows_a_cause(heavy_python, trainer_environment, tmp_path, fault, kinds):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [heavy_python, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    logs, nodes = [tmp_path / "0.log", tmp_path / "1.log"], []
    for rank, path in enumerate(logs):
        with path.open("wb") as log:
            command = [*launch, f"--master-port={port}", f"--node-rank={rank}", TRAINER, fault]
            environment = trainer_environment | {"GLOO_SOCKET_IFNAME": "lo"}
            nodes.append(subprocess.Popen(command, stdout=log, stderr=log, env=environment))
    assert [node.wait(120) for node in nodes] == [1, 1]
    found = [explain(path.read_text(), raised=True) for path in logs]
    assert [each.kind for each in found] == kinds, found
    assert fault == "hang" or found[0].peer == "127.0.0.1"
