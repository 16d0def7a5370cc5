"""What is remembered of a workload and its submission, whether it ran in a cluster or not."""

import re
import time
from collections.abc import Iterable, Mapping
from itertools import accumulate, islice

from runtelemetry.contract.secrets import scrub, scrub_command
from runtelemetry.contract.settings import Workload

RUN_ID = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{4}")
_MOST_COMMAND_LENGTH = 2000
_MOST_LABELS = 32


def run_id(created_at: float, uid: str) -> str:
    """Every pod of a workload computes the same one, and the ids of one name sort by their age."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(created_at))}-{uid[:4]}"


def described(
    images: Iterable[str], command: Iterable[str], labels: Mapping[str, str], variables: Mapping[str, str]
) -> Workload:
    """A command may hold a whole script, so only its start is kept."""
    words = scrub_command(command, variables.items())
    starts = accumulate((len(word) + 1 for word in words), initial=0)
    cut = (word[: max(0, _MOST_COMMAND_LENGTH - start)] for word, start in zip(words, starts, strict=False))
    return Workload(
        images=tuple(dict.fromkeys(images)),
        command=tuple(filter(None, cut)),
        labels={name: scrub(value) for name, value in islice(sorted(labels.items()), _MOST_LABELS)},
    )
