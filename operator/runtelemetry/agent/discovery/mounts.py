"""What kind of file system a watched path is on."""

import os
import re
from pathlib import Path
from typing import NamedTuple

# Only this kernel writes to these, so inotify sees every change.
_LOCAL = frozenset({"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "ramfs", "overlay"})
_ESCAPE = re.compile(r"\\([0-7]{3})")


class Mount(NamedTuple):
    kind: str = ""  # empty where the system does not say
    location: str = ""  # The watched folder, as the file system's server names it.

    @property
    def local(self) -> bool:
        return self.kind in _LOCAL

    @property
    def fuse(self) -> bool:
        return self.kind.startswith("fuse")


def mount_of(path: str) -> Mount:
    try:
        table = os.fsdecode(Path("/proc/self/mountinfo").read_bytes())
    except OSError:
        return Mount()
    return mount_in(table, Path(path).resolve())


def mount_in(table: str, path: Path) -> Mount:
    found, depth = Mount(), 0
    for line in table.rstrip("\n").split("\n"):
        mounted, _, described = line.partition(" - ")
        root, point = (_ESCAPE.sub(lambda m: chr(int(m[1], 8)), word) for word in mounted.split(" ")[3:5])
        if path.is_relative_to(point) and len(Path(point).parts) >= depth:
            kind, source = described.split(" ")[:2]
            # Without the server's address, which may differ from one zone to the next.
            export = source.rpartition(":")[2]
            found = Mount(kind, str(Path(export, root.lstrip("/"), path.relative_to(point))))
            depth = len(Path(point).parts)
    return found
