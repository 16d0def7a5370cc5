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
from runtelemetry.google_api import Failure

_TIMEOUT_SECONDS = 20
_INVALID_ARGUMENT = grpc.StatusCode.INVALID_ARGUMENT.value[0]


class WriteError(Exception):
    """The entries are not to blame, and can be sent again."""

    def __init__(self, error: grpc.RpcError) -> None:
        self.failure = google_api.failure_of(error)
        advice = {
            Failure.DENIED: " (the pod's identity needs roles/logging.logWriter in cloudLogging.project)",
            Failure.INVALID: " (check cloudLogging.project)",
        }
        super().__init__(google_api.describe(error) + advice.get(self.failure, ""))


class Writer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        channel = google_api.open_channel(names.LOGGING_ENDPOINT_VARIABLE, "logging.googleapis.com:443")
        # Not the SDK's client, which copies each entry through Python wrappers and retries on its own clock.
        self._call: Any = channel.unary_unary(
            "/google.logging.v2.LoggingServiceV2/WriteLogEntries", entries.WriteRequest.SerializeToString
        )

    def write(self, batch: Sequence[Entry]) -> dict[int, str] | None:
        """Why entries were refused for good, by index. None if the service did not say which."""
        try:
            self._call(entries.make_request(self._settings, batch), timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            faults = _faults(error)
            if google_api.failure_of(error) is not Failure.INVALID or any(
                fault.code != _INVALID_ARGUMENT for fault in faults.values()
            ):
                raise WriteError(error) from error
            if len(faults) in (0, len(batch)):
                self._check_destination()
            if faults:
                return {index: fault.message for index, fault in faults.items()}
            return {0: google_api.describe(error)} if len(batch) == 1 else None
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
            raise WriteError(error) from error


def _faults(error: Any) -> dict[int, Any]:
    trailers, partial = dict(error.trailing_metadata() or ()), entries.PartialErrors()
    for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
        if detail.Unpack(partial):
            break
    return dict(partial.log_entry_errors)
