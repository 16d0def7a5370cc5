"""Runs the benchmarks one after another, then writes their tables and the plot into docs/performance.md."""

import argparse
import json
import re
import subprocess
import sys

from matplotlib.figure import Figure

from benchmarks.artifacts import FLOOR
from benchmarks.harness import RESULTS, Row, number
from dev import REPOSITORY

TITLES = {
    "live_events": "Live events to S3",
    "cold_load": "TensorBoard's cold load",
    "reading": "Reading scalars back",
    "listing": "Listing runs",
    "commands": "Opening a run",
    "retention": "What a bucket retains",
    "bill": "The bill for requests",
    "artifacts": "Artifacts",
    "vertex": "Events to Vertex",
    "mlflow": "Scalars to MLflow",
    "quota": "Shared quota",
    "structured_logs": "Structured logs",
    "relay": "The relay",
    "step_time": "The trainer's step time",
    "idle": "An idle agent",
    "admission": "Creating a pod",
    "pod_start": "A pod's start",
    "controller": "The controller",
}
PAGE = REPOSITORY / "docs/performance.md"
PLOT = REPOSITORY / "docs/images/performance.png"
TABLES = re.compile(r"(?<=<!-- make bench writes from here -->\n).*(?=<!-- to here -->)", re.DOTALL)


def load(path):
    result = json.loads(path.read_text())
    return result | {"rows": [Row(**row) for row in result["rows"]]}


def table(result):
    """Only the rows that have a target. The results' files have them all."""
    yield f"`{result['command']}`\n"
    yield "| Work | RunTelemetry | Beside | Target |\n| --- | --- | --- | --- |"
    for row in (each for each in result["rows"] if each.met is not None):
        peers = "; ".join(f"{peer}: {number(figure)}" for peer, figure in row.peers.items())
        least, _, most = row.spread.partition(" to ")
        remarks = "; ".join(filter(None, (row.spread if least != most else "", row.note)))
        ours = f"{number(row.ours)} {row.unit}" + (f" ({remarks})" if remarks else "")
        yield f"| {row.work} | {ours} | {peers} | {'Met' if row.met else '**MISSED**'}: {row.target} |"
    yield ""


def tables():
    for name, title in (TITLES | {"soak": "The soak"}).items():  # `make soak` writes the last
        yield f"\n### {title}\n"
        yield from table(load(RESULTS / f"{name}.json"))
        if name == "vertex":  # Its target is set at the larger size.
            yield from table(load(RESULTS / "vertex-x10.json"))


def advantages():
    """For each race with a target, how many times better we are than the best peer that it names."""
    for name in ("live_events", "cold_load", "artifacts", "vertex", "mlflow", "structured_logs"):
        for row in load(RESULTS / f"{name}.json")["rows"]:
            # The other peers for live events do their work inside the trainer, which is another race.
            peers = [
                figure
                for peer, figure in row.peers.items()
                if peer not in FLOOR and (name != "live_events" or "loop" in peer)
            ]
            if row.met is not None and peers and row.unit.endswith("per CPU-second"):
                yield row.work, row.ours / max(peers)
            elif row.met is not None and peers and row.unit in ("s", "x") and "wait" not in row.work:
                yield row.work, min(peers) / row.ours


def plot():
    works, ratios = zip(*advantages(), strict=True)
    figure = Figure(figsize=(10, 0.8 + 0.32 * len(works)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(works, [ratio - 1 for ratio in ratios], left=1, color="#2a6f97")
    axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlim=(0.5, 2 * max(ratios)), xlabel="times better than the best peer")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PLOT, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="*", choices=TITLES, default=TITLES, help="with no name, only write the page"
    )
    parser.add_argument("--scale", default="1", help="multiply the size of the work")
    arguments = parser.parse_args()
    failed = [
        name
        for name in arguments.only
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", "--scale", arguments.scale]).returncode
    ]
    if failed:
        sys.exit(f"These did not finish, so the page is as it was: {', '.join(failed)}")
    PAGE.write_text(TABLES.sub(lambda _: re.sub("\n{3,}", "\n\n", "\n".join(tables())), PAGE.read_text()))
    plot()


if __name__ == "__main__":
    main()
