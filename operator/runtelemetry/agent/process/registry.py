"""The sinks that there are. A new one needs a module with `create(context) -> Job`, and a row here."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import NamedTuple

from runtelemetry.agent.discovery.files import WatchedFile, is_for_tensorboard
from runtelemetry.agent.pipeline.context import Context, Job
from runtelemetry.contract.settings import Settings


class SinkType(NamedTuple):
    destination: Callable[[Settings], object]  # Its settings, which are None if the sink is not wanted.
    takes: Callable[[WatchedFile], bool] | None  # Which watched files it gets. None if it finds its own.
    create: Callable[[Context], Job]


def _in_module(name: str) -> Callable[[Context], Job]:
    """It is imported late, in its own thread: an unused sink costs nothing, and a broken one only itself."""

    def create(context: Context) -> Job:
        job: Job = import_module(f"runtelemetry.agent.sinks.{name}").create(context)
        return job

    return create


SINKS: Mapping[str, SinkType] = {
    "events": SinkType(lambda s: s.storage, lambda f: f.kind == "events", _in_module("events")),
    "artifacts": SinkType(lambda s: s.storage, lambda f: f.kind != "events", _in_module("artifacts")),
    "console": SinkType(lambda s: s.console and s.storage, None, _in_module("console")),
    "vertex": SinkType(lambda s: s.vertex, is_for_tensorboard, _in_module("vertex")),
    "cloudLogging": SinkType(
        lambda s: s.cloud_logging, lambda f: f.kind == "log", _in_module("cloud_logging")
    ),
    "mlflow": SinkType(lambda s: s.mlflow, lambda f: f.kind == "events", _in_module("mlflow")),
}
