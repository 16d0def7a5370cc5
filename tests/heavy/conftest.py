"""The frameworks live in a venv of their own, and run only as trainers, in processes of their own."""

import os
import sys
from pathlib import Path

import pytest

from dev import CACHE, exclusively
from dev.processes import run

REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def pytest_collection_modifyitems(items):
    for item in items:
        if REQUIREMENTS.parent in item.path.parents:
            item.add_marker(pytest.mark.timeout(1800))  # The first test installs them.


@pytest.fixture(scope="session")
def heavy_python():
    venv = CACHE / "heavy"
    python, installed = venv / "bin/python", venv / REQUIREMENTS.name
    with exclusively("heavy"):
        if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
            run(sys.executable, "-m", "venv", venv)
            run(python, "-m", "pip", "install", "--compile", "-r", REQUIREMENTS)
            installed.write_text(REQUIREMENTS.read_text())
    return python


@pytest.fixture
def trainer_environment():
    """Offline, and on the CPU, whose libraries ask no metadata server about accelerators."""
    return os.environ | {"HF_HUB_OFFLINE": "1", "JAX_PLATFORMS": "cpu", "KERAS_BACKEND": "jax"}
