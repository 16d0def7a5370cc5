"""Cursors that outlive a restart of the agent."""

import logging
from pathlib import Path
from typing import TypeVar

import msgspec

log = logging.getLogger(__name__)
T = TypeVar("T")


def write_atomically(path: Path, data: bytes) -> None:
    """A reader, or this process after a kill, finds the old content or the new and never a mixture."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)  # in a folder that the trainer shares, it could be a link
    with draft.open("xb") as file:
        file.write(data)
    draft.replace(path)


class SavedState:
    """Named values, of any type that msgspec can encode, in a folder that belongs to one sink."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load(self, name: str, shape: type[T]) -> T | None:
        """None if nothing usable was saved: sending again is better than never sending."""
        path = self.folder / f"{name}.json"
        try:
            return msgspec.json.decode(path.read_bytes(), type=shape)
        except FileNotFoundError:
            return None
        except (OSError, msgspec.DecodeError) as error:
            log.warning("Ignoring %s: %s", path, error)
            return None

    def save(self, name: str, value: object) -> None:
        """Never raises: a full disk is when the data most needs to leave, and memory still has the cursor."""
        try:
            write_atomically(self.folder / f"{name}.json", msgspec.json.encode(value))
        except OSError as error:
            log.warning(
                "Cannot save %s in %s, so a restart may send data again: %s", name, self.folder, error
            )
