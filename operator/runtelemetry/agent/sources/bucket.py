"""Objects in a bucket as watched files, for a trainer that writes there itself."""

from collections.abc import Callable
from typing import IO, Any, cast

from google_crc32c import value as crc32c

from runtelemetry.agent.discovery.files import Content, Root, WatchedFile, kind_of
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.errors import MissingError
from runtelemetry.stores import Store
from runtelemetry.stores.span import StoredSpan


class _ObjectContent(Content):
    def __init__(self, store: Store, key: str, size: int) -> None:
        self._span = StoredSpan(store, key, size)
        super().__init__(cast(IO[bytes], self._span), size)

    def read(self, offset: int, length: int) -> bytes:
        try:
            return self._span.fetch(offset, length)
        except MissingError:  # The next listing shows that it is gone.
            return b""


class _Object(WatchedFile, frozen=True, gc=False):
    store: Any = None

    def open(self, deleted: bool = False) -> tuple[WatchedFile, Content]:
        if deleted:
            raise FileNotFoundError(2, "No longer in the bucket", self.name)
        return self, _ObjectContent(self.store, self.name, self.size)


class BucketFiles:
    """An object may be replaced by a longer copy of itself at each flush. Only its new end is then read."""

    def __init__(self, context: Context, store: Store, takes: Callable[[WatchedFile], bool]) -> None:
        self._store, self._takes = store, takes
        self._listed: dict[str, WatchedFile] = {}
        self.queue = context.new_queue("bucket", lambda name: self._listed.get(name))

    def look(self) -> None:
        # The tag stands in for the time of the last change.
        files = (
            _Object(Root(""), each.key, "events" if kind_of(each.key) == "events" else "artifact", each.size,
                    crc32c(each.tag.encode()), store=self._store)
            for each in self._store.list()
        )  # fmt: skip
        before, self._listed = self._listed, {file.name: file for file in files if self._takes(file)}
        self.queue.update(
            self._listed.values(), [file for name, file in before.items() if name not in self._listed]
        )
