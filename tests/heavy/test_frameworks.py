"""Real frameworks under `runtelemetry run`: the recipes, and the output that is hardest on the relay."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dev import REPOSITORY
from dev.processes import free_port, run
from runtelemetry.contract import names
from testkit.fakes.cloud_logging import FakeCloudLogging

RECIPES = REPOSITORY / "examples/recipes"
TRAINERS = Path(__file__).with_name("trainers")


@pytest.fixture
def train(heavy_python, trainer_environment, tmp_path):
    """Runs a script under a spec, with a folder for its bucket. Returns both streams and the archive."""

    def train(spec, *script, buffered=False):
        spec = spec | {"storage": {"url": f"file://{tmp_path}/bucket"}}
        resource = {"apiVersion": names.API_VERSION, "kind": "RunTelemetry", "metadata": {"name": "heavy"}}
        (tmp_path / "rt.yaml").write_text(json.dumps(resource | {"spec": spec}))
        command = [sys.executable, "-m", "runtelemetry", "run", "-f", "rt.yaml", "--name", "job"]
        command += ["--dir", "watched", "--", heavy_python, *script]
        trainer_environment["PYTHONUNBUFFERED"] = "" if buffered else "1"
        done = subprocess.run(command, cwd=tmp_path, env=trainer_environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        archive = b"".join(path.read_bytes() for path in sorted(tmp_path.glob("bucket/**/console/*/*.log")))
        return done.stdout.decode(), done.stderr.decode(), archive.decode()

    return train


@pytest.fixture
def follow_recipe(train):
    def follow(name):
        spec = yaml.safe_load((RECIPES / name / "runtelemetry.yaml").read_text())["spec"]
        return train(spec, RECIPES / name / "train.py")

    return follow


def points_in_bucket(folder, tag):
    return len(curves_in_bucket(folder)[tag])


def curves_in_bucket(folder, from_console=False):
    files = folder.glob("bucket/**/events.out.tfevents.*")
    (events,) = (each for each in files if (each.parent.name == "console") == from_console)
    read = EventAccumulator(str(events)).Reload()
    return {tag: {each.step: each.value for each in read.Scalars(tag)} for tag in read.Tags()["scalars"]}


@pytest.mark.parametrize(
    ("arguments", "buffered", "points", "precision"),
    [
        (["hugging_face"], False, {"train/loss": 151, "train/grad_norm": 151, "eval/loss": 4}, {"rel": 6e-4}),
        (["hugging_face"], True, {"train/loss": 151, "train/grad_norm": 151, "eval/loss": 4}, {"rel": 6e-4}),
        (["lightning"], True, {"train_loss": 120, "val_loss": 6}, {"rel": 6e-3}),
        (["lightning", "7"], True, {"train_loss": 18, "val_loss": 3}, {"rel": 6e-3}),
        (["keras", "1"], True, {"epoch_loss": 4, "epoch_val_mae": 4}, {"abs": 6e-5}),
        (["keras", "2"], True, {"epoch_loss": 4, "epoch_val_mae": 4}, {"abs": 6e-5}),
    ],
)
def test_the_consoles_curves_match_the_frameworks_own(
    train, tmp_path, arguments, buffered, points, precision
):
    train({"console": {"metrics": True}}, TRAINERS / "curves.py", *arguments, buffered=buffered)
    own, ours = curves_in_bucket(tmp_path), curves_in_bucket(tmp_path, from_console=True)
    assert {tag: len(ours[tag]) for tag in points} == points
    for tag in ours:
        if not tag.startswith("batch_"):  # Keras writes these only when it is asked to.
            assert ours[tag] == pytest.approx({step: own[tag][step] for step in ours[tag]}, **precision), tag


def test_the_pytorch_recipe(follow_recipe, tmp_path):
    out, _, archive = follow_recipe("pytorch")
    assert re.findall(r"step (\d+)", out) == ["1", "101", "201", "300"]
    assert archive.count("step ") == points_in_bucket(tmp_path, "loss") == 300


def test_the_lightning_recipe(follow_recipe, tmp_path):
    out, _, archive = follow_recipe("lightning")
    assert out.count("it/s") <= 5 < 600 <= archive.count("it/s")
    assert "300/300" in out.splitlines()[-1]
    assert "\r" not in out
    assert points_in_bucket(tmp_path, "loss") == 300


def test_the_hugging_face_recipe(follow_recipe, tmp_path):
    out, err, archive = follow_recipe("hugging-face")
    assert 3 <= out.count("{'loss'") <= 5
    assert "train_runtime" in out
    assert "300/300" in err
    assert "\r" not in err
    assert archive.count("{'loss'") == points_in_bucket(tmp_path, "train/loss") == 30


def test_a_traceback_in_the_middle_of_lightnings_bar(train):
    out, _, archive = train({"console": {"progressInterval": "30s"}}, TRAINERS / "lightning_crash.py")
    (traceback,) = re.findall(r"Traceback.*?ValueError: a bad batch\n", archive, re.DOTALL)
    assert f"\n{traceback}" in out
    assert len(out.replace(traceback, "").splitlines()) <= 10
    assert "300/300" in out.partition(traceback)[2]


def test_keras(train):
    out, _, archive = train({"console": {"progressInterval": "Never"}}, TRAINERS / "keras_fit.py")
    assert archive.count("/step") > 4
    assert re.findall(r"\d+/\d+", out) == ["1/2", "6000/6000", "2/2", "6000/6000"]


def test_orbaxs_records_pass_goodputs_own_queries(train, heavy_python, trainer_environment, tmp_path):
    spec = {"cloudLogging": {"project": "my-project", "logName": "goodput_{run_name}"}}
    with FakeCloudLogging() as fake:
        trainer_environment[names.LOGGING_ENDPOINT_VARIABLE] = fake.endpoint
        script = (TRAINERS / "orbax_saves.py", tmp_path / "checkpoints")
        _, err, archive = train(spec | {"console": {"level": "WARNING"}}, *script)
        reader = ("-m", "tests.heavy.trainers.goodput_reader", fake.endpoint, "my-project", "job")
        found = json.loads(run(heavy_python, *reader, cwd=REPOSITORY, env=trainer_environment).stdout)

    assert (err.count("'event_type'"), archive.count("'event_type'")) == (0, 4)
    for entries in (found["goodput"], found["badput"]):
        events = [(entry["event_type"], entry["step"]) for entry in entries]
        assert events == [("save", 10), ("save", 20), ("save", 30), ("restore", 30)]
    assert found["blockingSeconds"] > 0


def test_torchrun_gets_a_curve_from_its_console(train, tmp_path):
    spec = yaml.safe_load((RECIPES / "torchrun/runtelemetry.yaml").read_text())["spec"]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    shown, _, archive = train(spec, *launcher, f"--master-port={free_port()}", RECIPES / "torchrun/train.py")
    assert list(curves_in_bucket(tmp_path, from_console=True)["loss"]) == list(range(1, 301))
    assert shown.count("step=") < 10 and archive.count("step=") == 300
