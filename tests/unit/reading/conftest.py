import pytest
from typer.testing import CliRunner

from runtelemetry.cli.app import app
from runtelemetry.reading import lookup
from runtelemetry.stores import open_store
from runtelemetry.stores.folder import FolderStore


@pytest.fixture
def store(tmp_path):
    """An empty run's folder."""
    (tmp_path / "llama").mkdir()
    return open_store(f"file://{tmp_path}/llama")


@pytest.fixture
def cli(tmp_path):
    def invoke(*arguments, code=0):
        variables = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, env=variables)
        assert result.exit_code == code, result.output
        return result

    return invoke


@pytest.fixture
def found(monkeypatch):
    """The runs that every name means, in place of a cluster."""
    runs = []
    monkeypatch.setattr(lookup, "find", lambda *_: list(runs))
    return runs


@pytest.fixture
def fetched(monkeypatch):
    """The key and the size of each read."""
    reads, get = [], FolderStore.get

    def counted(self, key, *span):
        data = get(self, key, *span)
        reads.append((key, len(data)))
        return data

    monkeypatch.setattr(FolderStore, "get", counted)
    return reads
