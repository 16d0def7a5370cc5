"""Whether Vertex AI lets this identity in. It changes nothing."""

from runtelemetry.agent.sinks.early_probe import PROBE_SECONDS
from runtelemetry.agent.sinks.vertex.calls import GRANT
from runtelemetry.contract.settings import Vertex
from runtelemetry.errors import MissingError
from runtelemetry.google_api import translated
from runtelemetry.vertex import ids, rpc
from runtelemetry.vertex.api import Api, request


def probe(api: Api, vertex: Vertex) -> None:
    try:
        with translated(GRANT):
            if vertex.tensorboard:
                name = ids.instance(vertex.project, vertex.region, vertex.tensorboard)
                api.send(rpc.get_tensorboard, request(rpc.get_tensorboard, name=name), PROBE_SECONDS)
            else:
                parent, method = ids.location(vertex.project, vertex.region), rpc.list_tensorboards
                api.send(method, request(method, parent=parent, page_size=1), PROBE_SECONDS)
    except MissingError as error:
        raise MissingError(f"{error} (check vertex.project, vertex.region and vertex.tensorboard)") from error
