import pytest


@pytest.fixture
def logs(tmp_path):
    """The folder that a trainer writes to."""
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"
