"""Takes the vital signs from event files, and decodes only the few records that they need."""

from collections.abc import Callable
from itertools import islice

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.pipeline.stages import Chunk, Processor
from runtelemetry.agent.sources.scalars import points_in
from runtelemetry.agent.vitals.samples import Sample
from runtelemetry.runs.tags import EVALUATION, counts_steps

_MOST_KINDS, _MOST_FOLLOWED = 256, 6
_SPREAD = _LATEST = 32
_SUMMARY, _AFTER_TIME, _VALUE_BYTES = b"*", 9, 4


class EventReader(Processor):
    """Taking the same samples twice does no harm, so it has nothing to commit."""

    def __init__(self, take: Callable[[WatchedFile, list[Sample]], None]) -> None:
        self._take = take

    def process(self, chunk: Chunk) -> Chunk:
        self._take(chunk.file, samples_in(chunk.records, chunk.file.folder))
        return chunk


def samples_in(payloads: list[bytes], folder: str = "") -> list[Sample]:
    """The last value of each tag, and more of the losses and the norms."""
    # Without its time, step and value, a record is the same for each point of its tag.
    kinds = [payload[payload.find(_SUMMARY, _AFTER_TIME) : -_VALUE_BYTES] for payload in payloads]
    last = {kind: index for index, kind in enumerate(kinds)}
    wanted = set(sorted(last.values())[-_MOST_KINDS:])
    followed = (kind for kind in last if b"oss" in kind or b"norm" in kind)
    for kind in islice(followed, _MOST_FOLLOWED):
        own = [index for index, each in enumerate(kinds) if each == kind]
        wanted.update(own[:: len(own) // _SPREAD + 1], own[-_LATEST:])
    # Keras gives its validation the tags of its training, in a folder of its own.
    leaf = folder.rpartition("/")[2]
    prefix = f"{leaf}/" if EVALUATION.fullmatch(leaf) else ""
    samples: list[Sample] = []
    for index in sorted(wanted):
        for tag, step, _, value in points_in(payloads[index]):
            if counts_steps(tag):
                if not samples or samples[-1].step != step:
                    samples.append(Sample(step, {}))
                samples[-1].values[prefix + tag] = value
    return samples
