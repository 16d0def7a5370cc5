"""WriteLogEntries, and what became of each entry."""

import time
from collections.abc import Sequence
from typing import Any

import grpc
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

from runtelemetry import google_api
from runtelemetry.agent.sinks.cloud_logging import entries
from runtelemetry.agent.sinks.cloud_logging.entries import Entry
from runtelemetry.contract import names
from runtelemetry.contract.settings import Settings
from runtelemetry.errors import RejectedError, ServiceError

_TIMEOUT_SECONDS = 20
_GRANT = "the pod's identity needs roles/logging.logWriter in cloudLogging.project"
_INVALID_ARGUMENT = grpc.StatusCode.INVALID_ARGUMENT.value[0]


class Writer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        channel = google_api.open_channel(names.LOGGING_ENDPOINT_VARIABLE, "logging.googleapis.com:443")
        # The SDK's client would copy each entry through Python wrappers, and retry on its own clock.
        self._call: Any = channel.unary_unary(
            "/google.logging.v2.LoggingServiceV2/WriteLogEntries", entries.WriteRequest.SerializeToString
        )

    def write(self, batch: Sequence[Entry]) -> dict[int, str]:
        """Why entries were refused for good, by index. It raises RejectedError if none is named."""
        try:
            self._call(entries.make_request(self._settings, batch), timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            faults, ours = _faults(error), google_api.translate(error, _GRANT)
            if not isinstance(ours, RejectedError):
                raise ours from error
            if any(fault.code != _INVALID_ARGUMENT for fault in faults.values()):
                raise ServiceError(str(ours)) from error
            if len(faults) in (0, len(batch)):
                self._check_destination()
            if not faults:
                raise ours from error
            return {index: fault.message for index, fault in faults.items()}
        return {}

    def _check_destination(self) -> None:
        """If even a plain entry is refused, then the settings are wrong, and no entry should be given up."""
        origin = entries.make_origin(self._settings, "runtelemetry")
        plain, _ = entries.make_entry(origin, "probe", time.time(), "{}", {})
        request = entries.make_request(self._settings, [plain])
        request.dry_run = True
        try:
            self._call(request, timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            ours = google_api.translate(error, _GRANT)
            wrong_settings = isinstance(ours, RejectedError)
            raise ServiceError(f"{ours} (check cloudLogging.project)") if wrong_settings else ours from error


def _faults(error: Any) -> dict[int, Any]:
    trailers, partial = dict(error.trailing_metadata() or ()), entries.PartialErrors()
    for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
        if detail.Unpack(partial):
            break
    return dict(partial.log_entry_errors)
