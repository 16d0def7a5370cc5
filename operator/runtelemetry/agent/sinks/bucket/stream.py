"""One partition's numbered objects in the store, of which the last one grows.

Every write is conditional on the state that was last read. So a repeated request, a request that arrives
late, and another pod on the same folder all end the same way: one write wins, and the others read again.
"""

from collections import defaultdict
from contextlib import suppress
from itertools import islice
from typing import IO, NamedTuple

from msgspec.structs import replace

from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.position import Position
from runtelemetry.agent.pipeline.stages import Positions
from runtelemetry.agent.sinks.bucket.bookmark import (
    METADATA_NAME,
    Bookmark,
    Growth,
    Page,
    bookmark_in,
    current,
    pack,
    turn_page,
    unpack,
)
from runtelemetry.errors import ConflictError, MissingError, ServiceError
from runtelemetry.stores import Store, Stored
from runtelemetry.stores.growing import Appender
from runtelemetry.stores.layout import Numbered

_MOST_ALIKE = 8


class Write(NamedTuple):
    id: str
    data: IO[bytes]  # It holds whole records.
    size: int
    moved: Positions  # How far this write brings the files that it draws on.
    last: bool  # Whether the object is to grow no further.


class Stream:
    """After any error from `write`, call `load` before writing again."""

    def __init__(
        self, context: Context, store: Store, appender: Appender, keys: Numbered, page_prefix: str
    ) -> None:
        self.writes = 0
        self.erased = False  # The last `load` did not find an object that we had seen.
        self._context, self._store, self._appender = context, store, appender
        self._keys, self._page_prefix = keys, page_prefix
        # The first key is a file's head.
        self._positions: dict[bytes, dict[str, Position]] = defaultdict(dict)
        self._number = -1
        self._last: Stored | None = None
        self._bookmark = Bookmark()
        self._pages: list[Page] = []
        self._stray_pages = False

    @property
    def grows(self) -> bool:
        return self._appender.can_append

    @property
    def last_key(self) -> str:
        return self._last.key if self._last else ""

    def reached(self, name: str, head: bytes) -> int:
        return self._positions.get(head, {}).get(name, Position()).offset

    def stored(self, name: str, head: bytes) -> list[tuple[str, Position]]:
        alike = self._positions.get(head, {})
        return [
            (other, alike[other]) for other in {name, *islice(reversed(alike), _MOST_ALIKE)} if other in alike
        ]

    def load(self) -> str:
        """Read where the stream stands. Returns the id of its last write."""
        listing = self._store.list(self._keys.prefix)
        numbers = sorted(number for each in listing if (number := self._keys.number(each.key)) is not None)
        last = self._store.head(self._keys.key(numbers[-1])) if numbers else None
        bookmark = bookmark_in(last.metadata) if last else Bookmark()
        known = {page.name: page for page in self._pages}
        self._pages = [known.get(name) or self._read_page(name, last) for name in bookmark.pages]
        self.erased = self._number >= 0 and self._number not in numbers
        self._number, self._last, self._bookmark = max(numbers, default=-1), last, bookmark
        self.writes = bookmark.serial
        self._learn_all()
        for number in numbers[-2:]:  # A pod that was killed may have left staging behind.
            self._appender.mark_untidy(self._keys.key(number))
        self._stray_pages |= bool(bookmark.pages)
        return bookmark.write_id

    def write(self, write: Write) -> None:
        base = self._last if self.grows and not self._bookmark.growth.sealed else None
        growth = (self._bookmark.growth if base else Growth()).after(
            write.size + (base.size if base else 0),
            keeps_overwritten=base is not None and self._store.keeps_overwritten(),
            last=write.last,
            limits=self._context.limits,
        )
        bookmark, pages = self._next_bookmark(write, growth)
        if base:
            self._last = self._appender.append(base, write.data, write.size, bookmark.metadata())
        else:
            self._last = self._create(write, bookmark)
        turned, self._pages = pages is not self._pages, pages
        self._bookmark, self.writes = bookmark, bookmark.serial
        if turned:
            self._learn_all()
        self._learn(write.moved)
        if self._stray_pages:
            self._delete_stray_pages()

    def _learn_all(self) -> None:
        self._positions.clear()
        for positions in (*(page.positions for page in self._pages), unpack(self._bookmark.recent)):
            self._learn(positions)

    def _learn(self, positions: Positions) -> None:
        for (name, head), position in positions.items():
            self._positions[head][name] = position

    def _create(self, write: Write, bookmark: Bookmark) -> Stored:
        key = self._keys.key(self._number + 1)
        try:
            created = self._store.upload(
                key, write.data, write.size, metadata=bookmark.metadata(), create_only=True
            )
        except ServiceError:
            self._appender.mark_untidy(key)
            raise
        self._appender.seal(self._keys.key(self._number))
        self._number += 1
        if not self.grows:
            self._context.ledger.note(
                f"Each flush makes a new object, because they cannot grow here: {self._appender.refusal}"
            )
        return created

    def _next_bookmark(self, write: Write, growth: Growth) -> tuple[Bookmark, list[Page]]:
        def fits(bookmark: Bookmark) -> bool:
            return len(bookmark.metadata()[METADATA_NAME]) <= self._context.limits.metadata_bytes

        earlier, exists = unpack(self._bookmark.recent), self._context.queue.find
        bookmark = Bookmark(self._bookmark.serial + 1, write.id, growth, self._bookmark.pages)
        if fits(whole := replace(bookmark, recent=pack(earlier | write.moved))):
            return whole, self._pages
        recent = current(earlier, exists) | write.moved
        pages = turn_page(self._pages, f"{bookmark.serial}-{write.id}", recent, exists)
        self._stray_pages = True
        # A page means nothing until a bookmark names it, so it can be written first.
        self._store.put(self._page_prefix + pages[-1].name, pack(pages[-1].positions))
        return replace(bookmark, pages=tuple(page.name for page in pages)), pages

    def _read_page(self, name: str, named_by: Stored | None) -> Page:
        try:
            return Page(name, unpack(self._store.get(self._page_prefix + name)))
        except MissingError as error:
            if named_by and self._store.head(named_by.key) != named_by:
                raise ConflictError(f"{self._store.url(named_by.key)} has changed") from error
            self._context.ledger.note(
                f"Offsets were deleted from {self._store.url(self._page_prefix)}*: records may repeat."
            )
            return Page(name, {})

    def _delete_stray_pages(self) -> None:
        self._stray_pages = False  # Without the right to delete, each further try would list them all.
        with suppress(ServiceError):
            for page in list(self._store.list(self._page_prefix)):
                name = page.key.removeprefix(self._page_prefix)
                # A later serial belongs to a write that another pod has under way.
                if name not in self._bookmark.pages and int(name.partition("-")[0]) <= self._bookmark.serial:
                    self._store.delete(page.key)
