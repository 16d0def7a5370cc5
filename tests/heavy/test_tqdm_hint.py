"""A container that cannot be wrapped gets a variable for tqdm. A wrong value would crash the trainer."""

import json
import sys

import pytest

from dev import CACHE, exclusively
from dev.processes import run
from runtelemetry.contract import names

LOOP = "import time, tqdm\nfor _ in tqdm.trange(10): time.sleep(0.11)\nprint(tqdm.__version__)"
MANIFESTS = [
    {
        "apiVersion": names.API_VERSION,
        "kind": "RunTelemetry",
        "metadata": {"name": "calm"},
        "spec": {"console": {"progressInterval": "30s"}},
    },
    {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "trainer", "labels": {names.NAME_LABEL: "calm"}},
        "spec": {"containers": [{"name": "trainer", "image": "entrypoint-only"}]},
    },
]


@pytest.fixture(scope="module")
def hints():
    done = run(
        sys.executable, "-m", "runtelemetry", "explain", "-f", "-", "-o", "json", stdin=json.dumps(MANIFESTS)
    )
    variables = json.loads(done.stdout)[0]["pod"]["spec"]["containers"][0]["env"]
    return {each["name"]: each["value"] for each in variables if each["name"].startswith("TQDM_")}


@pytest.mark.parametrize(("version", "frames"), [("4.65.2", 12), ("4.66.0", 2), ("4.67.1", 2), ("4.70.2", 2)])
def test_the_hint_is_safe_on_every_tqdm_and_heeded_from_4_66(hints, version, frames):
    folder = CACHE / f"tqdm-{version}"
    with exclusively("heavy"):
        if not folder.exists():
            run(sys.executable, "-m", "uv", "pip", "install", "--target", folder, f"tqdm=={version}")
    assert hints == {"TQDM_MININTERVAL": "30"}
    done = run(sys.executable, "-S", "-c", LOOP, env=hints | {"PYTHONPATH": str(folder)})
    assert (done.stdout.strip(), done.stderr.count("/10 [")) == (version, frames)
