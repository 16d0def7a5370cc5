"""MLflow. No experiment is made here, since a deleted one would keep its name from the runs."""

from functools import cache, partial

from runtelemetry.cli.check.step import Step, Steps
from runtelemetry.contract.settings import Settings
from runtelemetry.errors import MissingError
from runtelemetry.mlflow.client import Client
from runtelemetry.templates import identity_fields, render

_REMEDY = "Set MLFLOW_TRACKING_TOKEN, or _USERNAME and _PASSWORD, for a user who may edit the experiment."


def steps(settings: Settings) -> Steps:
    assert settings.mlflow
    client = cache(partial(Client, settings.mlflow.tracking_uri))
    name = render(settings.mlflow.experiment, identity_fields(settings.identity))
    experiment = run = ""

    def find() -> str | None:
        nonlocal experiment
        try:
            reply = client().get("experiments/get-by-name", experiment_name=name)
        except MissingError:
            return f"Writing was not tried, since the first run will create the experiment {name}."
        experiment = reply["experiment"]["experiment_id"]
        return None

    def write() -> None:
        nonlocal run
        reply = client().post("runs/create", experiment_id=experiment, run_name="runtelemetry-check")
        run = reply["run"]["info"]["run_id"]

    def delete() -> None:
        client().post("runs/delete", run_id=run)

    yield Step("find the experiment", find, _REMEDY)
    if experiment and (yield Step("write", write, _REMEDY)):
        yield Step("clean up", delete, without="this check, and pods that race, leave an empty run")
