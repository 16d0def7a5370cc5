"""The trainer's files, and for each piece of them, what an agent could have done about it.

An agent keeps a file open from the first scan that sees it. So a piece goes out of its reach only if it is
cut off in place, or if its file is deleted and the agent has not seen that file or is then killed.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

EVENTS, TEXT, LOG = ("events", "vertex"), ("artifacts",), ("artifacts", "cloudLogging")
HALF_LINE_LACKS = 9  # bytes


class Point(NamedTuple):
    series: str
    step: int
    value: float


@dataclass(eq=False)
class Piece:
    """A framed record, a line, or the whole of an artifact."""

    data: bytes
    point: Point | None = None
    sound: bool = True  # A damaged or torn record is not, and must never arrive.
    reachable: bool = True
    is_deleted: bool = False  # The agent may still reach it, through the open file.
    seen: bool = False  # A scan of the present pods has seen it, so they must count it if it is lost.
    is_inherited: bool = False  # An earlier pod may have stepped over it and counted it.
    outlived_a_pod: bool = False  # If `logInterval` held it back, it may have died with that pod.
    # The sinks that reported nothing pending after a scan saw it, each with the number of replacements then.
    confirmed: dict = field(default_factory=dict)


@dataclass(eq=False)
class File:
    name: str
    sinks: tuple
    pieces: list = field(default_factory=list)
    whole: bool = False  # An artifact is sent only as a whole, and is not kept open.
    superseded: list = field(default_factory=list)  # An artifact's former versions.
    exists: bool = True
    is_open: bool = False  # in the agent
    is_just_renamed: bool = False  # since the last scan
    # While a passing fault lasts, only so many pieces are as they should be.
    intact: int | None = None
    scans_while_faulty: int = 0

    @property
    def folder(self):
        return self.name.rpartition("/")[0]

    @property
    def content(self):
        return b"".join(piece.data for piece in self.pieces)


class Volume:
    def __init__(self, root):
        self.root = root
        self.files = []  # All that there have ever been, in the order of their making.
        self.replacements = 0
        self.replays = 0  # How often an agent had to learn from the bucket what was sent.
        self.written_bytes = 0
        root.mkdir()

    def create(self, name, sinks, pieces=(), **facts):
        file = File(name, sinks, list(pieces), **facts)
        self.files.append(file)
        self.write(name, file.content)
        return file

    def write(self, name, data):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(data)
        self.written_bytes += len(data)

    def append(self, file, pieces):
        self.settle(file)
        file.pieces += pieces
        with (self.root / file.name).open("ab") as out:
            self.written_bytes += out.write(b"".join(piece.data for piece in pieces))

    def garble(self, file, content, intact):
        """A passing fault: the file holds `content` until it is settled."""
        self._write_in_place(file, content)
        file.intact, file.scans_while_faulty = intact, 0

    def settle(self, file):
        if file.intact is not None:
            self._write_in_place(file, file.content)
            file.intact = None

    def settle_all(self, after_scans=0):
        for file in self.files:
            if file.scans_while_faulty >= after_scans:
                self.settle(file)

    def rename(self, file, name):
        self.settle(file)
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / file.name).rename(self.root / name)
        file.name, file.is_just_renamed = name, True

    def delete(self, file):
        self.settle(file)
        (self.root / file.name).unlink()
        file.exists = False
        for piece in file.pieces:
            piece.is_deleted = True
        if file.whole or not file.is_open:
            _lose(file)

    def reopen(self, file, pieces):
        """As `open(name, "w")` does it. Returns what is now under the name."""
        self.settle(file)
        file.exists = False
        _lose(file)
        return self.create(file.name, file.sinks, pieces)

    def move_away(self, file, name):
        """What had not been sent under the old name arrives under the new one, so it need not be counted."""
        old_name = file.name
        self.rename(file, name)
        file.name, file.exists = old_name, False
        _lose(file)
        for piece in file.pieces:
            piece.seen = False
        moved = File(name, file.sinks, [Piece(each.data, each.point, each.sound) for each in file.pieces])
        self.files.append(moved)
        self.written_bytes += len(moved.content)

    def scanned(self, idle_sinks):
        """Every pod has finished a scan, after which `idle_sinks` had nothing pending."""
        for file in self.files:
            file.is_open |= file.exists
            file.is_just_renamed = False
            file.scans_while_faulty += 1
            for piece in file.pieces[: file.intact]:
                piece.seen |= file.exists
                if piece.reachable:
                    piece.confirmed |= dict.fromkeys(idle_sinks, self.replacements)

    def agent_killed(self, in_mid_flush):
        self.replays += in_mid_flush
        for file in self.files:
            file.is_open = False
            if not file.exists:
                _lose(file)

    def pod_replaced(self, killed):
        """What the old pod had counted is in its own record, and a killed pod's is marked as unfinished."""
        self.agent_killed(in_mid_flush=True)
        self.replacements += 1
        for file in self.files:
            for piece in file.pieces:
                piece.seen = False
                piece.is_inherited = True
                piece.outlived_a_pod |= killed

    def _write_in_place(self, file, content):
        with (self.root / file.name).open("r+b") as out:
            self.written_bytes += out.write(content)
            out.truncate()


def _lose(file):
    for piece in file.pieces + file.superseded:
        piece.reachable = False
