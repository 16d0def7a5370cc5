"""A container's console, from the spool that its relay writes. The spool has gaps where the relay gave up."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runtelemetry.agent.discovery.files import Content, Root, WatchedFile
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.position import Position
from runtelemetry.agent.pipeline.stages import Chunk, Reading, Source
from runtelemetry.contract.reasons import Reason
from runtelemetry.relay import files
from runtelemetry.relay.notices import MARK, notice

_CHUNK_BYTES = 2**20
# This finds the line that stands for a gap in an archive.
GAP = re.compile(b"\n" + re.escape(MARK) + rb"([0-9]{1,18}) bytes of the console are missing here\n")


class Spool(Content):
    """One container's spool as it is now. The trainer can write there too, so links are not followed."""

    def __init__(self, folder: Path, head: bytes, printed: int = 0) -> None:
        self.folder, self.head = folder, head
        self.segments: list[range] = []
        for start in files.segment_offsets([path.name for path in folder.iterdir()]):
            with suppress(FileNotFoundError):
                self.segments.append(range(start, start + self._path(start).lstat().st_size))
        super().__init__(io.BytesIO(), max([printed, *(segment.stop for segment in self.segments)]))

    def read(self, offset: int, length: int) -> bytes:
        """Up to the end of a segment. The relay may give one up at any moment, and then nothing is read."""
        for segment in self.segments:
            if offset in segment and length:
                with suppress(FileNotFoundError):
                    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                    with os.fdopen(os.open(self._path(segment.start), flags), "rb", buffering=0) as file:
                        return os.pread(
                            file.fileno(), min(length, segment.stop - offset), offset - segment.start
                        )
        return b""

    def text(self, start: int, stop: int) -> str:
        """Whatever is left of this stretch."""
        spans = ((max(start, each.start), min(stop, each.stop)) for each in self.segments)
        return b"".join(self.read(at, end - at) for at, end in spans if at < end).decode(errors="replace")

    def free(self, offset: float) -> None:
        """The newest segment stays, since the relay may still be writing to it."""
        for segment in self.segments[:-1]:
            if segment.stop <= offset:
                self._path(segment.start).unlink(missing_ok=True)

    def _path(self, start: int) -> Path:
        return self.folder / files.segment_name(start)


class SpoolFile(WatchedFile, frozen=True, gc=False):
    """A spool in the guise of one file, which is named after its container and begins with the spool's id."""

    spool_id: bytes = b""

    def spool(self) -> Spool:
        return Spool(self.path, self.spool_id, self.size)

    def open(self, deleted: bool = False) -> tuple[WatchedFile, Content]:
        spool = self.spool()
        spool.size = self.size
        return self, spool


def spool_files(console_dir: str, spool_id: bytes, ended: bool) -> dict[str, SpoolFile]:
    found = {}
    for folder in sorted(Path(console_dir).glob("*")):
        if folder.is_dir() and not folder.is_symlink():
            # Until the relay has ended, any loss shows as a gap before a later segment.
            size = Spool(folder, spool_id, files.read_counts(str(folder))[0] if ended else 0).size
            found[folder.name] = SpoolFile(Root(console_dir), folder.name, "console", size, spool_id=spool_id)
    return found


class ConsoleSource(Source):
    def read(self, reading: Reading) -> Iterator[Chunk]:
        file, spool, offset = reading.file, reading.content, reading.start.offset
        assert isinstance(spool, Spool)
        while (start := offset) < reading.stop:
            if data := spool.read(start, min(_CHUNK_BYTES, reading.stop - start)):
                offset += len(data)
                yield Chunk(file, start, Position(offset, spool.head), [data], data)
            else:
                offset = min(
                    [reading.stop, *(each.start for each in spool.segments if each and each.start > start)]
                )
                mark = b"\n" + notice(f"{offset - start} bytes of the console are missing here")
                lost = omission(Reason.SPOOL_FULL, file.name, offset - start)
                yield Chunk(file, start, Position(offset, spool.head), [mark], mark, lost=(lost,))
