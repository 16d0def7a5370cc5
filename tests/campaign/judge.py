"""A TensorBoard that stays open on the bucket: its own watcher and reader, over a mirror of the objects."""

from collections import defaultdict

from tensorboard.backend.event_processing.directory_watcher import DirectoryWatcher
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.backend.event_processing.io_wrapper import IsSummaryEventsFile
from tensorboard.compat.proto.event_pb2 import Event

from runtelemetry.agent.sources.records import FRAME_BYTES


class Judge:
    def __init__(self, store, mirror):
        self.seen = defaultdict(list)  # payloads, by tag
        self._store, self._mirror = store, mirror
        self._tags = {}
        self._watchers = {}

    def reload(self):
        objects = {each.key: each for each in self._store.list() if "tfevents" in each.key}
        assert self._tags.keys() <= objects.keys(), "an object that a reader may be following was deleted"
        for key, stored in objects.items():
            if self._tags.get(key) != stored.tag:
                self._tags[key] = stored.tag
                self._copy(key)
        for watcher in self._watchers.values():
            for payload in watcher.Load():
                self.seen[Event.FromString(payload).summary.value[0].tag].append(payload)

    def check(self, files):
        self.reload()
        for file in files:
            got, wanted = (
                [Event.FromString(p).step for p in each] for each in (self.seen[file.tag], file.sound)
            )
            assert self.seen[file.tag] == file.sound, f"{file.tag}: read steps {got}, wrote {wanted}"
        read = sum(len(payload) + FRAME_BYTES for file in files for payload in file.sound)
        stored = sum((self._mirror / key).stat().st_size for key in self._tags)
        assert stored == read, "the objects hold bytes that the reader did not get to"

    def _copy(self, key):
        path, data = self._mirror / key, self._store.get(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        assert not path.exists() or data.startswith(path.read_bytes()), f"{key} changed other than by growing"
        path.write_bytes(data)
        if path.parent not in self._watchers:
            self._watchers[path.parent] = DirectoryWatcher(
                str(path.parent), RawEventFileLoader, IsSummaryEventsFile
            )
