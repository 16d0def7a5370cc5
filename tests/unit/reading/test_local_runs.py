"""Runs that this machine remembers, with no cluster to ask."""

import shutil

import msgspec
import pytest

import runtelemetry
from runtelemetry.errors import ServiceError
from runtelemetry.reading.local_runs import LocalRun, state_home
from runtelemetry.stores.folder import FolderStore
from testkit.run_folders import EVENTS, points, put_pod

COMMANDS = ("status", "runs", "logs", "export")


@pytest.fixture(autouse=True)
def remembered(store, tmp_path, monkeypatch):
    """The run llama can be read, and the store of llama-2 is down."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    put_pod(store, "rank-0", "a")
    store.put(f"rank-0/{EVENTS}", points([1]))
    for name in ("llama", "llama-2"):
        (state_home() / name).mkdir(parents=True)
        run = LocalRun(name, f"file://{tmp_path}/{name}", "", "demo", "research")
        (state_home() / name / "run.json").write_bytes(msgspec.json.encode(run))
    folders = FolderStore.folders

    def unless_down(self, *folder):
        if self.url().endswith("llama-2"):
            raise ServiceError("the store is down")
        return folders(self, *folder)

    monkeypatch.setattr(FolderStore, "folders", unless_down)


@pytest.mark.parametrize("command", COMMANDS)
def test_what_this_machine_knows_comes_before_the_clusters_problem(cli, command, tmp_path):
    shutil.rmtree(tmp_path / "llama")
    causes = {"llama-2": "the store is down", "lama": "did you mean 'llama'", "llama": "does not hold it"}
    for name, cause in causes.items():
        errors = cli(command, name, code=1).stderr
        assert errors.index(cause) < errors.index("cannot use")


def test_a_table_is_not_made_without_a_run_that_matches(cli):
    result = cli("export", "llama*", code=1)
    assert result.stdout == "" and "the store is down" in result.stderr
    for name in ("llama*", "llama-2"):
        with pytest.raises(ServiceError, match="the store is down"):
            runtelemetry.read_scalars(name)
    assert list(runtelemetry.read_scalars("llama")["step"]) == [1]


def test_other_readers_are_warned(cli, store):
    put_pod(store, "rank-0", "a", consoles={"train": [b"hello\n"]})
    result = cli("logs", "llama*")
    assert result.stdout == "hello\n" and result.stderr.startswith("warning: file://")
