"""The scalars in a run's folder, as curves."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from posixpath import join

import numpy as np

from runtelemetry.agent.sources.records import MAX_RECORD_BYTES
from runtelemetry.agent.vitals.curve_files import RUN_FOLDER as CONSOLE_FOLDER
from runtelemetry.reading.columns import Curve, curves_in, joined
from runtelemetry.reading.files import THREADS, RunFiles, StreamName, Warn, in_parallel
from runtelemetry.reading.framing import records_in
from runtelemetry.stores import Store, Stored

BLOCK_BYTES = 2 * 2**20  # Larger ones are slower, since their arrays no longer reuse memory.


def read_curves(
    files: RunFiles,
    warn: Warn,
    tags: Sequence[str] = (),
    all_attempts: bool = False,
    count_replaced: Callable[[int], None] = lambda _: None,
) -> Iterator[tuple[StreamName, str, Curve]]:
    """The curves in the order of rank, run folder and tag. `tags` holds names and globs; none means all.

    The console's curves come last, since they count only for the tags that the trainer's own files lack.
    """
    written: set[str] = set()
    for name, tag, curve in _whole_curves(files, warn, tags):
        if name.folder != CONSOLE_FOLDER:
            written.add(tag)
        elif tag in written and not all_attempts:
            continue
        kept = curve if all_attempts else resumed(curve)
        count_replaced(len(curve.step) - len(kept.step))
        yield name, tag, kept


def _whole_curves(
    files: RunFiles, warn: Warn, tags: Sequence[str]
) -> Iterator[tuple[StreamName, str, Curve]]:

    @cache
    def is_wanted(tag: str) -> bool:
        return not tags or any(tag == glob or fnmatchcase(tag, glob) for glob in tags)

    streams = sorted(files.streams().items(), key=lambda each: each[0].folder == CONSOLE_FOLDER)
    # A few streams at a time keep the threads busy, without holding a whole large run in memory.
    for first in range(0, len(streams), THREADS):
        some = streams[first : first + THREADS]
        objects = [stored for _, stream in some for stored in stream]
        results = iter(in_parallel(lambda stored: _read_object(files.store, stored, is_wanted), objects))
        for name, stream in some:
            pieces = defaultdict(list)
            for stored, (found, skipped) in zip(stream, results, strict=False):
                if skipped:
                    url = files.store.url(stored.key)
                    warn(f"skipped {skipped:,} bytes of {url} that are damaged, cut off or oversized")
                for tag, piece in found:
                    pieces[tag].append(piece)
            for tag in sorted(pieces):
                yield name, tag, joined(pieces.pop(tag))


def resumed(curve: Curve) -> Curve:
    """A point replaces all earlier ones from its step on, as in TensorBoard's fast loader."""
    lowest_to_come = np.minimum.accumulate(curve.step[::-1])[::-1]
    kept = np.append(curve.step[:-1] < lowest_to_come[1:], True)
    return curve if kept.all() else curve.at(kept)


def latest_values(store: Store) -> tuple[int | None, dict[str, float]]:
    """The furthest step and each tag's latest value, from all the event files of a run.

    The first rank with a tag speaks for it. A tag that is in several run folders is also `FOLDER/TAG`.
    """
    steps = []
    by_tag: dict[str, dict[str, float]] = defaultdict(dict)
    for name, tag, curve in read_curves(RunFiles(store), lambda _: None, all_attempts=True):
        steps.append(int(curve.step[-1]))
        by_tag[tag].setdefault(name.folder, float(curve.value[-1]))
    values = {tag: next(iter(folders.values())) for tag, folders in by_tag.items()}
    for tag, folders in by_tag.items():
        if len(folders) > 1:
            values = {join(folder, tag): value for folder, value in folders.items()} | values
    return max(steps, default=None), values


def _read_object(
    store: Store, stored: Stored, is_wanted: Callable[[str], bool]
) -> tuple[list[tuple[str, Curve]], int]:
    """The pieces of an object's curves, and how many of its bytes could not be read."""
    pieces: list[tuple[str, Curve]] = []
    at = wanted = skipped = 0
    while at < stored.size:
        end = min(stored.size, at + max(BLOCK_BYTES, wanted))
        data = store.get(stored.key, at, end)
        if len(data) < end - at:  # A plain file was cut short after it was listed.
            return pieces, skipped + stored.size - at
        block = records_in(data, stored.size - end)
        curves = curves_in(block.groups)
        all_wanted = all(map(is_wanted, curves))
        # A copy lets go of the block's other tags.
        pieces += [
            (tag, curve if all_wanted else joined([curve])) for tag, curve in curves.items() if is_wanted(tag)
        ]
        at, wanted, skipped = at + block.end, block.wanted, skipped + block.skipped
        if wanted > MAX_RECORD_BYTES:
            at, wanted, skipped = at + wanted, 0, skipped + wanted
    return pieces, skipped
