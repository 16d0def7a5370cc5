"""S3's errors in our terms. A code says what went wrong with one request, and never what a store can do."""

from http import HTTPStatus

from botocore.exceptions import ClientError

from runtelemetry.errors import (
    ConflictError,
    DeniedError,
    MissingError,
    ServiceError,
    ThrottledError,
    UnsupportedError,
)

_BY_CODE: dict[str, type[ServiceError]] = {
    **dict.fromkeys(("AccessDenied", "403"), DeniedError),
    **dict.fromkeys(("ConditionalRequestConflict", "NoSuchUpload"), ConflictError),
    **dict.fromkeys(("NoSuchKey", "NoSuchVersion", "404"), MissingError),
    **dict.fromkeys(("SlowDown", "Throttling", "RequestLimitExceeded"), ThrottledError),
}
_BY_STATUS: dict[int, type[ServiceError]] = {
    HTTPStatus.METHOD_NOT_ALLOWED: UnsupportedError,
    HTTPStatus.PRECONDITION_FAILED: ConflictError,
    HTTPStatus.TOO_MANY_REQUESTS: ThrottledError,
    HTTPStatus.NOT_IMPLEMENTED: UnsupportedError,
}
_OUTAGES = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
NOT_S3 = "the endpoint's reply is not that of an S3 store; check its address and port"
_STALE_CREDENTIALS = ("ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch")


def translate(error: ClientError, url: str) -> ServiceError:
    """Only the code and the message are passed on: the rest of a reply can echo the credentials."""
    code, message = _field(error, "Code"), _field(error, "Message")
    kind = _BY_CODE.get(code) or _BY_STATUS.get(_status(error), ServiceError)
    # The SDK gives the status as the code where the reply has no error document. A HEAD's never has one.
    is_usual = _status(error) in _OUTAGES or (
        error.operation_name == "HeadObject" and kind is not UnsupportedError
    )
    is_foreign = code.isdecimal() and not is_usual
    return kind(
        ": ".join(filter(None, (f"{error.operation_name} on {url}", code, message, NOT_S3 * is_foreign)))
    )


def credentials_are_stale(error: ClientError) -> bool:
    return _field(error, "Code") in _STALE_CREDENTIALS


def status_of(error: ServiceError | None) -> int:
    """The HTTP status of the reply behind an error, or 0 if there was no reply."""
    return _status(error.__cause__) if error and isinstance(error.__cause__, ClientError) else 0


def is_refusal(error: ServiceError) -> bool:
    """Whether the store considered the request and said no. An outage, throttle or bad key is not that."""
    if isinstance(reply := error.__cause__, ClientError):
        passing = _status(reply) in _OUTAGES or isinstance(error, ThrottledError)
        return not passing and not credentials_are_stale(reply)
    return isinstance(error, ConflictError | UnsupportedError)  # our own reading of a reply


def _field(error: ClientError, name: str) -> str:
    """Ceph sends empty fields, which the SDK turns into None."""
    return str(error.response.get("Error", {}).get(name) or "")


def _status(error: ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
