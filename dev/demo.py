"""Runs examples/quickstart on a throwaway cluster, and reads its curve back from the bucket."""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import yaml

from dev import REPOSITORY, UnavailableError
from dev.environment import safe_environment
from dev.node import Node, running_node
from dev.node.page import open_page
from dev.node.release import install_release
from dev.node.team import Team
from dev.processes import wait_for
from dev.tensorboard import TensorBoard, running_tensorboard

QUICKSTART = REPOSITORY / "examples" / "quickstart"
NAMESPACE = "default"
# As the quickstart names them.
BUCKET, RESOURCE, JOB, LAST_STEP = "telemetry", "quickstart", "spirals", 1999


def say(text: str) -> None:
    print(f"\n==> {text}", flush=True)


def on_cluster(node: Node) -> None:
    say("Building the Dockerfile and running `helm install`")
    release = install_release(node)
    with node.network():
        node.minio.client.create_bucket(Bucket=BUCKET)
        team = Team(release, node.minio, NAMESPACE, BUCKET)
        say("Applying examples/quickstart")
        print(team.apply(*quickstart_manifests(team)).stdout, end="")
        if team.outcome(JOB) != "Complete":
            sys.exit(f"The Job failed.\n{team.describe()}")
        print(team.logs(team.pods(JOB)[0]), end="")
        say(f"Reading s3://{BUCKET} with TensorBoard")
        with team.tensorboard() as board:
            print_curve(board)
        say("kubectl get trainingruns")
        wait_for(lambda: "Succeeded" in team.kubectl("get", "trainingruns").stdout, "the run's status")
        print(team.kubectl("get", "trainingruns").stdout, end="")


def quickstart_manifests(team: Team) -> list[dict]:
    manifests = list(yaml.safe_load_all(team.kubectl("kustomize", QUICKSTART).stdout))
    (job,) = (manifest for manifest in manifests if manifest["kind"] == "Job")
    job["spec"]["template"]["spec"]["containers"][0]["image"] = team.image
    return manifests


def without_cluster(keep: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="runtelemetry-demo-") as folder:
        delivered, manifest = Path(folder, "delivered"), Path(folder, "runtelemetry.json")
        resource = yaml.safe_load((QUICKSTART / "runtelemetry.yaml").read_text())
        resource["spec"]["storage"] = {"url": delivered.as_uri()}
        manifest.write_text(json.dumps(resource))
        say("Running the same training under `runtelemetry run`, into a folder")
        runner = [sys.executable, "-m", "runtelemetry", "run", "-f", manifest, "--name", JOB]
        trainer = [sys.executable, QUICKSTART / "train.py"]
        subprocess.run([*runner, "--dir", Path(folder, "written"), "--", *trainer], check=True)
        say("Reading the delivered folder with TensorBoard")
        with running_tensorboard(str(delivered)) as board:
            print_curve(board)
            if keep:
                input(f"\nTensorBoard is at http://127.0.0.1:{board.port}. Press Enter to stop it. ")


def print_curve(board: TensorBoard, rows: int = 10, width: int = 50) -> None:
    run = min(wait_for(board.runs, "TensorBoard to find the run"))  # The curves from the console come next.
    if board.steps_through(LAST_STEP, run) != list(range(LAST_STEP + 1)):
        sys.exit("TensorBoard does not show each step once.")
    losses = [loss for _, loss in board.curve(run)]
    size = len(losses) // rows
    means = {start: fmean(losses[start : start + size]) for start in range(0, len(losses), size)}
    print(f"{run}: all {len(losses)} steps arrived, each once\n\n      steps   loss")
    for start, mean in means.items():
        bar = "#" * max(1, round(width * mean / max(means.values())))
        print(f"{start:5}-{start + size - 1:<5}  {mean:.3f}  {bar}")


def main(keep: bool) -> None:
    say("Starting a throwaway Kubernetes node and MinIO")
    with ExitStack() as stack:
        try:
            if keep:
                node = Node.chosen()
                node.up()
            else:
                node = stack.enter_context(running_node())
        except UnavailableError as error:
            print(f"No cluster here: {error}.")
            without_cluster(keep)
            return
        on_cluster(node)
    if keep:
        say("The cluster is still up")
        print(f"TensorBoard:  {open_page(node, f's3://{BUCKET}/{NAMESPACE}')}")
        print(f"kubectl:      {sys.executable} -m dev.node run kubectl get pods")
        print("To stop both: make demo-down")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m dev.demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave the cluster and a TensorBoard page up")
    with safe_environment():
        main(parser.parse_args().keep)
