"""The files through which a relay and the agent talk.

<console_dir>/live.json                        the agent writes it: contract `LiveLimits`
<console_dir>/<container>/console-<offset>     the spool: the whole console, from that byte on
<console_dir>/<container>/checkpoints.jsonl    Orbax's records, one JSON object a line
<console_dir>/<container>/lives.jsonl          a line for each start of the trainer, and one for each end
<console_dir>/<container>/counts.json          the bytes printed and shown, and checkpoint records lost
<console_dir>/<container>/archived             the agent writes it: the spool offset that storage has reached
"""

import json
import os
from contextlib import suppress

LIVE_LIMITS = "live.json"
CHECKPOINTS = "checkpoints.jsonl"
LIVES = "lives.jsonl"
COUNTS = "counts.json"
ARCHIVED = "archived"

_SEGMENT = "console-"
_COUNTED = ("consoleBytes", "lostCheckpoints", "shownBytes")


def segment_name(offset: int) -> str:
    return f"{_SEGMENT}{offset:016d}"


def segment_offsets(names: list[str]) -> list[int]:
    """Where each segment of the spool begins, oldest first, given the names in its folder."""
    digits = (name.removeprefix(_SEGMENT) for name in names if name.startswith(_SEGMENT))
    return sorted(int(number) for number in digits if number.isdecimal())


def read_counts(folder: str) -> tuple[int, int, int]:
    """The bytes printed, the checkpoint records lost and the bytes shown, as far as a relay has said."""
    try:
        with open(os.open(f"{folder}/{COUNTS}", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            counts = json.loads(file.read(1024))
        printed, lost, shown = (min(max(int(counts.get(name, 0)), 0), 2**60) for name in _COUNTED)
        return printed, lost, shown
    except (OSError, ValueError, AttributeError, TypeError, OverflowError, RecursionError):
        return 0, 0, 0


def write_counts(folder: str, console_bytes: int, lost_checkpoints: int, shown_bytes: int = 0) -> None:
    # Always the same length, and written in place, so that it still succeeds once the disk is full.
    text = json.dumps(dict(zip(_COUNTED, (console_bytes, lost_checkpoints, shown_bytes), strict=True)))
    with open(os.open(f"{folder}/{COUNTS}", os.O_WRONLY | os.O_CREAT, 0o644), "wb", buffering=0) as file:
        file.write(text.ljust(120).encode())


def note_life(folder: str, at: float, offset: int, code: int | None = None, stopped: bool = False) -> None:
    """With no `code` it is a start. `offset` is the spool's. `stopped` says that the end was asked for."""
    entry = {"at": at, "offset": offset} | ({} if code is None else {"code": code, "stopped": stopped})
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK
    with suppress(OSError), open(os.open(f"{folder}/{LIVES}", flags, 0o644), "ab", buffering=0) as file:
        file.write(f"{json.dumps(entry)}\n".encode())


def write_archived(folder: str | os.PathLike[str], offset: int) -> None:
    """Tell the relay that storage has the spool up to `offset`. A failure only makes the relay claim less.

    The trainer can write in `folder` too, so no link is followed and no file that is there is opened.
    """
    unfinished = f"{ARCHIVED}.tmp"
    with suppress(OSError, ValueError):
        parent = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            with suppress(FileNotFoundError):
                os.unlink(unfinished, dir_fd=parent)
            with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=parent), "w") as file:
                os.fchmod(file.fileno(), 0o644)  # The relay may be another user.
                file.write(str(offset))
            os.replace(unfinished, ARCHIVED, src_dir_fd=parent, dst_dir_fd=parent)
        finally:
            os.close(parent)


def read_archived(folder: str) -> int:
    """The spool offset that storage has reached, or 0 if the agent has not said."""
    try:
        with open(os.open(f"{folder}/{ARCHIVED}", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            return int(file.read(32) or 0)
    except (OSError, ValueError):
        return 0
