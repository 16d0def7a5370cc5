"""Jobs as clusters really run them: many ranks, retries, shared volumes and the host's network."""

import json
import re

import pytest

from testkit import wait_for
from testkit.event_files import TensorBoard
from tests.e2e.support import (
    PAUSE,
    archived_lines,
    cli,
    ended_run,
    host_volume,
    run_when,
    shell,
    sink,
    stored,
    stored_records,
    training_run,
)

RANKS = range(4)
FAILURES = {
    "name": "FAILURES",
    "valueFrom": {
        "fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-index-failure-count']"}
    },
}
# A retry carries on from step 50, as from a checkpoint.
RESUMING = """
import signal
signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
if os.environ["FAILURES"] == "0":
    log(range(50))
    if RANK == 0:
        Path(os.environ["RUNTELEMETRY_DIR"], "config.json").write_text("{}")
    pause("a")
log(range(50, 100))
"""
CRASHING = f"""
echo "rank $JOB_COMPLETION_INDEX is up" | tee "$RUNTELEMETRY_DIR/notes.txt"
{PAUSE}
echo "DEBUG allocating 80 GB"
echo "RuntimeError: out of memory [rank $JOB_COMPLETION_INDEX]"
exit 3
"""


@pytest.mark.parametrize("volume", ["private", "shared"])
def test_four_ranks_with_one_killed_and_retried_give_four_whole_curves(team, tmp_path, volume):
    options = host_volume(tmp_path, "/telemetry") if volume == "shared" else {"container": {}}
    options["container"]["env"] = [FAILURES]
    retries = {"backoffLimit": None, "backoffLimitPerIndex": 1}
    team.apply(team.resource(), team.job("ranks", RESUMING, ranks=4, **options, **retries))
    team.kubectl("delete", "pod", team.paused("ranks", "a", rank=2)["metadata"]["name"], "--wait=false")
    for rank in (0, 1, 3):
        team.resume("ranks", "a", rank)

    folder = team.folder("ranks")
    with team.tensorboard() as board:
        assert team.outcome("ranks") == "Complete"
        for rank in RANKS:
            assert board.steps_through(99, f"{folder}/rank-{rank}") == list(range(100))
            values = [value for _, value in board.curve(f"{folder}/rank-{rank}")]
            assert values == pytest.approx([rank + 1 / (step + 1) for step in range(100)])
        assert sorted(board.runs()) == [f"{folder}/rank-{rank}" for rank in RANKS]
    assert len([name for name in stored(team, "ranks") if "config" in name]) == 1
    attempts = [record["identity"].get("attempt", 0) for record in stored_records(team, f"{folder}/rank-2")]
    assert sorted(attempts) == [0, 1]
    run = run_when(team, "ranks", lambda run: "endedAt" in run and run["pods"]["total"] == 5)
    assert (run["state"], run["message"], sink(run, "events")["lastStep"]) == ("Complete", "", 99)
    training_run(team, "ranks", lambda run: (run["delivery"], run["pods"]["total"]) == ("Complete", 5))
    assert not re.search("Lost|Left out|Next", cli(team, "status"))


def test_status_names_the_rank_that_failed_first_after_its_pods_are_gone(team):
    team.apply(
        team.resource(console={"level": "INFO"}), team.job("crash", ranks=4, container=shell(CRASHING))
    )
    culprit = [team.paused("crash", "a", rank) for rank in RANKS][2]["metadata"]["name"]
    team.resume("crash", "a", rank=2)
    assert team.outcome("crash") == "Failed"
    folder = team.folder("crash")
    team.kubectl("delete", "job", "crash")
    wait_for(lambda: not team.pods(), "the pods to be gone")
    run = ended_run(team, "crash")
    assert (run["state"], run["pods"]["complete"]) == ("Complete", 4)

    training_run(team, "crash", lambda run: run["pods"].get("complete") == 4 and "endedAt" in run)
    report = cli(team, "status", "crash")
    assert f"Job {folder}  Failed" in report
    assert f"Failed first: rank 2, pod {culprit}, node " in report
    last_lines = [
        "rank 2 is up",
        "paused at a",
        "DEBUG allocating 80 GB",
        "RuntimeError: out of memory [rank 2]",
    ]
    assert [line.strip()[2:] for line in report.splitlines() if line.strip().startswith("| ")] == last_lines
    (resource,) = json.loads(cli(team, "status", "--output=json"))
    assert resource["status"]["runs"][0]["firstFailure"]["lastLines"] == last_lines
    for rank in RANKS:
        assert archived_lines(team, f"{folder}/rank-{rank}")[0] == f"rank {rank} is up"
        assert [record["final"] for record in stored_records(team, f"{folder}/rank-{rank}")] == [True]


def test_pods_on_the_hosts_network_check_in_and_deliver_to_a_folder_on_a_volume(team, tmp_path):
    options = host_volume(tmp_path, "/results")
    options["pod"]["hostNetwork"] = True
    resource = team.resource()
    resource["spec"]["storage"] = {"url": "file:///results/runs"}
    script = "log(range(50)); pause('a'); log(range(50, 100))"
    team.apply(resource, team.job("hosted", script, ranks=2, **options))
    run_when(team, "hosted", lambda run: run["pods"]["running"] == 2 and sink(run, "events").get("lastStep"))
    for rank in (0, 1):
        team.resume("hosted", "a", rank)

    run = ended_run(team, "hosted")
    below = f"runs/{team.namespace}/{team.folder('hosted')}"
    assert (run["state"], run["location"]) == ("Complete", f"file:///results/{below}")
    for rank in (0, 1):
        folder = tmp_path / below / f"rank-{rank}"
        assert TensorBoard(str(folder)).steps() == list(range(100))
