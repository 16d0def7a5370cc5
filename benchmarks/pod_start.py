"""A pod's time from its creation to its trainer's first instruction, on the real node.

Most of what injection adds is waiting: the kubelet looks at containers once a second, and starts the
trainer only after it has seen the agent running.
"""

import json
import ssl
import time
from datetime import datetime
from statistics import median
from urllib.request import Request, urlopen

from benchmarks.harness import Row, report, scale_argument
from dev.environment import safe_environment
from dev.images import BUSYBOX
from dev.node import running_node
from dev.node.release import install_release
from dev.node.team import TRAINER, Team, is_injected
from dev.processes import wait_for
from runtelemetry.contract import names

ROUNDS = 21
MOST_SECONDS_MORE = 0.8
UNINJECTED, AGENT, RELAY = "", "agent", "relay"  # as the names of resources

# Busybox's date has whole seconds only, so the time is read from a file.
STAMP = ["sh", "-c", ": > /tmp/started; stat -c %y /tmp/started > /dev/termination-log"]


def seconds_to_start(team, resource, delay=0):
    """The last pod's end was seen on the kubelet's beat. `delay` moves this one's creation off it."""
    time.sleep(delay)
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "start-", "labels": {names.NAME_LABEL: resource} if resource else {}},
        "spec": {
            "restartPolicy": "Never",
            "containers": [{"name": TRAINER, "image": BUSYBOX, "command": STAMP}],
        },
    }
    began = time.time()
    name = call(team, "", pod)["metadata"]["name"]
    # The next pod waits for this one's agent to end, so that the two do not compete.
    wait_for(lambda: call(team, f"/{name}")["status"]["phase"] == "Succeeded", f"{name} to succeed")
    pod = call(team, f"/{name}")
    (trainer,) = pod["spec"]["containers"]
    assert (is_injected(pod), trainer["command"] != STAMP) == (resource != UNINJECTED, resource == RELAY)
    stamp = pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"]
    return datetime.fromisoformat(stamp.strip()).timestamp() - began


def call(team, path, body=None):
    """Not through kubectl, whose own start would be timed too."""
    cluster = team.cluster
    request = Request(
        f"{cluster.url}/api/v1/namespaces/{team.namespace}/pods{path}",
        body and json.dumps(body).encode(),
        {"Authorization": f"Bearer {cluster.token}", "Content-Type": "application/json"},
    )
    with urlopen(request, context=ssl.create_default_context(cafile=cluster.ca_file), timeout=60) as answer:
        return json.load(answer)


def rows(team, rounds):
    team.apply(team.resource(AGENT), team.resource(RELAY, console={"logInterval": 10}))
    kinds = (UNINJECTED, AGENT, RELAY)
    seconds_to_start(team, RELAY)  # fills the caches
    turns = [[seconds_to_start(team, kind, turn / rounds) for kind in kinds] for turn in range(rounds)]
    plain, agent, relay = map(median, zip(*turns, strict=True))
    for work, seconds in (("with the agent", agent), ("with the agent and the relay", relay)):
        yield Row(
            f"From a pod's creation to its trainer's first instruction, {work}",
            seconds,
            "s",
            {"uninjected": plain},
            f"at most {MOST_SECONDS_MORE} s more",
            seconds - plain <= MOST_SECONDS_MORE,
            f"{seconds - plain:.2f} s more; medians of {rounds}, with the images on the node",
        )


def main():
    scale = scale_argument(__doc__)
    with safe_environment(), running_node() as node:
        release = install_release(node)
        with node.network():
            team = Team(release, node.minio, node.cluster.new_namespace(), node.minio.new_bucket())
            report("pod_start", list(rows(team, ROUNDS * scale)), scale)


if __name__ == "__main__":
    main()
