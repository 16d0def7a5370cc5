"""A source on bytes in memory, read as strictly as a bucket would serve them."""

import io
import sys

from runtelemetry.agent.discovery.files import Content, Root, WatchedFile
from runtelemetry.agent.pipeline.position import START
from runtelemetry.agent.pipeline.stages import Reading
from runtelemetry.agent.sources.events import EventSource


class Ranges(Content):
    def __init__(self, data):
        super().__init__(io.BytesIO(), len(data))
        self.data, self.bytes_read = data, 0

    def read(self, offset, length):
        assert 0 <= offset <= len(self.data) - length, "only ranges that lie within the file"
        self.bytes_read += length
        return self.data[offset : offset + length]

    def chunks(self, start=START, source=None, final=True, room=sys.maxsize):
        file = WatchedFile(Root(""), "file", "events")
        reading = Reading(file, self, start, self.size, self.size * final, lambda: room)
        return list((source or EventSource()).read(reading))


def records_of(chunks):
    return [record for chunk in chunks for record in chunk.records]


def lost_bytes(chunks):
    return sum(loss.bytes for chunk in chunks for loss in chunk.lost)
