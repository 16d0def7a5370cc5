"""A real TensorBoard, asked what its page would show."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

from dev.processes import background, free_port, wait_for


@dataclass(frozen=True)
class TensorBoard:
    port: int

    def runs(self) -> list[str]:
        return self._get("runs")

    def curve(self, run: str, tag: str = "loss") -> list[tuple[int, float]]:
        """Every (step, value), in the order of reading: a repeated record is there twice."""
        if tag not in self._get("plugin/scalars/tags").get(run, ()):
            return []
        points = self._get(f"plugin/scalars/scalars?{urlencode({'run': run, 'tag': tag})}")
        return [(step, value) for _, step, value in points]

    def steps_through(self, last: int, run: str, tag: str = "loss") -> list[int]:
        """Wait until a curve has reached a step, and return all its steps."""
        wait_for(lambda: last in dict(self.curve(run, tag)), f"TensorBoard to show step {last} of {run}")
        return [step for step, _ in self.curve(run, tag)]

    def _get(self, route: str):
        with urlopen(f"http://127.0.0.1:{self.port}/data/{route}", timeout=60) as answer:
            return json.load(answer)


@contextmanager
def running_tensorboard(logdir: str, environment: Mapping[str, str] | None = None) -> Iterator[TensorBoard]:
    board = TensorBoard(free_port())
    command = [sys.executable, "-m", "tensorboard.main", f"--logdir={logdir}", "--host=127.0.0.1"]
    command += [f"--port={board.port}", "--reload_interval=1", "--samples_per_plugin=scalars=1000000"]
    command += ["--load_fast=false"]  # the fast reader knows no S3
    with (
        tempfile.TemporaryDirectory(prefix="tensorboard-") as folder,
        background(
            command,
            Path(folder, "tensorboard.log"),
            ready=lambda: board.runs() is not None,
            env={**os.environ, **(environment or {}), "TMPDIR": folder},
        ),
    ):
        yield board
