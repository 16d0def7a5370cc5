"""One region's Vertex AI API. Each call is one request: callers decide about pacing and retries."""

from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar, cast
from urllib.parse import urlencode

from google.longrunning import operations_pb2  # type: ignore[import-untyped]

from runtelemetry.contract.names import VERTEX_ENDPOINT_VARIABLE
from runtelemetry.google_api import open_channel
from runtelemetry.vertex import ids
from runtelemetry.vertex.messages import Page
from runtelemetry.vertex.rpc import Method
from runtelemetry.vertex.sdk import message

TIMEOUT_SECONDS = 30
PAGE_SIZE = 1000

P = ParamSpec("P")
R = TypeVar("R")
SomePage = TypeVar("SomePage", bound=Page)


class Api:
    def __init__(self, region: str) -> None:
        self._channel = open_channel(VERTEX_ENDPOINT_VARIABLE, f"{ids.host(region)}:443")

    def call(self, method: Method[P, R], /, *none: P.args, **fields: P.kwargs) -> R:
        return self.send(method, request(method, *none, **fields))

    def send(self, method: Method[P, R], body: Any, timeout: float = TIMEOUT_SECONDS) -> R:
        """Raises grpc.RpcError."""
        resource = body
        for field in method.routed_by.split("."):
            resource = getattr(resource, field)
        stub: Any = self._channel.unary_unary(f"/{method.service}/{method.name}")
        routing = ("x-goog-request-params", urlencode({method.routed_by: resource}, safe="/"))
        answer = stub(body.SerializeToString(), timeout=timeout, metadata=(routing,))
        return cast(R, method.reply and _message_class(method.reply).FromString(answer))

    def close(self) -> None:
        self._channel.close()


def request(method: Method[P, R], /, *_: P.args, **fields: P.kwargs) -> Any:
    return _message_class(f"{method.name}Request")(**fields)


def pages(fetch: Callable[[str], SomePage]) -> Iterator[SomePage]:
    token = ""
    while True:
        page = fetch(token)
        yield page
        if not (token := page.next_page_token):
            return


def _message_class(name: str) -> Any:
    return getattr(operations_pb2, name, None) or message(name)
