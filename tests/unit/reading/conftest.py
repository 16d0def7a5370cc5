import pytest

from runtelemetry.stores import open_store


@pytest.fixture
def store(tmp_path):
    """An empty run's folder."""
    (tmp_path / "llama").mkdir()
    return open_store(f"file://{tmp_path}/llama")
