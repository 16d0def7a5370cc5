"""Any bytes as an event file, before and after it is rewritten, and as the payload of a record."""

from runtelemetry.agent.processors.summaries import Decoded, point_of
from runtelemetry.agent.sources.events import EventSource, highest_step
from runtelemetry.agent.sources.records import frame
from testkit.event_files import header, point
from testkit.event_logs import image
from testkit.reading import Ranges, lost_bytes, records_of

# A fuzzer cannot guess checksums, so parts between these marks are framed for it.
_MARK = b"|#|"
_LAST = b"the last record"

SEEDS = [
    header() + point(1) + point(2),
    header() + bytes(40) + point(1)[:20] + point(2),
    _MARK.join([b"", point(1)[12:-4], b"damage", point(0)[12:-4], b"", image(1)[12:-4]]),
]


def check(data):
    parts = data.split(_MARK)
    file = b"".join(frame(part) if index % 2 else part for index, part in enumerate(parts)) + frame(_LAST)
    found = Ranges(file).chunks()
    payloads = records_of(found)
    assert all(chunk.data == b"".join(map(frame, chunk.records)) for chunk in found), "only sound records"
    assert sum(len(each.data) for each in found) + lost_bytes(found) == len(file), (
        "each byte is sent or counted"
    )
    assert payloads[-1] == _LAST, "what follows damage arrives"
    assert Ranges(file).chunks(found[-1].end) == [], "nothing is read twice"
    for rewritten in (file[: len(file) // 2], file[1:], file[:30] + file):
        resumed = EventSource().resume(Ranges(rewritten), found[0].end)
        assert resumed is None or resumed.offset <= len(rewritten), "reading goes on within the file"

    decoded = Decoded(lambda _: True)
    decoded.add(payloads)
    assert decoded.points + len(decoded.others) + len(decoded.undecodable) >= len(payloads), (
        "no record is skipped"
    )
    highest_step(payloads)
    for payload in payloads:
        point_of(None, payload)
