"""One region's Vertex AI API. Each call is one request: callers decide about pacing and retries."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlencode

from google.longrunning import operations_pb2  # type: ignore[import-untyped]

from runtelemetry.contract.names import VERTEX_ENDPOINT_VARIABLE
from runtelemetry.google_api import open_channel
from runtelemetry.vertex import ids
from runtelemetry.vertex.sdk import message

TIMEOUT_SECONDS = 30

_TENSORBOARD = "google.cloud.aiplatform.v1.TensorboardService"
_METADATA = "google.cloud.aiplatform.v1.MetadataService"
_OPERATIONS = "google.longrunning.Operations"

# For each method: its service, the field that Google routes by, and its reply, where we read that.
_METHODS = {
    "GetOperation": (_OPERATIONS, "name", "Operation"),
    "CreateTensorboard": (_TENSORBOARD, "parent", "Operation"),
    "GetTensorboard": (_TENSORBOARD, "name", "Tensorboard"),
    "ListTensorboards": (_TENSORBOARD, "parent", "ListTensorboardsResponse"),
    "DeleteTensorboard": (_TENSORBOARD, "name", None),
    "CreateTensorboardExperiment": (_TENSORBOARD, "parent", None),
    "ListTensorboardExperiments": (_TENSORBOARD, "parent", "ListTensorboardExperimentsResponse"),
    "BatchCreateTensorboardRuns": (_TENSORBOARD, "parent", None),
    "BatchCreateTensorboardTimeSeries": (_TENSORBOARD, "parent", "BatchCreateTensorboardTimeSeriesResponse"),
    "ListTensorboardTimeSeries": (_TENSORBOARD, "parent", "ListTensorboardTimeSeriesResponse"),
    "WriteTensorboardExperimentData": (_TENSORBOARD, "tensorboard_experiment", None),
    "CreateMetadataStore": (_METADATA, "parent", None),
    "CreateContext": (_METADATA, "parent", None),
    "GetContext": (_METADATA, "name", "Context"),
    "UpdateContext": (_METADATA, "context.name", None),
    "CreateArtifact": (_METADATA, "parent", None),
    "AddContextChildren": (_METADATA, "context", None),
    "AddContextArtifactsAndExecutions": (_METADATA, "context", None),
}


class Api:
    def __init__(self, region: str) -> None:
        self._channel = open_channel(VERTEX_ENDPOINT_VARIABLE, f"{ids.host(region)}:443")

    def call(self, method: str, **fields: Any) -> Any:
        return self.send(method, request(method, **fields))

    def send(self, method: str, body: Any, timeout: float = TIMEOUT_SECONDS) -> Any:
        """Raises grpc.RpcError."""
        service, routed_by, reply = _METHODS[method]
        resource = body
        for field in routed_by.split("."):
            resource = getattr(resource, field)
        stub: Any = self._channel.unary_unary(f"/{service}/{method}")
        routing = ("x-goog-request-params", urlencode({routed_by: resource}, safe="/"))
        answer = stub(body.SerializeToString(), timeout=timeout, metadata=(routing,))
        return reply and _message_class(reply).FromString(answer)

    def close(self) -> None:
        self._channel.close()


def request(method: str, **fields: Any) -> Any:
    return _message_class(f"{method}Request")(**fields)


def pages(call: Callable[..., Any], method: str, parent: str) -> Iterator[Any]:
    token = ""
    while True:
        page = call(method, parent=parent, page_size=1000, page_token=token)
        yield page
        if not (token := page.next_page_token):
            return


def _message_class(name: str) -> Any:
    return getattr(operations_pb2, name, None) or message(name)
