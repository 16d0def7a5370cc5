"""What every benchmark needs: its command line and its table of results."""

import argparse
import json
import os
import platform
import statistics
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

RESULTS = Path(__file__).with_name("results")
MIB = 2**20
ROUNDS = 3


@dataclass(frozen=True)
class Row:
    work: str  # what was done and what was measured: "2,000 files of 20 KB: CPU"
    ours: float
    unit: str
    peers: dict[str, float] = field(default_factory=dict)
    target: str = ""
    met: bool | None = None  # None: there is no target
    note: str = ""
    spread: str = ""  # of our figure, over the rounds


def scale_argument(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scale", type=int, default=1, help="multiply the size of the work")
    return parser.parse_args().scale


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def repeated(measure, scale, rounds=ROUNDS):
    """Each row from the round that went neither best nor worst for it. A larger size is run only once."""
    if scale != 1:
        return list(measure())
    return [_median(rows) for rows in zip(*[list(measure()) for _ in range(rounds)], strict=True)]


def _median(rows):
    """Rounds are ranked against their own peers, since the machine's speed changes between them."""

    def standing(row):
        return row.ours / (statistics.fmean(row.peers.values() or [1]) or 1)

    middle, figures = sorted(rows, key=standing)[len(rows) // 2], [row.ours for row in rows]
    spread = f"{number(min(figures))} to {number(max(figures))}"
    misses = sum(row.met is False for row in rows)
    return replace(middle, spread=spread + f", and {misses} of {len(rows)} missed" * (0 < misses < len(rows)))


def report(name, rows, scale=1, command=None):
    """Print the rows, and keep them in results/NAME.json (results/NAME-xN.json at another scale)."""
    for row in rows:
        peers = "".join(f"; {peer} {figure:,.4g}" for peer, figure in row.peers.items())
        verdict = "" if row.met is None else f" [{'met' if row.met else 'MISSED'}: {row.target}]"
        print(f"{row.work}: {row.ours:,.4g} {row.unit}{peers}{verdict} {row.spread} {row.note}".rstrip())
    result = {
        "command": (command or f"python -m benchmarks.{name}") + (f" --scale {scale}" if scale != 1 else ""),
        "machine": f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}",
        "rows": [asdict(row) for row in rows],
    }
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / (f"{name}.json" if scale == 1 else f"{name}-x{scale}.json")
    path.write_text(json.dumps(result, indent=2) + "\n")
