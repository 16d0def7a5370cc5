"""`runtelemetry run` and `sync`, as a user types them."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from runtelemetry.agent.sources.records import MAX_RECORD_BYTES, frame
from runtelemetry.cli.local.settings import rank_and_world_size
from runtelemetry.contract import names
from testkit import wait_for
from testkit.event_files import NAME, TensorBoard, header, point, write
from testkit.fakes.vertex import PROJECT, FakeVertex

TRAINER = """
import os, sys
from tensorboardX import SummaryWriter
with SummaryWriter(os.environ["RUNTELEMETRY_DIR"]) as writer:
    for step in range(20):
        writer.add_scalar("loss", 1 / (step + 1), step)
        print(f"completed step: {step}, loss: 1")
print(sys.argv[1:], os.environ["TENSORBOARD_LOGGING_DIR"])
"""


@pytest.fixture
def launch(tmp_path):
    def launch(verb, *words, spec=None, env=None, **options):
        spec = {"storage": {"url": f"file://{tmp_path}/bucket"}} | (spec or {})
        resource = {"apiVersion": names.API_VERSION, "kind": "RunTelemetry", "metadata": {"name": "demo"}}
        (tmp_path / "rt.json").write_text(json.dumps(resource | {"spec": spec}))
        return subprocess.Popen(
            [sys.executable, "-m", "runtelemetry", verb, "-f", "rt.json", *map(str, words)],
            cwd=tmp_path,
            env=os.environ | {"XDG_STATE_HOME": f"{tmp_path}/state"} | (env or {}),
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )

    return launch


@pytest.fixture
def command(launch):
    def command(*words, **options):
        with launch(*words, **options) as process:
            out, errors = process.communicate()
        return process.returncode, out, errors

    return command


@pytest.fixture
def steps(tmp_path):
    return lambda run, rank=0: TensorBoard(f"{tmp_path}/bucket/default/{run}/rank-{rank}").steps()


def test_run_ships_a_real_trainer_and_throttles_its_console(command, steps, tmp_path):
    code, out, errors = command(
        *("run", "--name", "first", "--", sys.executable, "-c", TRAINER, "--name", "a b"),
        spec={"console": {"logInterval": 10}},
        env={"TENSORBOARD_LOGGING_DIR": "mine", "SLURM_PROCID": "3", "SLURM_NTASKS": "4"},
    )
    assert (code, steps("first", rank=3)) == (0, list(range(20)))
    assert "['--name', 'a b'] mine" in out and out.count("completed step") == 3
    assert next(tmp_path.glob("bucket/**/*.log")).read_text().count("completed step") == 20
    assert "nothing was left behind" in errors


@pytest.mark.parametrize(("words", "code"), [(["sh", "-c", "exit 42"], 42), (["no-such-trainer"], 127)])
def test_run_exits_with_the_commands_code(command, words, code):
    assert command("run", "--", *words)[0] == code


@pytest.mark.parametrize("spec", [{}, {"console": {"level": "INFO"}}], ids=["bare", "relayed"])
def test_run_passes_sigterm_on_and_still_flushes(launch, tmp_path, spec):
    script = 'echo x > "$RUNTELEMETRY_DIR/last"; echo ready; exec sleep 300'
    with launch("run", "--name", "r", "--", "sh", "-c", script, spec=spec) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == 143
    assert (tmp_path / "bucket/default/r/rank-0/last").exists()


def test_a_module_on_the_trainers_path_is_the_trainers_alone(command, tmp_path):
    write(tmp_path / "theirs/yaml.py", b"OWNER = 'trainer'")
    words = "run", "--", sys.executable, "-c", "import yaml; print(yaml.OWNER)"
    assert command(*words, env={"PYTHONPATH": "theirs"})[:2] == (0, "trainer\n")


def test_a_broken_store_fails_sync_but_not_run_and_sync_sends_the_rest(
    command, launch, steps, watched, tmp_path
):
    write(watched / NAME, header(), point(1))
    write(tmp_path / "bucket", b"a file, where a folder should be")
    with launch("sync", "--name", "other", watched) as sync:
        code, _, errors = command("run", "--dir", watched, "--", "true")
        assert "NOT SENT" in sync.communicate()[0] and sync.returncode == 1
    assert code == 0 and f"runtelemetry sync -f rt.json --name demo-watched {watched}" in errors
    (tmp_path / "bucket").unlink()
    assert (command("sync", watched)[0], steps("demo-watched")) == (0, [1])


def test_a_second_sync_sends_only_what_is_new(command, steps, watched):
    write(watched / NAME, header(), point(1))
    write(watched / "trace.json", b"{}")
    assert command("sync", watched)[0] == 0
    write(watched / NAME, point(2))
    code, out, _ = command("sync", watched)
    assert (code, steps("demo-watched")) == (0, [1, 2])
    assert "events        sent 1 item " in out and "artifacts     nothing new" in out
    assert sorted(path.name for path in watched.iterdir()) == [NAME, "trace.json"]


def test_sync_follows_until_sigterm_and_keeps_a_second_one_out(launch, command, steps, watched):
    with launch("sync", "--follow", watched, spec={"flushInterval": "1s"}) as process:
        try:
            write(watched / NAME, header(), point(1))
            wait_for(lambda: steps("demo-watched") == [1], ignoring=Exception)
            code, _, errors = command("sync", watched)
            assert code == 2 and "another runtelemetry is sending" in errors
            write(watched / NAME, point(2))
        finally:
            process.send_signal(signal.SIGTERM)
        process.communicate()
    assert (process.returncode, steps("demo-watched")) == (0, [1, 2])


def test_sync_draws_a_bar_on_a_terminal(launch, watched):
    write(watched / NAME, header())
    ours, theirs = pty.openpty()
    drawn = b""
    with launch("sync", watched, stderr=theirs, env={"TERM": "xterm"}) as process, suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            drawn += chunk
        process.communicate()
    os.close(ours)
    assert b"Sending" in drawn


def test_sync_provisions_vertex_and_thins(command, watched):
    write(watched / NAME, header(), *map(point, range(25)))
    with FakeVertex() as fake:
        spec = {"storage": None, "vertex": {"project": PROJECT}, "logInterval": 10}
        assert (
            command("sync", watched, spec=spec, env={names.VERTEX_ENDPOINT_VARIABLE: fake.endpoint})[0] == 0
        )
        assert len(fake.instances()) == 1
        assert [sorted(points) for points in fake.scalars().values()] == [[0, 10, 20, 24]]


def test_mistakes_are_refused_before_anything_runs(command, tmp_path):
    code, _, errors = command("sync", "missing")
    assert code == 2 and "missing is not a folder" in errors
    code, _, errors = command("run", "--", "touch", "ran", spec={"flushIntervall": "1s"})
    assert code == 2 and "flushInterval" in errors and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, (0, 1)),
        ({"RANK": "5", "WORLD_SIZE": "8", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"}, (5, 8)),
        ({"RANK": "", "SLURM_PROCID": "2"}, (2, 3)),
    ],
)
def test_rank_and_world_size(environment, expected):
    assert rank_and_world_size(environment) == expected


def test_a_loss_that_a_killed_sync_had_counted_is_reported_once_by_the_next(launch, command, steps, watched):
    write(watched / NAME, header(), point(1))
    write(watched / f"{NAME}.large", frame(bytes(MAX_RECORD_BYTES + 1)), point(2))
    with launch("sync", "--follow", watched) as process:
        try:
            wait_for(lambda: steps("demo-watched") == [1, 2], ignoring=Exception)
        finally:
            process.kill()
    code, out, _ = command("sync", watched)
    assert code == 1 and "LOST, oversized" in out
    assert command("sync", watched)[0] == 0


def test_a_file_that_is_still_torn_fails_every_sync(command, watched):
    write(watched / NAME, header(), point(1)[:-3])
    assert [command("sync", watched)[0] for _ in range(2)] == [1, 1]


def test_ranks_on_one_host_have_default_folders_of_their_own(command, steps, tmp_path):
    for rank in range(2):
        write(tmp_path / "events", header(), point(rank))
        words = "run", "--", "sh", "-c", f'mv events "$RUNTELEMETRY_DIR/{NAME}"'
        code, _, errors = command(*words, env={"RANK": str(rank), "WORLD_SIZE": "2"})
        assert (code, steps("demo-run", rank)) == (0, [rank]) and "--name" not in errors
    assert sorted(os.listdir(tmp_path / "telemetry")) == ["demo-run.rank-0", "demo-run.rank-1"]  # noqa: PTH208
    assert not list(tmp_path.glob("bucket/**/claims"))


def test_a_derived_name_that_merges_two_folders_is_warned_of(command, tmp_path):
    for name in "ab":
        write(tmp_path / name / "logs" / NAME, header(), point(1))
    assert "--name" not in command("sync", "a/logs")[2]
    code, _, errors = command("sync", "b/logs")
    assert code == 0 and f"{tmp_path}/a/logs" in errors and "--name" in errors
    assert "--name" not in command("sync", "b/logs", "--name", "demo-logs")[2]


def test_logs_of_a_silent_trainer_blames_no_setting(command, tmp_path):
    assert command("run", "--name", "quiet", "--", "true", spec={"console": {"level": "INFO"}})[0] == 0
    words = [sys.executable, "-m", "runtelemetry", "logs", f"{tmp_path}/bucket/default/quiet"]
    errors = subprocess.run(words, capture_output=True, text=True).stderr
    assert "nothing was archived for rank 0 of run quiet;" in errors and "spec.storage" not in errors


def test_a_run_that_was_killed_outright_is_not_listed_as_running(launch, command, tmp_path):
    def listed():
        words = [sys.executable, "-m", "runtelemetry", "runs", f"{tmp_path}/bucket", "-o", "json"]
        environment = os.environ | {"XDG_STATE_HOME": f"{tmp_path}/state"}
        runs = json.loads(subprocess.run(words, capture_output=True, env=environment, check=True).stdout)
        return [(run["delivery"], [each["state"] for each in run["history"]]) for run in runs]

    words, spec = ("run", "--name", "mine", "--"), {"console": {}}
    with launch(*words, "sh", "-c", "echo up; sleep 600", spec=spec, start_new_session=True) as process:
        try:
            process.stdout.readline()
            wait_for(lambda: listed() == [("Running", ["Running"])], ignoring=subprocess.CalledProcessError)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert listed() == [("Incomplete", ["Ended"])]
    command(*words, "true", spec=spec)
    assert listed() == [("Complete", ["Failed", "Succeeded"])]
