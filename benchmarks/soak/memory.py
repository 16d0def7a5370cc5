"""Whether memory is flat. A kill resets it, so each part is judged by its longest life."""

import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from benchmarks.harness import Row
from testkit.containers import Container

MOST_GROWTH_MIB = 2


class Memory:
    def __init__(self) -> None:
        self._lives = defaultdict(lambda: defaultdict(list))

    def sample(self, part: str, containers: list[Container]) -> None:
        for container in containers:
            if mib := container.rss_mib():
                self._lives[part][container.id].append((time.monotonic(), mib))

    def rows(self, parts: list[str], least_seconds: float) -> Iterator[Row]:
        for part in parts:
            times, sizes = zip(*max(self._lives[part].values(), key=len), strict=True)
            third = max(len(sizes) // 3, 1)  # the first is the warm-up
            middle, last = median(sizes[len(sizes) // 3 :][:third]), median(sizes[-third:])
            seconds = times[-1] - times[0]
            yield Row(
                f"{part}: growth of median RSS from the middle to the last third of its longest life",
                last - middle,
                "MiB",
                target=f"under {MOST_GROWTH_MIB} MiB, in a life of at least {least_seconds / 60:.3g} min",
                met=last - middle < MOST_GROWTH_MIB and seconds >= least_seconds,
                note=f"{middle:.1f} to {last:.1f} MiB, at most {max(sizes):.1f}, over {seconds / 60:.1f} min",
            )
