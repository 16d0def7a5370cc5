"""Agents outlive an upgrade or a rollback, so the controller hears releases other than its own."""

import json
from pathlib import Path

import msgspec
import pytest
from prometheus_client import CollectorRegistry
from rich.console import Console

from runtelemetry.cli.status.pages import Page
from runtelemetry.cli.status.view import as_text
from runtelemetry.contract.checkin import CheckIn
from runtelemetry.contract.record import Omission, SinkRecord
from runtelemetry.controller.metrics import MOST_UNKNOWN_SINKS, Metrics
from runtelemetry.controller.state.cluster import LINGER_SECONDS

SAMPLES = Path(__file__).with_name("release-0.1.0")
NEW_SINK, NEW_REASON = "[/]mlflow", "over-budget"


@pytest.fixture
def registry(world):
    registry = CollectorRegistry()
    world.cluster.on_record = Metrics(world.cluster, registry).count_record
    return registry


def contains(whole, part):
    if isinstance(part, dict):
        return all(contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def test_a_check_in_of_the_first_release_is_understood(world):
    check_in = msgspec.json.decode((SAMPLES / "check-in.json").read_bytes(), type=CheckIn)
    pod = world.create()
    world.cluster.hear(world.cluster.pods[pod], check_in.record)
    world.delete(pod)
    run = world.run()
    assert (run.state, run.sinks[1].last_step, run.sinks[0].skipped[0].reason) == ("Complete", 9, "excluded")


def test_a_status_of_the_first_release_is_carried_on(world):
    stored = world.manifest["status"] = json.loads((SAMPLES / "status.json").read_text())
    world.restart()
    assert len(stored["runs"]) == 2
    for old, new in zip(stored["runs"], world.status().as_json()["runs"], strict=True):
        assert contains(new, old)


@pytest.mark.parametrize("way", ["check_in", "finish"])
def test_an_unknown_sink_and_reason_reach_status_metrics_and_the_cli(world, registry, way):
    pod = world.create()
    getattr(world, way)(pod, sinks={NEW_SINK: SinkRecord("failing", dropped=(Omission(NEW_REASON, 7),))})
    assert (
        registry.get_sample_value("runtelemetry_drops_total", {"sink": NEW_SINK, "reason": NEW_REASON}) == 7
    )
    world.delete(pod)
    world.wait(LINGER_SECONDS + 1)
    world.status()
    world.restart()
    console = Console(width=200)
    with console.capture() as shown:
        console.print(as_text(Page([], {"run": world.summary()}), {}))
    assert f"Lost from {NEW_SINK}: 7 {NEW_REASON}" in shown.get()


def test_unknown_labels_are_few_and_do_not_crowd_out_known_ones(world, registry):
    pod = world.create()
    for number in range(100):
        world.check_in(pod, sinks={f"sink{number}": SinkRecord(dropped=(Omission(f"reason{number}", 1),))})
    world.check_in(pod, dropped=(Omission("torn", 2),))
    sinks = {sample.labels.get("sink") for family in registry.collect() for sample in family.samples}
    assert len(sinks - {None, "events", "_other"}) == MOST_UNKNOWN_SINKS
    assert registry.get_sample_value("runtelemetry_drops_total", {"sink": "events", "reason": "torn"}) == 2
