"""Any bytes as an event file, before and after it is rewritten, and as the payload of a record."""

from runtelemetry.agent.filters.events import thin_events
from runtelemetry.agent.filters.interval import Thinner
from runtelemetry.agent.sources.event_reader import Cursor, stretches
from runtelemetry.agent.sources.records import frame
from runtelemetry.contract.settings import Interval
from testkit.event_files import header, point
from testkit.event_logs import image

# A fuzzer cannot guess checksums, so parts between these marks are framed for it.
_MARK = b"|#|"
_LAST = b"the last record"

SEEDS = [
    header() + point(1) + point(2),
    header() + bytes(40) + point(1)[:20] + point(2),
    _MARK.join([b"", point(1)[12:-4], b"damage", point(0)[12:-4], b"", image(1)[12:-4]]),
]


def read_on(data, cursor):
    def read(offset, length):
        assert length > 0 and 0 <= offset <= len(data) - length, "only ranges that a bucket would serve"
        return data[offset : offset + length]

    return list(stretches(read, len(data), cursor, skip_damage=True))


def check(data):
    parts = data.split(_MARK)
    file = b"".join(frame(part) if index % 2 else part for index, part in enumerate(parts)) + frame(_LAST)
    found = read_on(file, Cursor())
    payloads = [payload for stretch in found for payload in stretch.payloads]
    assert all(stretch.data == b"".join(map(frame, stretch.payloads)) for stretch in found), (
        "only sound records"
    )
    assert sum(len(each.data) + each.lost_bytes for each in found) == len(file), (
        "each byte is sent or counted"
    )
    assert payloads[-1] == _LAST, "what follows damage arrives"
    assert read_on(file, found[-1].cursor) == [], "nothing is read twice"
    for rewritten in (file[: len(file) // 2], file[1:], file[:30] + file):
        read_on(rewritten, found[0].cursor)

    thinner = Thinner(Interval(steps=10))
    kept = thin_events(thinner, payloads) + thinner.release()
    assert len(kept) + thinner.take_thinned() == len(payloads), "each point is kept or counted"
