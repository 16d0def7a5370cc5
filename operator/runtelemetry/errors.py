"""The one family of errors for requests to stores and services. Its class says what a caller should do."""


class ServiceError(Exception):
    """A request failed, and may or may not have taken effect. Keep the data and try again later.

    The message holds no secret.
    """


class ThrottledError(ServiceError):
    """The quota is used up, so the caller must slow down."""


class DeniedError(ServiceError):
    """The credentials were understood, and do not allow this request. A person must grant something."""


class MissingError(ServiceError):
    """What the request names does not exist."""


class ConflictError(ServiceError):
    """What the request names exists already, or has changed. Our own retry can cause this."""


class UnsupportedError(ServiceError):
    """The service cannot do that at all."""


class RejectedError(ServiceError):
    """The data is at fault, so this very request will never succeed."""


class TooLargeError(RejectedError):
    """The same data may be accepted in smaller requests."""


class LookupFailedError(LookupError):
    """A run cannot be found or read. The message names the cause and its remedy."""
