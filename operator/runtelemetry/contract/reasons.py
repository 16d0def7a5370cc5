"""Why data was left out. Users store these words and use them as metric labels, so no spelling may change."""

from enum import StrEnum


class Reason(StrEnum):
    """A record may also hold reasons from another release, so its own field is plain text."""

    # These are losses, which a record lists under `dropped`.
    TORN = "torn"
    DAMAGED = "damaged"
    VANISHED = "vanished"
    TRUNCATED = "truncated"
    ERASED = "erased"
    OVERSIZED = "oversized"
    UNREADABLE = "unreadable"
    TOO_MANY_FILES = "too many files"
    NAME_TOO_LONG = "name-too-long"
    SPOOL_FULL = "spoolFull"
    MALFORMED = "malformed"
    REJECTED = "rejected"
    TOO_MANY_TAGS = "too-many-tags"
    CONFLICTING_KIND = "conflicting-kind"
    NO_BLOB_BUCKET = "no-blob-bucket"
    TOO_LARGE = "too-large"
    BACKLOG_FULL = "backlog-full"
    NO_ROOM = "no-room"
    UNDELIVERED = "undelivered"

    # These are left out on purpose, and listed under `skipped`.
    EXCLUDED = "excluded"
    SPECIAL_FILE = "special file"
    SHORT_LIVED = "short-lived"
    LEFT_TO_ANOTHER_POD = "left to another pod"
    THINNED = "thinned"
    INTERVAL = "interval"
    UNSUPPORTED_KIND = "unsupported-kind"

    # These can stand in either list. A link is a loss if event files lie behind it.
    LINK = "link"
    OTHER = "other"
