"""One run folder's objects in the store. The store is the only memory that a stream relies on.

Every write is conditional on the state that was last read. So a repeated request, a request that arrives
late, and another pod on the same folder all end the same way: one write wins, and the others read again.
"""

import logging
import time
from collections.abc import Callable
from typing import IO, NamedTuple

from msgspec.structs import replace

from runtelemetry.agent.sinks.events.bookmark import (
    Bookmark,
    Cursors,
    Growth,
    Page,
    bookmark_in,
    pack,
    turn_page,
    unpack,
)
from runtelemetry.errors import ConflictError, DeniedError, MissingError, ServiceError, UnsupportedError
from runtelemetry.stores import Store, Stored, layout

log = logging.getLogger(__name__)

# The refusal may have been a passing one, such as a role that was being edited.
SECONDS_BEFORE_GROWING_AGAIN = 600


class Write(NamedTuple):
    id: str
    data: IO[bytes]  # whole records
    size: int
    moved: Cursors  # how far this write brings the files that it draws on
    full: bool  # as large as a write may be, so it is part of a backlog


class Stream:
    """After any error from `write`, call `load` before writing again."""

    def __init__(
        self, store: Store, staging: layout.Staging, folder: str, note: Callable[[str], None]
    ) -> None:
        self.cursors: Cursors = {}  # as stored
        self._store, self._folder, self._note = store, folder, note
        self._page_prefix = staging.offsets(folder)
        self._number = -1
        self._last: Stored | None = None
        self._bookmark = Bookmark()
        self._pages: list[Page] = []
        self._refusal, self._grow_again_at = "", 0.0
        self._untidy: set[int] = set()  # the numbers of objects that may have left something behind
        self._stray_pages = False

    def load(self) -> str:
        """Read where the stream stands. Returns the id of its last write."""
        # A refusal to append says nothing about appending if reading is refused too.
        grow_again_at, self._grow_again_at = self._grow_again_at, 0
        listing = self._store.list(layout.events_prefix(self._folder))
        numbers = [n for each in listing if (n := layout.events_number(self._folder, each.key)) is not None]
        last = self._store.head(self._key(numbers[-1])) if numbers else None
        bookmark = bookmark_in(last.metadata) if last else Bookmark()
        known = {page.name: page for page in self._pages}
        self._pages = [known.get(name) or self._read_page(name, last) for name in bookmark.pages]
        self._number, self._last, self._bookmark = max(numbers, default=-1), last, bookmark
        self.cursors = {name: at for page in self._pages for name, at in page.cursors.items()}
        self.cursors |= unpack(bookmark.recent)
        self._untidy.update(numbers[-2:])
        self._stray_pages |= bool(numbers)
        self._grow_again_at = grow_again_at
        return bookmark.write_id

    def write(self, write: Write) -> None:
        refused = time.monotonic() < self._grow_again_at
        base = None if refused or self._bookmark.growth.sealed else self._last
        growth = (self._bookmark.growth if base else Growth()).after(
            write.size + (base.size if base else 0),
            keeps_overwritten=base is not None and self._store.keeps_overwritten(),
            last=write.full,
        )
        bookmark, pages = self._next_bookmark(write, growth)
        number = self._number if base else self._number + 1
        if base:
            self._untidy.add(number)
            last = self._append(base, write, bookmark)
        else:
            last = self._create(number, write, bookmark)
            if refused:
                self._note(f"Each flush makes a new object, because they cannot grow here: {self._refusal}")
        self._number, self._last, self._bookmark, self._pages = number, last, bookmark, pages
        self.cursors |= write.moved

    def tidy(self, finished: bool) -> None:
        """Clear up after the objects that no longer grow. A failure here loses nothing, so it is not one."""
        try:
            for number in sorted(self._untidy):
                if finished or number < self._number:
                    self._store.tidy(self._key(number))
                    self._untidy.remove(number)
            if self._stray_pages:
                self._delete_stray_pages()
        except ServiceError as error:
            log.info("Leaving staging objects for later: %s", type(error).__name__)

    def _key(self, number: int) -> str:
        return layout.events_key(self._folder, number)

    def _create(self, number: int, write: Write, bookmark: Bookmark) -> Stored:
        try:
            return self._store.upload(
                self._key(number), write.data, write.size, metadata=bookmark.metadata(), create_only=True
            )
        except ServiceError:
            self._untidy.add(number)
            raise

    def _append(self, base: Stored, write: Write, bookmark: Bookmark) -> Stored:
        try:
            return self._store.append(base, write.data, write.size, bookmark.metadata())
        except (DeniedError, UnsupportedError) as error:
            self._refusal = str(error).rpartition(": ")[2]
            self._grow_again_at = time.monotonic() + SECONDS_BEFORE_GROWING_AGAIN
            # Not straight on to a new object: the refusal may have met the SDK's repeat of a write that won.
            raise ConflictError(str(error)) from error

    def _next_bookmark(self, write: Write, growth: Growth) -> tuple[Bookmark, list[Page]]:
        recent = unpack(self._bookmark.recent) | write.moved
        bookmark = Bookmark(self._bookmark.serial + 1, write.id, growth, self._bookmark.pages, pack(recent))
        if bookmark.fits:
            return bookmark, self._pages
        pages = turn_page(self._pages, f"{bookmark.serial}-{write.id}", recent)
        self._stray_pages = True
        # It means nothing until a bookmark names it, so it can be written first.
        self._store.put(self._page_prefix + pages[-1].name, pack(pages[-1].cursors))
        return replace(bookmark, pages=tuple(page.name for page in pages), recent=b""), pages

    def _read_page(self, name: str, named_by: Stored | None) -> Page:
        try:
            return Page(name, unpack(self._store.get(self._page_prefix + name)))
        except MissingError as error:
            if named_by and self._store.head(named_by.key) != named_by:
                raise ConflictError(f"{self._store.url(named_by.key)} has changed") from error
            self._note(
                f"Offsets were deleted from {self._store.url(self._page_prefix)}*: records may repeat."
            )
            return Page(name, {})

    def _delete_stray_pages(self) -> None:
        self._stray_pages = False  # one try: without the right to delete, each flush would list them all
        for page in list(self._store.list(self._page_prefix)):
            name = page.key.removeprefix(self._page_prefix)
            # A later serial belongs to a write that another pod has under way.
            if name not in self._bookmark.pages and int(name.partition("-")[0]) <= self._bookmark.serial:
                self._store.delete(page.key)
