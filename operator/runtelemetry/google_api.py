"""A gRPC channel to one of Google's APIs, its messages, and what its errors ask of the caller."""

import importlib
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from runtelemetry.errors import (
    ConflictError,
    DeniedError,
    MissingError,
    RejectedError,
    ServiceError,
    ThrottledError,
    TooLargeError,
)

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_PLAINTEXT = "http://"
_OPTIONS = [
    # gRPC's own ceiling is two minutes, far longer than a pod has for its last flush.
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    # A connection that a NAT has dropped in silence would be used until TCP gives up, for many minutes.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    # A refusal of many entries lists each of them in the trailers.
    ("grpc.max_metadata_size", 4 * 1024 * 1024),
    ("grpc.max_receive_message_length", 64 * 1024 * 1024),
]
_importing = threading.Lock()


_ERRORS: dict[grpc.StatusCode, type[ServiceError]] = {
    grpc.StatusCode.RESOURCE_EXHAUSTED: ThrottledError,
    grpc.StatusCode.UNAUTHENTICATED: DeniedError,
    grpc.StatusCode.PERMISSION_DENIED: DeniedError,
    grpc.StatusCode.FAILED_PRECONDITION: DeniedError,
    grpc.StatusCode.NOT_FOUND: MissingError,
    grpc.StatusCode.INVALID_ARGUMENT: RejectedError,
    grpc.StatusCode.OUT_OF_RANGE: RejectedError,
    grpc.StatusCode.ALREADY_EXISTS: ConflictError,
}
_TOO_LARGE = re.compile(r"larger than max|too large|size exceeds", re.IGNORECASE)


class CredentialsError(DeniedError):
    """This process has no Google identity."""


def open_channel(endpoint_variable: str, default_host: str) -> grpc.Channel:
    """Connect to the endpoint in a variable, else to Google. `http://` means no TLS and no credentials."""
    endpoint = (os.environ.get(endpoint_variable) or default_host).rstrip("/")
    if endpoint.startswith(_PLAINTEXT):
        return grpc.insecure_channel(endpoint.removeprefix(_PLAINTEXT), options=_OPTIONS)
    return _authorized_channel(endpoint.removeprefix("https://"))


def _authorized_channel(target: str) -> grpc.Channel:
    from google.api_core import grpc_helpers
    from google.auth.exceptions import DefaultCredentialsError

    try:
        channel: grpc.Channel = grpc_helpers.create_channel(target, default_scopes=_SCOPES, options=_OPTIONS)
    except DefaultCredentialsError as error:
        raise CredentialsError(
            "found no Google credentials: use Workload Identity, or set GOOGLE_APPLICATION_CREDENTIALS"
        ) from error
    return channel


def message_class(package: str, module: str, name: str) -> Any:
    """The raw protobuf class `package.types.module.name`, several times faster than the SDK's wrapper.

    An SDK's `__init__` loads all of its clients, up to 90 MiB in every training pod. Its messages need none.
    """
    with _importing, _unexecuted(package), _unexecuted(f"{package}.types"):
        return getattr(importlib.import_module(f"{package}.types.{module}"), name).pb()


@contextmanager
def _unexecuted(package: str) -> Iterator[None]:
    """Let a package's modules be imported without running it. A later, ordinary import still works."""
    if package in sys.modules or (spec := importlib.util.find_spec(package)) is None:
        yield
        return
    sys.modules[package] = importlib.util.module_from_spec(spec)
    try:
        yield
    finally:
        del sys.modules[package]


def translate(error: grpc.RpcError, grant: str = "") -> ServiceError:
    """The error in our own family. `grant` says what a denied caller needs."""
    kind, details = _ERRORS.get(error.code(), ServiceError), error.details() or ""
    # Google reports some duplicates as INVALID_ARGUMENT, and gRPC an oversized message as RESOURCE_EXHAUSTED.
    if kind is RejectedError and "already exist" in details:
        kind = ConflictError
    elif kind in (RejectedError, ThrottledError) and _TOO_LARGE.search(details):
        kind = TooLargeError
    return kind(f"{describe(error)} ({grant})" if grant and kind is DeniedError else describe(error))


@contextmanager
def translated(grant: str) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise translate(error, grant) from error


def is_passing(error: grpc.RpcError) -> bool:
    """Whether the same request may succeed later, and may even have taken effect."""
    return error.code() not in _ERRORS


def describe(error: grpc.RpcError) -> str:
    """One line for a status or a log; `str(error)` is a page of gRPC's internals."""
    return f"{error.code().name}: {' '.join((error.details() or '').split())[:300]}"
