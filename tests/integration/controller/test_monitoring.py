import json
import re

import pytest
import yaml
from prometheus_client import REGISTRY, CollectorRegistry

import runtelemetry.webhook.main  # noqa: F401  (it registers the webhook's metrics)
from dev.processes import run
from runtelemetry.controller.metrics import Metrics
from runtelemetry.controller.state.cluster import Cluster
from testkit.controller import PAUSES, rendered

SWITCHES = [f"--set=monitoring.{each}.enabled=true" for each in ("serviceMonitor", "rules", "dashboard")]


@pytest.fixture(scope="module")
def objects(cluster):
    return rendered(cluster, *SWITCHES, "--set=monitoring.labels.release=prometheus")


def is_for_monitoring(body):
    return (
        body["kind"] in ("ServiceMonitor", "PrometheusRule", "ConfigMap")
        and body["metadata"]["name"] != PAUSES
    )


def only(objects, kind):
    (found,) = (each for each in filter(is_for_monitoring, objects) if each["kind"] == kind)
    return found


def panel_queries(objects):
    dashboard = json.loads(only(objects, "ConfigMap")["data"]["runtelemetry.json"])
    return [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]


def test_nothing_is_installed_unasked(cluster):
    assert not {each["kind"] for each in filter(is_for_monitoring, rendered(cluster))}


def test_both_services_are_scraped_and_the_labels_are_there(objects):
    monitor = only(objects, "ServiceMonitor")["spec"]
    services = [each for each in objects if each["kind"] == "Service"]
    assert len(services) == 2
    for service in services:
        assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    for kind in ("ServiceMonitor", "PrometheusRule", "ConfigMap"):
        assert only(objects, kind)["metadata"]["labels"]["release"] == "prometheus"
    assert only(objects, "ConfigMap")["metadata"]["labels"]["grafana_dashboard"] == "1"


def test_promtool_accepts_the_rules_and_the_panels(objects, tool, tmp_path):
    groups = only(objects, "PrometheusRule")["spec"]["groups"]
    queries = (query.replace("$__rate_interval", "5m") for query in panel_queries(objects))
    panels = [{"record": f"panel_{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(
        yaml.safe_dump({"groups": [*groups, {"name": "p", "rules": panels}]})
    )
    assert "SUCCESS" in run(tool("promtool"), "check", "rules", tmp_path / "rules.yaml").stdout


def test_a_first_loss_raises_the_alert_and_an_old_one_does_not(objects, tool, tmp_path):
    rules = (rule for group in only(objects, "PrometheusRule")["spec"]["groups"] for rule in group["rules"])
    query = next(rule["expr"] for rule in rules if rule["alert"] == "RunTelemetryDataLost")
    labels = '{run_namespace="research",sink="events"}'
    case = {
        "interval": "1m",
        "input_series": [{"series": f"runtelemetry_dropped_items_total{labels}", "values": "3+0x60"}],
        "promql_expr_test": [
            {"expr": query, "eval_time": "5m", "exp_samples": [{"labels": labels, "value": 3}]},
            {"expr": query, "eval_time": "40m", "exp_samples": []},
        ],
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"tests": [case]}))
    assert "SUCCESS" in run(tool("promtool"), "test", "rules", tmp_path / "test.yaml").stdout


def test_every_metric_that_is_asked_for_exists(objects):
    controllers = CollectorRegistry()
    Metrics(Cluster(), controllers)
    endings = {"counter": ["_total"], "histogram": ["_bucket", "_sum", "_count"]}
    families = [*controllers.collect(), *REGISTRY.collect()]
    exported = {family.name + ending for family in families for ending in endings.get(family.type, [""])}
    texts = json.dumps([only(objects, "PrometheusRule")["spec"], only(objects, "ConfigMap")["data"]])
    asked = set(re.findall(r"runtelemetry_\w+", texts))
    assert len(asked) > 10
    assert asked <= exported
