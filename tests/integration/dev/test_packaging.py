"""The package works outside the checkout, and the pins match what it asks for."""

import site
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from dev import REPOSITORY
from dev.processes import run

QUICKSTART = REPOSITORY / "examples" / "quickstart"
PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())


def wheel(folder):
    run(find_uv_bin(), "build", "--system-certs", "--out-dir", folder, REPOSITORY)
    return next(folder.glob("*.whl"))


def git_url(_):
    if not (REPOSITORY / ".git").exists():
        pytest.skip("this copy of the source is not a git clone")
    return f"git+{REPOSITORY.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_installed_command_delivers_a_training_run(source, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    # Dependencies are borrowed. A path named in a .pth file brings no editable install with it.
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    run(find_uv_bin(), "pip", "install", "--system-certs", "--no-deps", "--python", venv, source(tmp_path))
    python, command = venv / "bin" / "python", venv / "bin" / "runtelemetry"
    imported = run(python, "-c", "import runtelemetry; print(runtelemetry.__file__)", cwd=tmp_path).stdout
    assert Path(imported).is_relative_to(venv)

    (tmp_path / "rt.yaml").write_text(
        "apiVersion: runtelemetry.dev/v1alpha1\nkind: RunTelemetry\nmetadata: {name: rt}\n"
        f"spec: {{storage: {{url: '{(tmp_path / 'out').as_uri()}'}}, console: {{level: INFO}}}}\n"
    )
    done = run(
        command, "run", "-f", "rt.yaml", "--dir", "in", "--", python, QUICKSTART / "train.py", cwd=tmp_path
    )
    assert "step 2000" in done.stdout
    (written,), (delivered,) = tmp_path.glob("in/*tfevents*"), tmp_path.glob("out/**/rank-0/*tfevents*")
    assert delivered.stat().st_size > 0.99 * written.stat().st_size
    assert "status" in run(venv / "bin" / "kubectl-runtelemetry", "--help", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("file", "extra"), [("image.txt", []), ("dev.txt", PROJECT["dependency-groups"]["dev"])]
)
def test_the_pins_satisfy_pyproject(file, extra):
    pins = map(Requirement, (REPOSITORY / "requirements" / file).read_text().splitlines())
    versions = {pin.name: next(iter(pin.specifier)).version for pin in pins}
    for wanted in map(Requirement, [*PROJECT["project"]["dependencies"], *extra]):
        version = versions.get(canonicalize_name(wanted.name))
        assert version and version in wanted.specifier, f"{wanted} is not pinned: run `make requirements`"
