"""Compares what the pods' delivery records say with what is in fact missing."""

from tests.campaign.arrivals import brief, named

# On a shared volume, a file whose owner is not yet known is in this ledger, whatever its kind.
_UNCLAIMED = "artifacts"


def check_balance(record):
    for name, ledger in record.sinks.items():
        left_out = [each.bytes for each in ledger.skipped + ledger.dropped]
        amounts = [ledger.delivered_bytes, ledger.pending_bytes, *left_out]
        assert min(amounts) >= 0 and sum(amounts) == ledger.written_bytes, f"{name} is unbalanced: {ledger}"


class Accounts:
    def __init__(self, arrivals, shared):
        self._arrivals, self._volume, self._shared = arrivals, arrivals.volume, shared

    def idle_sinks(self, records):
        """Those that have nothing pending in any pod."""
        return [sink for sink in self._arrivals.sinks if all(map(_is_idle, self._ledgers(sink, records)))]

    def check(self, records):
        """At the end, with the last record of each pod that is left."""
        for sink in self._arrivals.sinks:
            self._check_losses_are_counted(sink, self._ledgers(sink, records))
            for record in records:
                self._check_counts_are_losses(sink, record.sinks[sink])

    def _ledgers(self, sink, records):
        names = {sink, _UNCLAIMED} if self._shared else {sink}
        return [record.sinks[name] for record in records for name in names]

    def _check_losses_are_counted(self, sink, ledgers):
        """Every missing byte that a scan saw is counted, so no record is whole while one is missing."""
        arrivals, volume = self._arrivals, self._volume
        assert all(map(_is_idle, ledgers)), f"{sink} did not finish: {ledgers}"
        seen = [(file, piece) for file, piece in arrivals.absent(sink) if piece.seen]
        owed = [(file, piece) for file, piece in seen if piece.sound or not piece.is_inherited]
        # An artifact may be skipped as short-lived, and a point as thinned.
        lost = [each for each in owed if not (each[0].whole or arrivals.may_be_thinned(sink, each[1]))]
        dropped = sum(each.bytes for ledger in ledgers for each in ledger.dropped)
        skipped = sum(each.bytes for ledger in ledgers for each in ledger.skipped)
        facts = f"{brief(named(*each) for each in lost or owed)}\n{ledgers}"
        assert not (lost and all(ledger.whole for ledger in ledgers)), f"{sink} is whole, yet lacks {facts}"
        assert _size(lost) <= dropped, f"{sink} counts {dropped} of {_size(lost)} missing bytes: {facts}"
        if volume.replacements:  # An earlier pod has counted a part of the rest.
            return
        written = _size(each for each in arrivals.pieces(sink) if each[1].seen)
        assert written <= sum(each.written_bytes for each in ledgers), f"{sink} saw {written}: {ledgers}"
        if not (arrivals.interval and volume.replays):  # A replay can only guess which points were sent.
            assert _size(owed) <= dropped + skipped, f"{sink} skips bytes without counting them: {facts}"

    def _check_counts_are_losses(self, sink, ledger):
        """An agent that loses a file cannot know what became of a request that it never heard back from."""
        arrivals = self._arrivals
        pieces = arrivals.pieces(sink, superseded=True)
        doubtful = [each for each in pieces if not each[1].sound or arrivals.is_in_doubt(sink, each[1])]
        if self._shared and sink == _UNCLAIMED:  # Nor can it know whether another pod had sent that file.
            doubtful = [each for each in pieces + arrivals.pieces("events") if not each[1].reachable]
        counted, most = sum(each.bytes for each in ledger.dropped), _size(doubtful)
        assert doubtful or ledger.whole, f"{sink} counts a loss where nothing is missing: {ledger}"
        assert counted <= most, f"{sink} counts {counted} bytes as lost, where {most} can be: {ledger}"
        assert ledger.written_bytes <= self._volume.written_bytes, f"{sink} counts too many bytes: {ledger}"


def _is_idle(ledger):
    return not (ledger.pending_items or ledger.pending_bytes or ledger.state == "failing")


def _size(pieces):
    return sum(len(piece.data) for _, piece in pieces)
