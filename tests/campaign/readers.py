"""What has arrived at each destination, as its users would read it."""

import re
from collections import Counter, defaultdict

from tensorboard.backend.event_processing.directory_watcher import DirectoryWatcher
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.backend.event_processing.io_wrapper import IsSummaryEventsFile
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from testkit.fakes.cloud_logging import payload_of
from tests.campaign.volume import Point

HEADER_BYTES, FOOTER_BYTES = 12, 4


def curves(folder):
    """What a TensorBoard that is started now shows of one run: its points by tag."""
    reader = EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()
    return {
        tag: [Point(tag, event.step, event.tensor_proto.float_val[0]) for event in reader.Tensors(tag)]
        for tag in reader.Tags()["tensors"]
    }


class BucketReader:
    """A TensorBoard that stays open on the bucket, and a person who reads its logs, over a mirror."""

    def __init__(self, store, mirror):
        self.payloads = defaultdict(Counter)  # By run: the records that TensorBoard's live reader has got.
        self.texts = {}  # Every other object of the trainer's, by its key.
        self._store, self._mirror = store, mirror
        self._tags = {}
        self._watchers = {}

    def reload(self):
        objects = {each.key: each.tag for each in self._store.list() if "_runtelemetry/" not in each.key}
        for key in self._tags.keys() - objects.keys():
            assert "tfevents" not in key, f"{key}, which a reader may be following, was deleted"
            del self.texts[key]
        for key, tag in objects.items():
            if self._tags.get(key) != tag:
                self._copy(key)
        self._tags = objects
        for folder, watcher in self._watchers.items():
            self.payloads[self._run(folder)].update(watcher.Load())

    def lines(self):
        return [line for data in self.texts.values() for line in data.splitlines(True)]

    def check_all_was_read(self):
        read = sum(
            len(each) + HEADER_BYTES + FOOTER_BYTES
            for run in self.payloads.values()
            for each in run.elements()
        )
        stored = sum((self._mirror / key).stat().st_size for key in self._tags if "tfevents" in key)
        assert stored == read, "the objects hold bytes that the live reader did not get to"

    def curves(self, run):
        """A curve that passed from one rank to another is in two folders, and is joined by its steps."""
        joined = {}
        for folder in (each for each in self._watchers if self._run(each) == run):
            for tag, points in curves(folder).items():
                joined[tag] = sorted(joined[tag] + points) if tag in joined else points
        return joined

    def _run(self, folder):
        return folder.relative_to(self._mirror).as_posix().partition("/")[2]  # That is, below rank-N/.

    def _copy(self, key):
        path, data = self._mirror / key, self._store.get(key)
        if "tfevents" not in key:
            self.texts[key] = data
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        assert not path.exists() or data.startswith(path.read_bytes()), f"{key} changed other than by growing"
        path.write_bytes(data)
        if path.parent not in self._watchers:
            self._watchers[path.parent] = DirectoryWatcher(
                str(path.parent), RawEventFileLoader, IsSummaryEventsFile
            )


class GoogleReader:
    def __init__(self, vertex, logging):
        self.points = defaultdict(
            Counter
        )  # By run: all that Vertex was sent, though it keeps one for a step.
        self._vertex, self._logging = vertex, logging
        vertex.tensorboard.also_invalid = self._count

    def curves(self):
        """By run and tag, the value at each step."""
        joined = defaultdict(dict)
        for (run, tag), values in self._vertex.scalars().items():
            joined[_folder(run), tag] |= values
        return joined

    def entries(self):
        """What a query shows, which is one entry for each timestamp and insert id."""
        payloads = map(payload_of, self._logging.entries())
        return Counter(
            Point(each["log"], each["step"], each["loss"]) if type(each) is dict else each
            for each in payloads
        )

    def _count(self, series, point):
        run = self._vertex.tensorboard.find(series.name.rsplit("/", 2)[0]).display_name
        self.points[_folder(run)][Point(series.display_name, point.step, point.scalar.value)] += 1


def _folder(run_name):
    return re.sub(r"^default$", "", re.sub(r" \(rank \d+\)$", "", run_name))
