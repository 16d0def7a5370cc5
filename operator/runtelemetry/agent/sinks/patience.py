"""When the new lines of a rank that does not speak for its run are worth the requests that store them.

A thousand ranks that each grow a log at every flush cost thousands of dollars a month, for lines that
nobody reads until something goes wrong. So ordinary lines wait, and signs of trouble do not.
"""

import math
from functools import lru_cache

from runtelemetry.agent.discovery.files import Content
from runtelemetry.relay.shapes import ALARM, JUDGED_BYTES, TO_SHAPE

MOST_HELD_BYTES = 2**20  # This also bounds the work of looking for trouble.
# A silence may be a hang, so it sends the last lines. A slow printer falls silent after every line,
# and therefore silences have an allowance: a few at once, and then one in so many pauses.
SILENCES_AT_ONCE, PAUSES_PER_SILENCE = 3, 3


def pause_seconds(flush_seconds: float) -> float:
    """The longest that an ordinary line waits."""
    return max(flush_seconds, min(60 * flush_seconds, 600))


def silence_seconds(flush_seconds: float) -> float:
    return flush_seconds / 2


class Patience:
    """For one console or log. Its first lines do not wait, and neither do the first after a restart."""

    def __init__(self) -> None:
        self._size = self._read_to = 0
        self._grew_at = self._sent_at = self._silences_paid_at = -math.inf
        self._due_at_offset: int | None = None

    def is_over(self, content: Content, stored: int, now: float, flush_seconds: float) -> bool:
        """Whether to send what follows the offset `stored`. A yes holds until that offset moves."""
        if content.size < self._size:  # Another file has taken the name.
            self._read_to = 0
        if content.size != self._size:
            self._size, self._grew_at = content.size, now
        if stored == self._due_at_offset:
            return True
        pause = pause_seconds(flush_seconds)
        if (
            now >= self._sent_at + pause
            or content.size - stored >= MOST_HELD_BYTES
            or self._finds_trouble(content, stored)
            or (now - self._grew_at >= silence_seconds(flush_seconds) and self._allows_silence(now, pause))
        ):
            self._due_at_offset, self._sent_at = stored, now
        return stored == self._due_at_offset

    def _finds_trouble(self, content: Content, stored: int) -> bool:
        start = max(stored, self._read_to)
        text = b""
        while (end := start + len(text)) < content.size:
            if not (block := content.read(end, content.size - end)):
                return True  # Lines have been lost here.
            text += block
        # An unfinished line is judged now, and again once it is whole.
        self._read_to = start + max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        return any(_is_alarm(line[:JUDGED_BYTES]) for line in text.translate(TO_SHAPE).splitlines(True))

    def _allows_silence(self, now: float, pause: float) -> bool:
        price = PAUSES_PER_SILENCE * pause
        paid_at = max(self._silences_paid_at, now - SILENCES_AT_ONCE * price) + price
        if paid_at <= now:
            self._silences_paid_at = paid_at
        return paid_at <= now


@lru_cache(maxsize=256)
def _is_alarm(shape: bytes) -> bool:
    """By the relay's own judgement: a warning, an error or a line of a stack."""
    from runtelemetry.relay.judge import judge  # Only a rank whose lines wait needs its patterns.

    return judge(shape).kind == ALARM
