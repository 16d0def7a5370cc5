"""Writes event files, and leaves them as real writers, sync tools and network file systems do."""

from itertools import count
from posixpath import join

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from tests.campaign.volume import EVENTS, Piece, Point

SHARED_TAG = "lr"  # Several live writers log it, so its order is not defined.
_START = 1_700_000_000
_NAMES = {
    "python": "events.out.tfevents.{second}.{host}.7.{number}",
    "fractional": "events.out.tfevents.{second}.{fraction}.{host}",
    "c++": "tfevents.worker{number:03d}.pb",
}


def framed(event):
    def checksum(data):
        crc = google_crc32c.value(data)
        return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")

    payload = event.SerializeToString()
    length = len(payload).to_bytes(8, "little")
    return length + checksum(length) + payload + checksum(payload)


class _Run:
    """One of TensorBoard's runs. Each method in `actions` is something that happens to one of its files."""

    def __init__(self, volume, random, folder, hosts, habit):
        self._volume, self._random, self._folder, self._hosts, self._habit = (
            volume,
            random,
            folder,
            hosts,
            habit,
        )
        self._numbers, self._values = count(8), count(1)
        self._elapsed = 0.0
        self._live = []
        self.actions = [self.flush] * 6 + [self.torn_tail, self.hole, self.damage, self.copy_begun]
        self.actions += [self.replaced, self.renamed, self.copied, self.moved, self.deleted, self.deleted]

    def act(self):
        if not self._live:
            self._begin()
            return "new_writer"
        action = self._random.choice(self.actions)
        action(self._random.choice(self._live))
        return action.__name__

    def flush(self, file):
        self._volume.append(file, self._train(file, self._random.randint(1, 6)))

    def torn_tail(self, file):
        intact, before = len(file.pieces), len(file.content)
        self.flush(file)
        self._volume.garble(file, file.content[: self._random.randrange(before, len(file.content))], intact)

    def hole(self, file):
        """A page that the file server has yet to receive."""
        intact, before = len(file.pieces), len(file.content)
        self.flush(file)
        start = self._random.randrange(before, len(file.content) - 20)
        self._volume.garble(file, file.content[:start] + bytes(20) + file.content[start + 20 :], intact)

    def damage(self, file):
        record = bytearray(self._point("damaged", 0).data)
        record[self._random.randrange(len(record))] ^= 0x40
        self._volume.append(file, [Piece(bytes(record), sound=False)])
        self.flush(file)

    def copy_begun(self, file):
        # A new name with only the start of a known file may be a new file, and is rightly sent as one.
        if not file.name.endswith(".moved"):
            self._volume.garble(file, file.content[: self._random.randrange(len(file.content))], intact=0)

    def replaced(self, file):
        """By a longer copy of itself."""
        if file.is_just_renamed:  # With a new name and inode it passes for a sibling, and a loss is counted.
            return
        self._volume.settle(file)
        (self._volume.root / file.name).unlink()
        self._volume.write(file.name, file.content)
        file.is_open = False
        self.flush(file)

    def renamed(self, file):
        self._volume.rename(file, f"{file.name}.moved")

    def copied(self, file):
        """Its writer has ended: a copy of only the start of a file cannot be told from a lagging sibling."""
        if len(self._hosts) == 1:  # Where there are several pods, another one may claim the copy.
            self._volume.settle(file)
            self._volume.write(f"{file.name}.copy", file.content)
            self._live.remove(file)

    def moved(self, file):
        self._volume.move_away(file, f"archive/{len(self._volume.files)}/{file.name.rpartition('/')[2]}")
        self._live.remove(file)

    def deleted(self, file):
        if self._random.random() < 0.5:
            self.flush(file)
        self._volume.delete(file)
        self._live.remove(file)

    def _name(self, host):
        """Later than all the names so far, unless it shares their second."""
        second, fraction = repr(round(_START + self._elapsed, 3)).split(".")
        fields = {"second": second, "fraction": fraction, "host": host, "number": next(self._numbers)}
        return join(self._folder, _NAMES[self._habit].format(**fields))

    def _header(self):
        return [] if self._habit == "c++" else [self._record(file_version="brain.Event:2")]

    def _point(self, tag, step, value=None, **fields):
        value = value or next(self._values)
        bulk = "x" * (2500 if tag == "loss" and self._random.random() < 0.15 else 0)
        summary = {"value": [{"tag": tag, "simple_value": value, "node_name": bulk}]}
        return self._record(Point(tag, step, value), step=step, summary=summary, **fields)

    def _record(self, point=None, **fields):
        self._elapsed += 1 if self._habit == "c++" else 0.013
        return Piece(framed(Event(**{"wall_time": _START + self._elapsed} | fields)), point)


class ResumingRun(_Run):
    """One writer at a time, which crashes and resumes from a checkpoint. All its files share their tags."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._host = self._random.choice(self._hosts)
        self._marks_resumes = self._habit != "c++" and self._random.random() < 0.6
        self._step = 0
        self.actions += [self.resumed] * 3 + [self.overwritten, self.file_per_flush]

    def resumed(self, file):
        if self._random.random() < 0.3:
            record = self._point("torn", 0).data
            self._volume.append(file, [Piece(record[: self._random.randrange(1, len(record))], sound=False)])
        self._volume.settle(file)
        self._begin()

    def overwritten(self, file):
        """The writer resumes under the name that it had."""
        self._live = [self._volume.reopen(file, self._resume())]

    def file_per_flush(self, file):
        """Python's names share a second here, so their unpadded counters put .10 before .9."""
        self._volume.settle(file)
        self._elapsed = int(self._elapsed) + 1.0
        for _ in range(self._random.choice((3, 3, 12, 70))):
            name = self._name(self._host)
            self._volume.create(name, EVENTS, [*self._header(), self._point("loss", self._step)])
            self._step += 1
        self._elapsed += 1
        self._live = [
            self._volume.create(self._name(self._host), EVENTS, self._header() + self._train(None, 1))
        ]

    def _begin(self):
        self._elapsed += self._habit == "python"
        self._live = [self._volume.create(self._name(self._host), EVENTS, self._resume())]

    def _resume(self):
        self._step = self._random.randint(max(0, self._step - 8), self._step)
        start = [
            self._record(step=self._step, session_log={"status": SessionLog.START})
        ] * self._marks_resumes
        return self._header() + start + self._train(None, self._random.randint(1, 6))

    def _train(self, file, steps):
        first, self._step = self._step, self._step + steps
        tags = {"loss": 1, "accuracy": 2}
        return [
            self._point(tag, step)
            for step in range(first, self._step)
            for tag in tags
            if not step % tags[tag]
        ]


class ParallelRun(_Run):
    """Several writers at once, each with a tag of its own and one that they share."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._writers = {}  # By file: its tag, and its next step.
        self.actions += [self.another_writer] * 3
        self.another_writer(None)

    def another_writer(self, _):
        self._begin()

    def _begin(self):
        self._elapsed += 0.013
        file = self._volume.create(self._name(self._random.choice(self._hosts)), EVENTS, self._header())
        self._writers[file] = (f"loss/worker{len(self._writers):02d}", 0)
        self._live.append(file)
        self.flush(file)

    def _train(self, file, steps):
        tag, first = self._writers[file]
        self._writers[file] = (tag, first + steps)
        pieces = []
        for step in range(first, first + steps):
            # With whole-second times, two writers' files begin alike and have records in common.
            times = {"wall_time": _START + step} if self._habit == "c++" else {}
            pieces += [self._point(tag, step, **times), self._point(SHARED_TAG, step, 0.5, **times)]
        return pieces
