"""Reads the end of a console archive."""

import re
from collections import defaultdict
from posixpath import join

from runtelemetry.relay.shapes import COLOURS
from runtelemetry.stores import Store, Stored

TAIL_BYTES = 16 * 1024
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def last_lines(store: Store, console_folder: str = "", count: int = 20) -> dict[str, list[str]]:
    """The end of each container's archive, safe to print, for a listing and a ranged read or two each."""
    objects = defaultdict(list)
    for stored in store.list(join(console_folder, "")):
        objects[stored.key.rpartition("/")[0].rpartition("/")[2]].append(stored)
    return {container: _tail(store, each)[-count:] for container, each in objects.items()}


def _tail(store: Store, objects: list[Stored]) -> list[str]:
    tail = b""
    for stored in reversed(objects[-2:]):
        if wanted := min(stored.size, TAIL_BYTES - len(tail)):
            tail = store.get(stored.key, stored.size - wanted, stored.size) + tail
    lines = COLOURS.sub("", tail.decode(errors="replace")).split("\n")
    if len(tail) == TAIL_BYTES and len(lines) > 2:
        del lines[0]  # The first line lacks its beginning.
    # As on a terminal, only the last frame of a bar remains.
    shown = (_UNPRINTABLE.sub("", line.rstrip().rpartition("\r")[2]) for line in lines)
    return [line for line in shown if line.strip()]
