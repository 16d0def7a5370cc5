"""Takes the vital signs from event files, and decodes only the few records that they need."""

import re
from collections.abc import Callable
from itertools import islice, repeat

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.pipeline.stages import Chunk, Processor
from runtelemetry.agent.sources.scalars import points_in
from runtelemetry.agent.vitals.samples import Sample
from runtelemetry.runs.tags import EVALUATION, counts_steps

_MOST_KINDS, _MOST_FOLLOWED = 256, 6
# So many of a followed tag's latest records are decoded, and as many again of its earlier ones.
_FEWEST_POINTS, _MOST_POINTS, _FOLLOWED_BYTES = 4, 32, 8192
_AFTER_TIME = 9
# The field and the size of a summary, of its first value and of that value's tag, and then the tag.
_FIRST_TAG = re.compile(rb"\*[\x80-\xff]*+.\n[\x80-\xff]*+.\n.[ -\xff]*", re.DOTALL)


class EventReader(Processor):
    """Taking the same samples twice does no harm, so it has nothing to commit."""

    def __init__(self, take: Callable[[WatchedFile, list[Sample]], None]) -> None:
        self._take = take

    def process(self, chunk: Chunk) -> Chunk:
        self._take(chunk.file, samples_in(chunk.records, chunk.file.folder))
        return chunk


def samples_in(payloads: list[bytes], folder: str = "") -> list[Sample]:
    """The last value of each tag, and more of the losses and the norms."""
    # Each record of a tag, or of the tags that are written together, begins its summary alike.
    kinds = [found and found[0] for found in map(_FIRST_TAG.search, payloads, repeat(_AFTER_TIME))]
    last = {kind: index for index, kind in enumerate(kinds)}
    wanted = set(sorted(last.values())[-_MOST_KINDS:])
    followed = (
        kind for kind, index in last.items() if b"oss" in payloads[index] or b"norm" in payloads[index]
    )
    for kind in islice(followed, _MOST_FOLLOWED):
        own = [index for index, each in enumerate(kinds) if each == kind]
        count = min(max(_FOLLOWED_BYTES // len(payloads[own[-1]]), _FEWEST_POINTS), _MOST_POINTS)
        wanted.update(own[:: len(own) // count + 1], own[-count:])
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
