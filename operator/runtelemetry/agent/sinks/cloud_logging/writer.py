"""WriteLogEntries, and what became of each entry."""

import time
from collections.abc import Sequence
from typing import Any

import grpc
from google.api_core.exceptions import GoogleAPICallError
from google.cloud.logging_v2.services.logging_service_v2 import LoggingServiceV2Client
from google.cloud.logging_v2.services.logging_service_v2.transports import LoggingServiceV2GrpcTransport
from google.cloud.logging_v2.types import WriteLogEntriesRequest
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
        self._client = LoggingServiceV2Client(transport=LoggingServiceV2GrpcTransport(channel=channel))

    def write(self, batch: Sequence[Entry]) -> dict[int, str]:
        """Why entries were refused for good, by index. It raises RejectedError if none is named."""
        try:
            self._call(entries.make_request(self._settings, batch), _TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            faults, ours = _faults(error), google_api.translate(error, _GRANT)
            if not isinstance(ours, RejectedError):
                raise ours from error
            if any(fault.code != _INVALID_ARGUMENT for fault in faults.values()):
                raise ServiceError(str(ours)) from error
            if len(faults) in (0, len(batch)):
                self.probe(_TIMEOUT_SECONDS)
            if not faults:
                raise ours from error
            return {index: fault.message for index, fault in faults.items()}
        return {}

    def probe(self, seconds: float) -> None:
        """A dry run, which stores nothing. If it is refused, the settings are wrong, and not some entry."""
        origin = entries.make_origin(self._settings, "runtelemetry")
        plain, _ = entries.make_entry(origin, "probe", time.time(), "{}", {})
        request = entries.make_request(self._settings, [plain])
        request.dry_run = True
        try:
            self._call(request, seconds)
        except grpc.RpcError as error:
            ours = google_api.translate(error, _GRANT)
            wrong_settings = isinstance(ours, RejectedError)
            raise ServiceError(f"{ours} (check cloudLogging.project)") if wrong_settings else ours from error

    def _call(self, request: Any, seconds: float) -> None:
        """Raises grpc.RpcError, whose trailers name the faulty entries. The sink does the retrying."""
        try:
            self._client.write_log_entries(WriteLogEntriesRequest.wrap(request), retry=None, timeout=seconds)
        except GoogleAPICallError as error:
            raise error.errors[0] from None


def _faults(error: Any) -> dict[int, Any]:
    trailers, partial = dict(error.trailing_metadata() or ()), entries.PartialErrors()
    for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
        if detail.Unpack(partial):
            break
    return dict(partial.log_entry_errors)
