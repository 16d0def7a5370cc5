"""Vertex AI and Cloud Logging. Each begins with the probe that rank 0 makes when it starts."""

import secrets
from functools import cache, partial

from runtelemetry.agent.sinks import cloud_logging
from runtelemetry.agent.sinks.vertex.calls import GRANT
from runtelemetry.agent.sinks.vertex.probe import probe
from runtelemetry.cli.check.step import Step, Steps
from runtelemetry.contract.settings import Settings
from runtelemetry.google_api import translated
from runtelemetry.vertex import ids, rpc
from runtelemetry.vertex.api import Api


def vertex_steps(settings: Settings) -> Steps:
    vertex = settings.vertex
    assert vertex
    api = cache(partial(Api, vertex.region))

    def list_instances() -> str:
        probe(api(), vertex)
        return "Writing was not tried, since vertex.tensorboard names no instance."

    if not vertex.tensorboard:
        yield Step("list instances", list_instances)
        return
    instance = ids.instance(vertex.project, vertex.region, vertex.tensorboard)
    name = f"runtelemetry-check-{secrets.token_hex(6)}"

    def create() -> None:
        with translated(GRANT):
            api().call(
                rpc.create_tensorboard_experiment,
                parent=instance,
                tensorboard_experiment_id=name,
                tensorboard_experiment={"display_name": name},
            )

    def delete() -> None:
        with translated(GRANT):
            api().call(rpc.delete_tensorboard_experiment, name=f"{instance}/experiments/{name}")

    if (yield Step("find the instance", lambda: probe(api(), vertex))) and (yield Step("write", create)):
        yield Step("clean up", delete, without=f"the empty experiment {name} is left; runs do not delete")


def logging_steps(settings: Settings) -> Steps:
    yield Step("write, as a dry run", partial(cloud_logging.probe, settings))
