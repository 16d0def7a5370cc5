"""Why data was left out. Users store these words and use them as metric labels, so no spelling may change."""

from enum import StrEnum
from typing import NamedTuple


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


class Explanation(NamedTuple):
    meaning: str
    remedy: str = ""  # A clause, which a run's status puts after the reason.


# The reference is generated from these two tables.
LOSSES: dict[str, Explanation] = {
    Reason.TORN: Explanation("An event file ends in half a record. It is sent if the rest comes."),
    Reason.DAMAGED: Explanation("An event file has a hole or a bad record. Each stretch counts as one."),
    Reason.VANISHED: Explanation("A file was deleted before those bytes were sent."),
    Reason.TRUNCATED: Explanation(
        "A file was cut or written over before those bytes were sent.", "rotate logs by renaming them"
    ),
    Reason.ERASED: Explanation("It was sent, and then deleted from both the destination and the disk."),
    Reason.OVERSIZED: Explanation(
        "An event record is too large for the agent or for Vertex.", "log smaller summaries"
    ),
    Reason.UNREADABLE: Explanation(
        "The agent's user may not read the file.", "set agent.runAsUser to the trainer's user"
    ),
    Reason.TOO_MANY_FILES: Explanation(
        "A watched path holds too many files. The count is of folders.",
        "narrow spec.paths, or add to spec.exclude",
    ),
    Reason.NAME_TOO_LONG: Explanation("An artifact's URL would be too long.", "shorten the file's path"),
    Reason.LINK: Explanation("Event files lie behind a link.", "add the link's target to spec.paths"),
    Reason.SPOOL_FULL: Explanation("Too much console output was waiting to be archived."),
    Reason.MALFORMED: Explanation("A summary could not be decoded for Vertex or MLflow."),
    Reason.REJECTED: Explanation("The service refused that point or entry, and took the others."),
    Reason.TOO_MANY_TAGS: Explanation("A pod has too many tags for Vertex.", "log fewer tags"),
    Reason.CONFLICTING_KIND: Explanation(
        "One tag has two kinds of summary, and Vertex keeps the first.", "give each kind a tag of its own"
    ),
    Reason.NO_BLOB_BUCKET: Explanation(
        "Images, graphs or profiles could not be stored for Vertex.",
        "let the pod write to the Vertex instance's bucket",
    ),
    Reason.TOO_LARGE: Explanation(
        "A line is too long for Cloud Logging, which got only its start.", "log shorter lines"
    ),
    Reason.BACKLOG_FULL: Explanation(
        "Too many entries were waiting behind a rate limit for Cloud Logging.",
        "raise the rate limit, or set a logInterval",
    ),
    Reason.NO_ROOM: Explanation("The relay had no room for a checkpoint record."),
    Reason.UNDELIVERED: Explanation(
        "It was still pending when the pod ended.",
        "mend a failing destination, or raise terminationGracePeriodSeconds",
    ),
    Reason.OTHER: Explanation("The sum of further reasons that did not fit, in either list."),
}
SKIPS: dict[str, str] = {
    Reason.EXCLUDED: "It matches spec.exclude. A folder counts as one.",
    Reason.LINK: "Links are never followed.",
    Reason.SPECIAL_FILE: "FIFOs, sockets and devices are never opened.",
    Reason.SHORT_LIVED: "An artifact was deleted within 30 s, before it was sent.",
    Reason.LEFT_TO_ANOTHER_POD: "A file on a shared volume is another pod's to send.",
    Reason.THINNED: "A logInterval kept the point out of the bucket.",
    Reason.INTERVAL: "A logInterval kept the point from Vertex, MLflow or Cloud Logging.",
    Reason.UNSUPPORTED_KIND: "Vertex or MLflow does not take this kind of summary.",
}
