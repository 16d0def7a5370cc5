"""The relay, in an image that has no Python and a namespace that enforces `restricted`."""

import json
import re

import pytest

from dev.images import BUSYBOX
from dev.node.team import agent_ending, is_injected
from tests.e2e.support import PAUSE, RESTRICTED, archived_lines, cli, ended_run, shell

STEPS = 5000
STEP_LINE = "completed step: {}, seconds: 0.1, loss: 1.0"
FLOOD = f"""
for step in $(seq 0 {STEPS - 1}); do
    echo "{STEP_LINE.format("$step")}"
    if [ "$step" = 2500 ]; then echo "DEBUG chatter"; echo "WARNING the disk is slow"; fi
done
"""
AWKWARD_ARGUMENTS = ("two words", "", 'it\'s "quoted"', "$(GREETING)", "$$(GREETING)", "--", "a\nb", "é*")
TRAINERS = {
    "instant": {"image": BUSYBOX, "command": ["true"]},
    "failing": shell("echo the last line; exit 42"),
    "stopped": shell("trap 'echo saving; exit 143' TERM; echo paused at a; sleep 600 & wait"),
    "quoted": shell(
        'printf "[%s]\\n" "$@"',
        *AWKWARD_ARGUMENTS[:4],
        args=list(AWKWARD_ARGUMENTS[4:]),
        env=[{"name": "GREETING", "value": "hello"}],
    ),
}


@pytest.fixture(autouse=True)
def _restricted(team):
    team.cluster.kubectl(
        "label", "namespace", team.namespace, "pod-security.kubernetes.io/enforce=restricted"
    )


def job(team, name, trainer, **options):
    return team.job(name, container=trainer | {"securityContext": RESTRICTED}, **options)


def ending(team, name):
    """A job's exit code, and what `kubectl logs` shows."""
    team.outcome(name)
    (pod,) = team.pods(name)
    return pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], team.logs(pod)


def test_the_log_is_throttled_and_the_archive_is_complete(team):
    team.apply(
        team.resource(console={"logInterval": 1000, "level": "INFO"}),
        job(team, "flood", shell(FLOOD)),
        job(team, "no-command", {"image": BUSYBOX, "command": None, "args": ["sh", "-c", FLOOD + PAUSE]}),
    )
    everything = [STEP_LINE.format(step) for step in range(STEPS)]
    everything[2501:2501] = ["DEBUG chatter", "WARNING the disk is slow"]

    code, log = ending(team, "flood")
    shown = [line for line in log.splitlines() if not line.startswith("[runtelemetry]")]
    kept = [STEP_LINE.format(step) for step in (0, 1000, 2000, 3000, 4000, STEPS - 1)]
    assert (code, shown) == (0, [*kept[:3], "WARNING the disk is slow", *kept[3:]])
    assert sum(map(int, re.findall(r"held back (\d+) line", log))) == len(everything) - len(shown)
    assert archived_lines(team, f"{team.folder('flood')}/rank-0") == everything
    run = ended_run(team, "flood")
    assert (run["state"], run["console"]) == ("Complete", "Relay")

    # Nothing can be put in front of an entrypoint that only the image knows, and status says so.
    team.resume("no-command", "a")  # containerd can lose the end of a flood if the container exits at once
    code, log = ending(team, "no-command")
    assert (code, log.splitlines()) == (0, [*everything, "paused at a"])
    assert ended_run(team, "no-command")["console"] == "Hints"
    assert "has no `command`" in cli(team, "status")


def test_process_ones_streams_are_relayed_and_a_failure_ends_the_log(team):
    script = f"({FLOOD}) > /proc/1/fd/1; sleep 1; echo 'ValueError: no loss' > /proc/1/fd/2; exit 1"
    preload = [{"name": "LD_PRELOAD", "value": "/opt/not-for-the-relay.so"}]
    team.apply(team.resource(console={"logInterval": 1000}), job(team, "fails", shell(script, env=preload)))
    code, log = ending(team, "fails")
    shown = [line for line in log.splitlines() if line.startswith("completed step")]
    assert (code, len(shown)) == (1, 6)
    assert any("ValueError: no loss" in line for line in log.splitlines()[-20:])
    assert len(archived_lines(team, f"{team.folder('fails')}/rank-0")) == STEPS + 3


def test_exit_codes_signals_and_arguments_match_an_uninjected_pods(team):
    team.apply(
        team.resource(console={"level": "INFO"}),
        *(job(team, name, trainer) for name, trainer in TRAINERS.items()),
        *(job(team, f"plain-{name}", trainer, resource=None) for name, trainer in TRAINERS.items()),
    )
    for name in ("stopped", "plain-stopped"):
        # The kubelet stops the pod as for a deletion, but it stays to be read.
        overdue = json.dumps({"spec": {"activeDeadlineSeconds": 1}})
        team.kubectl("patch", "pod", team.paused(name, "a")["metadata"]["name"], "--patch", overdue)

    endings = {name: ending(team, name) for name in TRAINERS}
    assert endings == {name: ending(team, f"plain-{name}") for name in TRAINERS}
    assert [code for code, _ in endings.values()] == [0, 42, 143, 0]
    assert '[two words]\n[]\n[it\'s "quoted"]\n[hello]\n[$(GREETING)]\n' in endings["quoted"][1]
    for name, (_, log) in endings.items():
        assert not is_injected(team.pods(f"plain-{name}")[0])
        assert agent_ending(team.pods(name)[0])["exitCode"] == 0
        assert archived_lines(team, f"{team.folder(name)}/rank-0") == log.splitlines()
        assert ended_run(team, name)["state"] == "Complete"


def test_a_variable_from_env_from_wins_over_ours_and_ours_fills_the_gaps(team):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "settings"}}
    trainer = shell(
        'echo "$TENSORBOARD_LOGGING_DIR $AIP_TENSORBOARD_LOG_DIR $RUNTELEMETRY_DIR"',
        envFrom=[{"secretRef": {"name": "settings"}}, {"configMapRef": {"name": "absent", "optional": True}}],
    )
    team.apply(
        secret | {"stringData": {"TENSORBOARD_LOGGING_DIR": "/theirs"}},
        team.resource(),
        job(team, "configured", trainer),
    )
    assert ending(team, "configured") == (0, "/theirs /telemetry /telemetry\n")
