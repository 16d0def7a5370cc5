"""MLflow's REST API. Its own client would take more memory than the whole agent."""

import base64
import os
import ssl
from http.client import HTTPException
from typing import Any
from urllib import request
from urllib.parse import urlencode

import msgspec

from runtelemetry.contract.secrets import HIDDEN, scrub
from runtelemetry.errors import ConflictError, DeniedError, MissingError, RejectedError, ServiceError
from runtelemetry.stores import secret

TIMEOUT_SECONDS = 20
_MOST_REPLY_BYTES = 16 * 2**20
# Only MLflow's own word can reject data. A proxy's 400 or 404 says that the address is wrong.
_ERRORS = {
    "INVALID_PARAMETER_VALUE": RejectedError,
    "RESOURCE_DOES_NOT_EXIST": MissingError,
    "RESOURCE_ALREADY_EXISTS": ConflictError,
}


class Client:
    def __init__(self, url: str) -> None:
        self._url = url
        # It has no handler for redirects, which would take the credentials and the data past an allow-list.
        self._opener = request.OpenerDirector()
        self._opener.add_handler(request.ProxyHandler())
        if url.startswith("https:"):
            self._opener.add_handler(request.HTTPSHandler(context=_tls()))
        else:
            self._opener.add_handler(request.HTTPHandler())

    def get(self, route: str, **query: str) -> Any:
        return self._call(route, f"?{urlencode(query)}", None)

    def post(self, route: str, **fields: object) -> Any:
        return self.post_encoded(route, msgspec.json.encode(fields))

    def post_encoded(self, route: str, body: bytes) -> Any:
        return self._call(route, "", body)

    def _call(self, route: str, query: str, body: bytes | None) -> Any:
        url, authorization = f"{self._url}/api/2.0/mlflow/{route}", _authorization()
        call = request.Request(url + query, body, {"Content-Type": "application/json"})
        if authorization:
            call.add_header("Authorization", authorization)
        try:
            with self._opener.open(call, timeout=TIMEOUT_SECONDS) as response:
                status, text = response.status, response.read(_MOST_REPLY_BYTES).decode(errors="replace")
        except (OSError, HTTPException) as error:
            raise ServiceError(f"{self._url} cannot be reached: {getattr(error, 'reason', error)}") from None
        try:
            reply = msgspec.json.decode(text, type=dict[str, Any])
        except msgspec.DecodeError:
            reply = None
        if status == 200 and reply is not None:
            return reply
        if 300 <= status < 400:
            raise ServiceError(f"{url} redirects, and we do not follow; put the final address in trackingUri")
        said = str(reply.get("message", text)) if reply else f"{text} (Is trackingUri an MLflow server?)"
        said = said.replace(authorization.partition(" ")[2], HIDDEN) if authorization else said
        said = scrub(said, [("PASSWORD", _setting("PASSWORD"))])
        kind = _ERRORS.get(str((reply or {}).get("error_code")), ServiceError)
        raise (DeniedError if status in (401, 403) else kind)(f"{url} answered {status}: {said}")


def _tls() -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=_setting("SERVER_CERT_PATH") or None)
    except OSError as error:
        raise ServiceError(f"MLFLOW_TRACKING_SERVER_CERT_PATH must name a PEM file: {error}") from None


def _setting(name: str) -> str:
    """It is read for each request, since the kubelet keeps the mounted Secret current."""
    variable = f"MLFLOW_TRACKING_{name}"
    return secret.read(variable) or os.environ.get(variable, "").strip()


def _authorization() -> str:
    """A password goes before a token, as in MLflow's own client."""
    user, password, token = _setting("USERNAME"), _setting("PASSWORD"), _setting("TOKEN")
    if user and password:
        return f"Basic {base64.b64encode(os.fsencode(f'{user}:{password}')).decode()}"
    if not (token.isascii() and token.isprintable()):
        raise DeniedError("MLFLOW_TRACKING_TOKEN must be one line of ASCII")
    return token and f"Bearer {token}"
