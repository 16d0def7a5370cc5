"""Writes text logs, JSON Lines and whole files, and rotates, reopens and deletes them."""

import json
import time
from itertools import count

from tests.campaign.volume import HALF_LINE_LACKS, LOG, TEXT, Piece, Point


class Log:
    """Every line differs from every other, so the judge can tell where each one went."""

    def __init__(self, volume, random, name):
        self._volume, self._random, self._name = volume, random, name
        self._sinks = LOG if name.startswith("logs/") else TEXT
        self._backups = [None] * random.randint(1, 2)
        self._steps = count()
        self._live = None
        self.actions = [self.logged] * 5 + [self.half_a_line, self.rotated, self.rotated]
        self.actions += [self.copied_and_truncated, self.reopened, self.reopened, self.log_deleted]

    def act(self):
        if self._live is None:
            self._live = self._volume.create(self._name, self._sinks, self._lines())
            return "new_log"
        action = self._random.choice(self.actions)
        if action != self.logged and self._random.random() < 0.5:
            self.logged()
        action()
        return action.__name__

    def logged(self):
        self._volume.append(self._live, self._lines())

    def half_a_line(self):
        self.logged()
        self._volume.garble(self._live, self._live.content[:-HALF_LINE_LACKS], len(self._live.pieces) - 1)

    def rotated(self):
        """As Python's RotatingFileHandler does it."""
        self._shift_backups()
        self._volume.rename(self._live, f"{self._name}.1")
        self._backups[0], self._live = self._live, self._volume.create(self._name, self._sinks, self._lines())

    def copied_and_truncated(self):
        """As logrotate's copytruncate does it."""
        self._shift_backups()
        self._volume.settle(self._live)
        self._backups[0] = self._volume.create(f"{self._name}.1", self._sinks, self._live.pieces)
        self._live.pieces = []
        self.reopened()

    def reopened(self):
        self._live = self._volume.reopen(self._live, self._lines())

    def log_deleted(self):
        self._volume.delete(self._live)
        self._live = None

    def _shift_backups(self):
        if oldest := self._backups.pop():
            self._volume.delete(oldest)
        for number, backup in enumerate(self._backups, 2):
            if backup:
                self._volume.rename(backup, f"{self._name}.{number}")
        self._backups.insert(0, None)

    def _lines(self):
        return [self._line(next(self._steps)) for _ in range(self._random.randint(1, 8))]

    def _line(self, step):
        if self._sinks == TEXT:
            return Piece(
                f"{self._name}: step {step}{' and so on' * self._random.choice((0, 0, 60))}\n".encode()
            )
        fields = {"log": self._name, "step": step, "loss": 0.5, "time": int(time.time())}
        return Piece(json.dumps(fields).encode() + b"\n", Point(self._name, step, 0.5))


class Artifact:
    """A file such as metrics.json, of which only the latest version matters."""

    def __init__(self, volume, random, name):
        self._volume, self._random, self._name = volume, random, name
        self._versions = count()
        self._file = volume.create(name, TEXT, [self._version()], whole=True)

    def act(self):
        if self._file.exists and self._random.random() < 0.2:
            self._volume.delete(self._file)
            return "artifact_deleted"
        self._file.superseded += self._file.pieces
        self._file.pieces, self._file.exists = [self._version()], True
        self._volume.write(self._name, self._file.content)
        return "artifact_written"

    def _version(self):
        pad = "x" * self._random.randrange(99)
        return Piece(json.dumps({"file": self._name, "version": next(self._versions), "pad": pad}).encode())
