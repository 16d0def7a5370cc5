"""Compares what the destinations show with what the trainer wrote. It knows only the product's promises."""

import tempfile
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from tests.campaign.arrivals import named
from tests.campaign.event_writers import SHARED_TAG
from tests.campaign.readers import curves


class Judge:
    def __init__(self, arrivals):
        self._arrivals, self._volume, self._bucket = arrivals, arrivals.volume, arrivals.bucket
        self._delivered_lines = set()

    def look(self):
        """After each round: nothing is destroyed, and a sink with nothing pending has delivered."""
        self._bucket.reload()
        lines = {line for line in self._bucket.lines() if line.endswith(b"\n")}
        destroyed, self._delivered_lines = self._delivered_lines - lines, lines
        assert not destroyed, f"delivered lines were destroyed: {destroyed}"
        for sink in self._arrivals.sinks:
            for file, piece in self._lacking(sink):
                assert sink not in piece.confirmed, f"{sink} was idle, yet lacks {named(file, piece)}"

    def verdict(self):
        """At the end, all that the agent could reach has arrived, but for what the interval leaves out."""
        self.look()
        self._bucket.check_all_was_read()
        for sink in self._arrivals.sinks:
            for file, piece in self._lacking(sink):
                assert not piece.reachable, f"{sink} lacks {named(file, piece)}"
            absent = {piece for _, piece in self._arrivals.absent(sink)}
            for (run, tag), pieces in self._arrivals.series(sink).items():
                if tag != SHARED_TAG and self._arrivals.may_be_thinned(sink, pieces[0]):
                    self._check_thinned(sink, f"{sink} has thinned {tag} in {run!r}", pieces, absent)
        self._check_tensorboard()
        self._check_text_objects()
        if self._arrivals.google:
            self._check_vertex()

    def _lacking(self, sink):
        sound = [each for each in self._arrivals.absent(sink) if each[1].sound]
        return [(file, piece) for file, piece in sound if not self._arrivals.may_be_thinned(sink, piece)]

    def _check_thinned(self, sink, complaint, pieces, absent):
        """The last point is there, and each that is not follows a kept one by less than the interval."""
        widest = self._arrivals.interval * (1 + self._volume.replays)  # A replay may keep other points.
        kept = []  # The step of the latest point that arrived, and of those since that may have been kept.
        for piece in pieces:
            step = piece.point.step
            if piece not in absent:
                # Vertex hides the points that were replaced, and a replay knows no file that is gone.
                kept = [*kept, step] if sink == "vertex" or self._volume.replays else [step]
            elif self._arrivals.is_in_doubt(sink, piece):
                kept.append(step)
            else:
                is_due = piece is pieces[-1] and not piece.outlived_a_pod
                assert not is_due, f"{complaint}, and left out its last point: {piece.point}"
                assert any(0 <= step - each < widest for each in kept), f"{complaint} too far: {piece.point}"

    def _check_tensorboard(self):
        # If a file went out of reach, the point held back from it may come late, or be counted as lost.
        pieces = self._arrivals.pieces("events")
        lost = {file for file, piece in pieces if self._arrivals.is_in_doubt("events", piece)}
        strays = self._arrivals.repeated | {piece.point for file, piece in pieces if file in lost}
        for run, local in self._local_curves():
            stored = self._bucket.curves(run)
            for tag in (local.keys() | stored.keys()) - {SHARED_TAG}:
                shown, wanted = stored.get(tag, []), local.get(tag, [])
                rest = iter(wanted)
                is_part = all(point in rest for point in shown if point not in strays)
                steps = " and ".join(str([point.step for point in each]) for each in (shown, wanted))
                complaint = f"TensorBoard shows {tag} in {run!r} from the bucket and the folder at {steps}"
                assert is_part if self._arrivals.interval else shown == wanted, complaint

    def _local_curves(self):
        """The folder is taken as it would be with no damage, and had nothing that arrived been deleted."""
        arrivals, runs = self._arrivals, defaultdict(bytes)
        gone = {piece for _, piece in arrivals.absent("events") if not (piece.sound and piece.reachable)}
        gone -= {
            each for each in gone if arrivals.may_be_thinned("events", each) and "events" in each.confirmed
        }
        for file, piece in arrivals.pieces("events"):
            runs[file.folder] += b"" if piece in gone else piece.data
        for run, records in runs.items():
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "tfevents").write_bytes(records)
                yield run, curves(folder)

    def _check_text_objects(self):
        """Each file that is left has an object that mirrors it, and no object has lines out of order."""
        files = [file for file in self._volume.files if "artifacts" in file.sinks]
        for file in files:
            mirrored = not file.exists or file.content in self._bucket.texts.values()
            assert mirrored, f"no object holds {file.name} as it is"
        numbers = {piece.data: number for file in files for number, piece in enumerate(file.pieces)}
        for key, data in self._bucket.texts.items():
            found = [numbers[line] for line in data.splitlines(True) if line in numbers]
            assert all(b == a + 1 for a, b in pairwise(found)), f"{key} has its lines in the order {found}"

    def _check_vertex(self):
        """At each step, Vertex shows the latest of the points that it was sent."""
        google = self._arrivals.google
        shown = google.curves()
        for (run, tag), pieces in self._arrivals.series("vertex").items():
            # A replacement sends again the files that are left, and so may cover the points of a deleted one.
            if not self._volume.replacements or all(piece.reachable for piece in pieces):
                sent = [piece.point for piece in pieces if google.points[run][piece.point]]
                wanted, got = {point.step: point.value for point in sent}, shown[run, tag]
                assert got == wanted, f"Vertex shows {tag} in {run!r} as {got}, not {wanted}"
