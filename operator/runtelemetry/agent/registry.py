"""The sinks that there are. A new one needs a module with `create(context) -> Sink`, and a row here."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import NamedTuple

from runtelemetry.agent.context import Context, Sink
from runtelemetry.agent.sources.files import WatchedFile
from runtelemetry.contract.record import SinkName
from runtelemetry.contract.settings import Settings


class SinkType(NamedTuple):
    wanted: Callable[[Settings], object]
    takes: Callable[[WatchedFile], bool]  # which watched files its feed receives
    create: Callable[[Context], Sink]


def _in_module(name: str) -> Callable[[Context], Sink]:
    """Imported late, in its own thread: an unused sink costs nothing, and a broken one only itself."""

    def create(context: Context) -> Sink:
        sink: Sink = import_module(f"runtelemetry.agent.sinks.{name}").create(context)
        return sink

    return create


def _is_events_or_profile(file: WatchedFile) -> bool:
    return file.kind == "events" or "/plugins/profile/" in f"/{file.relative}"


SINKS: Mapping[SinkName, SinkType] = {
    "events": SinkType(lambda s: s.storage, lambda f: f.kind == "events", _in_module("events")),
    "artifacts": SinkType(lambda s: s.storage, lambda f: f.kind != "events", _in_module("artifacts")),
    "console": SinkType(lambda s: s.storage and s.console, lambda f: False, _in_module("console")),
    "vertex": SinkType(lambda s: s.vertex, _is_events_or_profile, _in_module("vertex")),
    "cloudLogging": SinkType(
        lambda s: s.cloud_logging, lambda f: f.kind == "log", _in_module("cloud_logging")
    ),
}
