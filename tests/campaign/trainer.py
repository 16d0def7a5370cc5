"""Writes event files, and leaves them as real writers, sync tools and network file systems do."""

from dataclasses import dataclass, field
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event

from runtelemetry.agent.sources.records import frame

_START = 1_700_000_000


@dataclass
class EventFile:
    path: Path
    tag: str
    content: bytes = b""  # once every passing fault is over
    sound: list = field(default_factory=list)  # the payloads that must arrive
    damaged: bool = False


class Trainer:
    def __init__(self, folder, random):
        self.files = []
        self._folder, self._random = folder, random
        self._step = 0

    def new_file(self, run):
        number = len(self.files)
        path = self._folder / run / f"events.out.tfevents.{_START + number}.host.7.{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        self.files.append(EventFile(path, f"file-{number}"))
        self._write(self.files[-1], 1)

    def act(self):
        """One thing happens to the files. Returns its name."""
        actions = (self.flush,) * 6 + (self.another_writer, self.file_per_flush, self.torn_tail, self.hole)
        action = self._random.choice((*actions, self.copy_begun, self.replaced, self.renamed, self.damage))
        action(self._random.choice(self.files[-3:]))
        return action.__name__

    def settle(self):
        for file in self.files:
            if file.path.read_bytes() != file.content:
                file.path.write_bytes(file.content)

    def flush(self, file):
        self._write(file, self._random.randint(1, 4))

    def another_writer(self, file):
        self.new_file(self._random.choice(("", "eval")))

    def file_per_flush(self, file):
        for _ in range(self._random.choice((3, 20, 70))):
            self.new_file("")

    def torn_tail(self, file):
        before = len(file.content)
        self.flush(file)
        file.path.write_bytes(file.content[: self._random.randrange(before, len(file.content))])

    def hole(self, file):
        """A page that the file server has yet to receive."""
        before = len(file.content)
        self._write(file, 3)
        start = self._random.randrange(before, len(file.content) - 20)
        file.path.write_bytes(file.content[:start] + bytes(20) + file.content[start + 20 :])

    def copy_begun(self, file):
        # A new name with only the start of a known file may be a new file, and is rightly sent as one.
        if file.path.suffix != ".moved":
            file.path.write_bytes(file.content[: self._random.randrange(len(file.content))])

    def replaced(self, file):
        file.path.unlink()
        self.flush(file)

    def renamed(self, file):
        self.settle()
        file.path = file.path.rename(file.path.with_name(f"{file.path.name}.moved"))

    def damage(self, file):
        record = bytearray(frame(self._event(file, 0)))
        record[self._random.randrange(len(record))] ^= 0x40
        file.content += record
        file.damaged = True
        self.flush(file)

    def _write(self, file, count):
        payloads = [self._event(file, self._random.choice((0, 0, 0, 2500))) for _ in range(count)]
        file.sound += payloads
        file.content += b"".join(map(frame, payloads))
        file.path.write_bytes(file.content)

    def _event(self, file, bulk):
        self._step += 1
        event = Event(wall_time=_START + self._step + self._random.random(), step=self._step)
        event.summary.value.add(tag=file.tag, simple_value=self._step, node_name="x" * bulk)
        return event.SerializeToString()
