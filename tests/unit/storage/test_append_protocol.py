"""Two pods on one volume and one stream, in any order, with any of their writes cut, repeated or late."""

import io
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

from hypothesis import example, given, settings
from hypothesis import strategies as st

from runtelemetry.agent.pipeline.context import Limits
from runtelemetry.agent.sources.records import parse
from runtelemetry.errors import ServiceError
from runtelemetry.stores.folder import FolderStore
from testkit.buckets import event_objects, event_pod
from testkit.event_files import NAME, point, write

SMALL = Limits(max_object_bytes=150, metadata_bytes=220)
FATES = ("done", "not sent", "reply lost", "late", "half written")
moves = st.tuples(st.integers(0, 1), st.integers(0, 3), st.sampled_from(FATES), st.booleans())


class Wire:
    """Decides the fate of the folder store's writes."""

    def __init__(self):
        self.fate, self.late = "done", []

    def around(self, method):
        def call(store, target, file, size, *others, **options):
            if "record.json" in str(target):
                return method(store, target, file, size, *others, **options)
            file.seek(0)
            copy = io.BytesIO(file.read())

            def send():
                return method(store, target, copy, size, *others, **options)

            fate, self.fate = self.fate, "done"
            if fate == "done":
                return send()
            if fate == "late":
                self.late.append(send)
            elif fate == "reply lost":
                send()
            elif fate == "half written":
                self._cut_short(store, send)
            raise ServiceError(fate)

        return call

    def deliver(self):
        while self.late:
            with suppress(ServiceError):
                self.late.pop()()

    @staticmethod
    def _cut_short(store, send):
        """Stop just after the commit, before any of the tail is in the file."""
        write_label = store._write_label

        def stopping(*arguments):
            write_label(*arguments)
            raise ServiceError("killed")

        with mock.patch.object(store, "_write_label", stopping):
            send()


@settings(max_examples=60)
@given(st.lists(moves, max_size=15))
@example([(0, 0, "done", False), (0, 0, "half written", True), (1, 0, "done", False)])
def test_every_record_arrives_once_and_in_order(moves):
    wire = Wire()
    with (
        tempfile.TemporaryDirectory() as name,
        mock.patch.multiple(
            FolderStore, upload=wire.around(FolderStore.upload), append=wire.around(FolderStore.append)
        ),
    ):
        folder, url = Path(name), f"file://{name}/bucket"
        pods = [event_pod(url, "", folder / "volume", folder / f"state-{n}", SMALL) for n in range(2)]
        for step, (pod, file, wire.fate, replaced) in enumerate(moves):
            write(folder / "volume" / f"{NAME}.{file}", point(step, tag=str(file)))
            pods[pod].flush(30)
            if replaced:
                wire.deliver()
                pods[pod] = event_pod(url, "", folder / "volume", folder / f"state-after-{step}", SMALL)
        wire.fate = "done"
        assert all(pod.finish().whole for pod in pods)
        wire.deliver()
        stored = parse(b"".join(event_objects(url))).payloads
        assert len(stored) == len(moves)
        for file in (folder / "volume").iterdir():
            written = parse(file.read_bytes()).payloads
            assert [payload for payload in stored if payload in written] == written
