"""A real MLflow tracking server on SQLite, and what its page would show."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from dev import REPOSITORY
from dev.processes import background, free_port
from dev.tools import python_with

# Without these, MLflow reports to its makers and fetches a catalog of models.
OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


def mlflow_python() -> Path:
    return python_with(REPOSITORY / "requirements/mlflow.txt")


@dataclass(frozen=True)
class MlflowServer:
    url: str

    def get(self, route: str, **query):
        with urlopen(f"{self.url}/api/2.0/mlflow/{route}?{urlencode(query)}", timeout=60) as answer:
            return json.load(answer)

    def post(self, route: str, **fields):
        headers = {"Content-Type": "application/json"}
        request = Request(f"{self.url}/api/2.0/mlflow/{route}", json.dumps(fields).encode(), headers)
        with urlopen(request, timeout=60) as answer:
            return json.load(answer)

    def runs(self, experiment: str) -> list[dict]:
        """Each is a run's info, with its `tags`, `params` and latest `metrics` by key."""
        found = self.get("experiments/get-by-name", experiment_name=experiment)["experiment"]
        return [
            run["info"]
            | {
                part: {each["key"]: each.get("value") for each in run["data"].get(part, ())}
                for part in ("tags", "params", "metrics")
            }
            for run in self.post("runs/search", experiment_ids=[found["experiment_id"]]).get("runs", ())
        ]

    def points(self, run: dict, key: str) -> list[dict]:
        """Every point of a curve, by step. One that was stored twice is there twice."""
        history = self.get("metrics/get-history", run_id=run["run_id"], metric_key=key, max_results=25_000)
        return sorted(history.get("metrics", ()), key=lambda point: point["step"])

    def curves(self, run: dict) -> dict[str, list[int]]:
        return {key: [point["step"] for point in self.points(run, key)] for key in run["metrics"]}


@contextmanager
def running_mlflow(
    host: str = "127.0.0.1", port: int | None = None, folder: Path | None = None
) -> Iterator[MlflowServer]:
    """It ends by SIGKILL. Data in a given `folder` outlasts it."""
    port = port or free_port()
    server = MlflowServer(f"http://{host}:{port}")
    # This is the one worker that `mlflow server` would start. By itself it starts in half the time.
    command = [mlflow_python(), "-m", "uvicorn", "mlflow.server.fastapi_app:app", "--host", host]
    with nullcontext(folder) if folder else tempfile.TemporaryDirectory(prefix="mlflow-") as folder:
        settings = {
            "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{folder}/mlflow.db",
            "_MLFLOW_SERVER_ARTIFACT_ROOT": f"{folder}/artifacts",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "PYTHONDONTWRITEBYTECODE": "",
        }
        with background(
            [*command, "--port", port],
            log=Path(folder, "mlflow.log"),
            ready=lambda: server.get("experiments/get", experiment_id=0),
            env=os.environ | OFFLINE | settings,
            cwd=folder,
        ):
            yield server
