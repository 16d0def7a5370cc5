"""Whatever happens to our containers, the job starts whole and succeeds."""

import json
import signal
from urllib.request import urlopen

from dev.node.release import NAME, NAMESPACE
from dev.node.team import SECRET, agent_ending, final_record, is_injected
from runtelemetry.api.values import quantity
from runtelemetry.contract import names
from testkit import wait_for
from testkit.containers import running, statuses, without_image
from testkit.processes import LEAKY_SECRET_PATCH
from tests.e2e.support import PAUSE, ended_run, event_reasons, named, run_when, shell

KILLS = 20
STEADY = """
import itertools
print("paused at end", flush=True)
for step in itertools.count():
    log([step])
    if Path("/dev/shm/end").exists():
        break
    time.sleep(0.05)
Path("/dev/termination-log").write_text(str(step))
os._exit(0)
"""
WRITES = f'echo data > "$RUNTELEMETRY_DIR/file.txt"; {PAUSE}'


def test_a_job_that_counts_restarts_completes_with_all_its_data_while_its_agent_dies(team, node):
    # The node enforces no limit. So the agent gets a real leak, and we watch how far it comes.
    team.kubectl("patch", "secret", SECRET, "--patch", LEAKY_SECRET_PATCH)
    limited = team.resource(agent={"resources": {"limits": {"memory": "400Mi"}}})
    team.apply(limited, team.job("steady", STEADY, pod={"restartPolicy": "OnFailure"}))
    pod = team.paused("steady", "end")
    (container,) = wait_for(lambda: running(node, team.pods("steady"), names.AGENT_CONTAINER), "the agent")
    run_when(team, "steady", lambda run: run["sinks"])

    container.end_agent(signal.SIGUSR1)
    log = team.logs(pod, names.AGENT_CONTAINER)
    assert "ran out of memory" in log
    assert 300 < int(log.rpartition("leaked up to ")[2].split()[0]) < 400
    from_inside = ("exec", pod["metadata"]["name"], "--container", names.AGENT_CONTAINER, "--")
    team.kubectl(*from_inside, "sh", "-c", "kill -TERM 1")
    container.end_agent(signal.SIGTERM)
    container.end_agent(signal.SIGKILL)
    run = run_when(team, "steady", lambda run: run["pods"]["crashLooping"])
    assert (run["state"], "signal 9" in run["message"]) == ("Degraded", True)
    for _ in range(KILLS - 1):
        container.end_agent(signal.SIGKILL)

    # A stopped process 1 starts no agent, so the trainer is sure to end while there is none.
    with container.without_agent():
        team.resume("steady", "end")
        wait_for(container.is_told_to_end, "the kubelet's SIGTERM")
    assert team.outcome("steady") == "Complete"
    (pod,) = team.pods("steady")
    assert statuses([pod], names.AGENT_CONTAINER)[0]["restartCount"] == agent_ending(pod)["exitCode"] == 0
    assert final_record(pod)["restarts"] > KILLS
    assert ended_run(team, "steady")["state"] == "Complete"
    last = int(statuses([pod], "trainer")[0]["state"]["terminated"]["message"])
    with team.tensorboard() as board:
        assert board.steps_through(last, f"{team.folder('steady')}/rank-0") == list(range(last + 1))


def test_an_agent_that_can_never_run_fails_no_job_and_status_gives_the_cause(team):
    # Of our processes only the agent imports sqlite3, and this one takes more than the container's limit.
    greedy = {"sqlite3.py": "kept = [b'x' * 2**20 for _ in range(200)]", "PYTHONPATH": names.CREDENTIALS_DIR}
    team.kubectl("patch", "secret", SECRET, "--patch", json.dumps({"stringData": greedy}))
    starved = team.resource(agent={"resources": {"limits": {"memory": "64Mi"}}})
    team.apply(starved, team.job("starved", container=shell(PAUSE), pod={"restartPolicy": "OnFailure"}))
    run = run_when(team, "starved", lambda run: run["pods"]["crashLooping"])
    assert (run["state"], run["sinks"], "ran out of memory" in run["message"]) == ("Degraded", [], True)
    team.resume("starved", "a")
    assert team.outcome("starved") == "Complete"
    run = ended_run(team, "starved")
    assert (run["state"], "ran out of memory" in run["message"]) == ("Incomplete", True)
    assert final_record(team.pods("starved")[0])["restarts"] > 10


def starts_whole_and_injected(team, name, ranks, resources):
    team.apply(team.resource(), team.job(name, ranks=ranks, container=shell(WRITES, resources=resources)))
    pods = [team.paused(name, "a", rank) for rank in range(ranks)]
    assert all(map(is_injected, pods))
    run_when(team, name, lambda run: named(run["sinks"], "artifacts").get("sentItems") == ranks)
    team.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
    team.kubectl("delete", "job", name, "--cascade=foreground")


def test_a_job_that_exactly_fills_a_quota_starts_whole(team):
    hard = {"requests.cpu": "400m", "requests.memory": "256Mi", "limits.memory": "512Mi"}
    team.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": {"hard": hard}}
    )
    wait_for(lambda: team.get("quota", "team")["status"], "the quota to be counted")
    resources = {"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "128Mi"}}
    starts_whole_and_injected(team, "gang", 4, resources)


def test_a_job_that_exactly_fills_the_node_starts_whole(team):
    (node,) = team.cluster.get("nodes")["items"]
    ours = team.cluster.get("pods", f"--namespace={NAMESPACE}", "--field-selector=status.phase=Running")[
        "items"
    ]
    requests = (each["resources"]["requests"]["cpu"] for pod in ours for each in pod["spec"]["containers"])
    free = quantity(node["status"]["allocatable"]["cpu"]) - sum(map(quantity, requests))
    starts_whole_and_injected(team, "gang", 2, {"requests": {"cpu": f"{int(free * 500)}m"}})


def test_an_image_that_cannot_be_pulled_strands_only_the_first_job(team, node, release):
    """The operator keeps running, since a node keeps the layers of an image that loses its name."""
    with without_image(node, release.image):
        team.apply(team.resource(), team.job("first", container=shell("true")))
        run = run_when(team, "first", lambda run: run["pods"]["blocked"])
        assert (run["state"], "ErrImageNeverPull" in run["message"]) == ("Degraded", True)
        wait_for(lambda: "AgentCannotStart" in event_reasons(team), "the Event")
        address = release.cluster.get("service", f"{NAME}-controller", f"--namespace={NAMESPACE}")["spec"][
            "clusterIP"
        ]
        series = f'injection_paused{{reason="ErrImageNeverPull",run_namespace="{team.namespace}"}} 1'
        wait_for(lambda: series in metrics_at(address), "the alert's metric")

        second = team.job("second", container=shell("true"))
        probe = ("create", "--dry-run=server", "--filename=-")
        wait_for(lambda: "injection is paused" in team.kubectl(*probe, stdin=json.dumps(second)).stderr)
        team.apply(second)
        assert team.outcome("second") == "Complete"
        assert not is_injected(team.pods("second")[0])

        def reasons():
            return {notice["reason"]: notice["message"] for notice in team.status()["notices"]}

        assert "ErrImageNeverPull" in wait_for(lambda: reasons().get("InjectionPaused"), "the notice")

    assert team.outcome("first") == "Complete"
    third = team.job("third", container=shell("true"))
    wait_for(lambda: not team.kubectl(*probe, stdin=json.dumps(third)).stderr, "injection to resume")


def metrics_at(address):
    with urlopen(f"http://{address}:8080/metrics", timeout=30) as response:
        return response.read().decode()
