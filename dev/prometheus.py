"""A real Prometheus with the chart's rules."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

from dev import REPOSITORY
from dev.processes import background, free_port
from dev.tools import tool

MONITORING = REPOSITORY / "charts/runtelemetry/monitoring"


@dataclass(frozen=True)
class Prometheus:
    port: int

    def query(self, expression: str) -> list[dict]:
        return self._get(f"query?{urlencode({'query': expression})}")["result"]

    def rules(self) -> list[dict]:
        return [rule for group in self._get("rules")["groups"] for rule in group["rules"]]

    def _get(self, route: str) -> dict:
        with urlopen(f"http://127.0.0.1:{self.port}/api/v1/{route}", timeout=60) as answer:
            return json.load(answer)["data"]


@contextmanager
def running_prometheus(targets: list[str]) -> Iterator[Prometheus]:
    server = Prometheus(free_port())
    configuration = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(MONITORING / "rules.yaml")],
        "scrape_configs": [{"job_name": "runtelemetry", "static_configs": [{"targets": targets}]}],
    }
    with tempfile.TemporaryDirectory(prefix="prometheus-") as folder:
        Path(folder, "prometheus.yml").write_text(json.dumps(configuration))
        command = [
            tool("prometheus"),
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
        ]
        command.append(f"--web.listen-address=127.0.0.1:{server.port}")
        with background(command, Path(folder, "prometheus.log"), server.rules):
            yield server
