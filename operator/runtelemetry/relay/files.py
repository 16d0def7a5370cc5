"""The files through which a relay and the agent talk.

<console_dir>/live.json                        the agent writes it: contract `LiveLimits`
<console_dir>/<container>/console-<offset>     the spool: the whole console, from that byte on
<console_dir>/<container>/checkpoints.jsonl    Orbax's records, one JSON object a line
<console_dir>/<container>/exit.json            contract `TrainerExit`, once the trainer has ended
<console_dir>/<container>/counts.json          `consoleBytes` printed so far, `lostCheckpoints` not written
<console_dir>/<container>/archived             the agent writes it: the spool offset that storage has reached
"""

import json
import os
from contextlib import suppress

LIVE_LIMITS = "live.json"
CHECKPOINTS = "checkpoints.jsonl"
EXIT = "exit.json"
COUNTS = "counts.json"
ARCHIVED = "archived"

_SEGMENT = "console-"


def segment_name(offset: int) -> str:
    return f"{_SEGMENT}{offset:016d}"


def segment_offsets(names: list[str]) -> list[int]:
    """Where each segment of the spool begins, oldest first, given the names in its folder."""
    digits = (name.removeprefix(_SEGMENT) for name in names if name.startswith(_SEGMENT))
    return sorted(int(number) for number in digits if number.isdecimal())


def read_counts(folder: str) -> tuple[int, int]:
    """The bytes printed and the checkpoint records lost, as far as a relay has said."""
    try:
        with open(f"{folder}/{COUNTS}", "rb") as file:
            counts = json.loads(file.read(1024))
        return int(counts["consoleBytes"]), int(counts["lostCheckpoints"])
    except (OSError, ValueError, LookupError, TypeError, OverflowError):
        return 0, 0


def write_counts(folder: str, console_bytes: int, lost_checkpoints: int) -> None:
    # Always the same length, and written in place, so that it still succeeds once the disk is full.
    text = json.dumps({"consoleBytes": console_bytes, "lostCheckpoints": lost_checkpoints}).ljust(80)
    with open(os.open(f"{folder}/{COUNTS}", os.O_WRONLY | os.O_CREAT, 0o644), "wb", buffering=0) as file:
        file.write(text.encode())


def write_exit(folder: str, code: int, at: float) -> None:
    unfinished = f"{folder}/{EXIT}.tmp"
    with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), "w") as file:
        json.dump({"code": code, "at": at}, file)
    os.replace(unfinished, f"{folder}/{EXIT}")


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
