"""A throwaway Kubernetes node with MinIO. NODE_DIR names its folder, so that several can run at once."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from dev import UnavailableError
from dev.environment import safe_environment
from dev.node import Node
from dev.node.release import install_release
from dev.tools import tool


def run_inside(node: Node, command: list[str]) -> int:
    folders = [str(Path(program).parent) for program in (tool("kubectl"), tool("helm"), sys.executable)]
    path = os.pathsep.join([*folders, os.environ["PATH"]])
    ours = node.minio.environment | {"PATH": path, "KUBECONFIG": str(node.cluster.kubeconfig)}
    with node.network():
        return subprocess.call(command, env=os.environ | ours)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m dev.node", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("up", help="start an empty cluster")
    actions.add_parser("install", help="build the image, and install or upgrade the chart")
    actions.add_parser("down", help="end every process of the cluster and remove its data")
    runner = actions.add_parser("run", help="run a command on the node's network, with kubectl and helm")
    runner.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    node = Node.chosen()
    if arguments.action in ("install", "run") and not node.pid:
        raise UnavailableError(f"no node is up in {node.folder}: run `python -m dev.node up`")
    match arguments.action:
        case "up":
            node.up()
            print(f"The node is ready. Its logs are in {node.state}.")
        case "install":
            print(f"Installed {install_release(node).image}.")
        case "down":
            node.down()
        case "run":
            return run_inside(node, arguments.command)
    return 0


if __name__ == "__main__":
    try:
        with safe_environment():
            sys.exit(main())
    except UnavailableError as error:
        sys.exit(str(error))
