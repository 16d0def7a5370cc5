"""Matches what is at each destination with the pieces that the trainer wrote."""

from collections import Counter, defaultdict

from tests.campaign.readers import FOOTER_BYTES, HEADER_BYTES
from tests.campaign.volume import EVENTS, HALF_LINE_LACKS

_THINNING_SINKS = ("events", "vertex", "cloudLogging")
_LARGE_POINT_BYTES = 1000  # Such a point is held back by its position alone, and so goes with its file.


class Arrivals:
    def __init__(self, volume, bucket, google, interval):
        """`google` is None in a schedule without those two sinks. `interval` is in steps, or 0."""
        self.sinks = ("events", "artifacts", *(("vertex", "cloudLogging") if google else ()))
        self.volume, self.bucket, self.google, self.interval = volume, bucket, google, interval
        self.repeated = set()  # The points that a replay has sent a second time.

    def pieces(self, sink, superseded=False):
        """Each with its file: events in the order in which TensorBoard reads them, and lines as written."""
        files = [file for file in self.volume.files if sink in file.sinks]
        if sink in EVENTS:
            files.sort(key=lambda file: file.name)
        else:
            files.sort(key=lambda file: [piece.point or () for piece in file.pieces[:1]])
        return [(file, piece) for file in files for piece in file.pieces + file.superseded * superseded]

    def series(self, sink):
        series = defaultdict(list)
        for file, piece in self.pieces(sink):
            if piece.point:
                series[file.folder, piece.point.series].append(piece)
        return series

    def may_be_thinned(self, sink, piece):
        return self.interval and sink in _THINNING_SINKS and piece.point

    def is_in_doubt(self, sink, piece):
        """Whether it went out of reach before the present pods had dealt with it."""
        if self.may_be_thinned(sink, piece) and len(piece.data) > _LARGE_POINT_BYTES:
            return piece.is_deleted or not piece.reachable
        return not piece.reachable and piece.confirmed.get(sink) != self.volume.replacements

    def absent(self, sink):
        """The pieces that have not arrived. It fails if anything else has, or if a piece has twice."""
        arrived, absent = self._arrived(sink), []
        surplus = arrived.copy()
        pieces = self.pieces(sink, superseded=True)
        # Two writers' records may be alike. Those that must arrive get the benefit of the doubt.
        pieces.sort(key=lambda each: (sink not in each[1].confirmed, not each[1].reachable))
        for file, piece in pieces:
            name = _name_at(sink, file, piece)
            if piece.sound and (surplus if sink == "events" else arrived)[name]:
                # Vertex keeps one point for a step, and a log that two pods send is in two objects.
                surplus[name] -= 1 if sink in ("events", "cloudLogging") else surplus[name]
            elif piece not in file.superseded:
                absent.append((file, piece))
        if sink == "events" and self.interval:
            self._excuse_repeats(surplus)
        assert not +surplus, f"{sink} has what was never written, or has it twice: {brief(+surplus)}"
        return self._shown_at_vertex(absent) if sink == "vertex" else absent

    def _arrived(self, sink):
        """How often each thing has arrived, by the name that `_name_at` gives it."""
        if sink == "cloudLogging":
            return self.google.entries()
        if sink == "artifacts":  # An object may end in half a line if its file did.
            halves = {piece.data[:-HALF_LINE_LACKS] for file, piece in self.pieces(sink) if not file.whole}
            return Counter(line for line in self.bucket.lines() if line not in halves)
        by_run = self.bucket.payloads if sink == "events" else self.google.points
        return Counter({(run, each): n for run, found in by_run.items() for each, n in found.items()})

    def _excuse_repeats(self, surplus):
        """A bookmark does not say which points were held back, so a replay may repeat one in each series."""
        repeats = Counter()
        for file, piece in self.pieces("events"):
            name, series = _name_at("events", file, piece), piece.point and (file.folder, piece.point.series)
            while series and surplus[name] and repeats[series] < self.volume.replays:
                surplus[name] -= 1
                repeats[series] += 1
                self.repeated.add(piece.point)

    def _shown_at_vertex(self, pieces):
        """Vertex takes only points, and a later one at the same step replaces an earlier."""
        series = self.series("vertex").values()
        latest = {piece for each in series for piece in {one.point.step: one for one in each}.values()}
        return [(file, piece) for file, piece in pieces if piece in latest or not piece.sound]


def _name_at(sink, file, piece):
    if sink in EVENTS:
        return file.folder, piece.point if sink == "vertex" else piece.data[HEADER_BYTES:-FOOTER_BYTES]
    return piece.data if sink == "artifacts" else piece.point


def named(file, piece):
    return f"{piece.point or piece.data[:60]} of {file.name}"


def brief(things):
    return [str(each)[:160] for each in things][:5]
