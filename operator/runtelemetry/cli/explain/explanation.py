"""How `explain` puts its findings."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from runtelemetry import templates
from runtelemetry.cli.explain import requests
from runtelemetry.contract.admission import Notice
from runtelemetry.contract.settings import Settings, for_pod
from runtelemetry.injection import pods
from runtelemetry.injection.offline import Explained
from runtelemetry.injection.workloads import is_helper
from runtelemetry.policy.fields import flatten
from runtelemetry.stores import layout
from runtelemetry.vertex import ids


def as_json(explained: Sequence[Explained]) -> str:
    return json.dumps(
        [
            {
                "workload": each.title,
                "allowed": not each.outcome.refusals,
                "injected": each.outcome.settings is not None,
                "refusals": [refusal.message for refusal in each.outcome.refusals],
                "warnings": [notice.message for notice in each.outcome.notices if notice.concerns_tenant],
                "notes": [notice.message for notice in each.outcome.notices if not notice.concerns_tenant],
                "unknown": each.caveat,
                "settings": _settings(each),
                "remoteNames": _remote_names(each.outcome.settings),
                "requestsPerDay": _requests(each.outcome.settings),
                "pod": each.outcome.pod,
            }
            for each in explained
        ],
        indent=2,
    )


def as_text(explained: Sequence[Explained]) -> str:
    return "\n\n".join("\n".join(_describe(each)) for each in explained)


def findings(notices: Sequence[Notice], refusals: Sequence[Notice]) -> list[str]:
    """A note says what a policy fills in, which gives the workload's owner nothing to do."""
    lines = [f"{'warning' if each.concerns_tenant else 'note'}: {each.message}" for each in notices]
    return lines + [f"refused: {each.message}" for each in refusals]


def _describe(each: Explained) -> Iterator[str]:
    outcome = each.outcome
    result = "REFUSED" if outcome.refusals else "injected" if outcome.settings else "not injected"
    yield f"{each.title}: {result}" + ", but it CANNOT START" * bool(outcome.settings and outcome.obstacles)
    if each.caveat:
        yield f"  unknown: {each.caveat}"
    if is_helper(outcome.pod):
        yield "  it only prepares or cleans up for its workload"
    elif not (each.decision.resolution or outcome.notices or outcome.refusals):
        yield "  no RunTelemetry or policy covers it; give it the label runtelemetry.dev/name=NAME"
    yield from _table("Pod", _pod_summary(each))
    settings = [(path, _plain(entry["value"]), entry["from"]) for path, entry in _settings(each).items()]
    yield from _table(
        "Settings", [row for row in settings if not row[0].endswith(".enabled") or row[1] != "true"]
    )
    yield from _table("Remote names", list(_remote_names(outcome.settings).items()))
    yield from _table(requests.HEADING, requests.rows(outcome.settings))
    yield from (f"  {line}" for line in findings(outcome.notices, outcome.refusals))


def _table(heading: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        yield f"  {heading}"
        widths = [min(max(map(len, column)), 44) for column in zip(*rows, strict=True)]
        for row in rows:
            yield (
                "    "
                + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
            )


def _plain(value: object) -> str:
    if isinstance(value, list) and len(value) > 4:
        return f"{', '.join(map(_plain, value[:3]))} and {len(value) - 3} more"
    return (
        ", ".join(map(_plain, value))
        if isinstance(value, list)
        else value
        if isinstance(value, str)
        else json.dumps(value)
    )


def _pod_summary(each: Explained) -> list[tuple[str, str]]:
    settings, admission = each.outcome.settings, pods.admission_of(each.outcome.pod)
    if not settings or not admission:
        return []
    identity = _named(settings).identity
    return [
        ("run", f"{identity.run_name}, rank {identity.rank}"),
        (
            "run id",
            "RUN_ID, new for each submission" if identity.run_id else "none, since you chose the name",
        ),
        ("container", ", ".join((settings.container, *settings.other_trainers))),
        ("console", admission.console),
        (
            "requests",
            f"{admission.added_millicores}m CPU and {admission.added_memory_bytes >> 20}Mi of memory",
        ),
    ]


def _settings(each: Explained) -> dict[str, dict[str, Any]]:
    resolution = each.decision.resolution
    if resolution is None or not resolution.has_effect:
        return {}
    values = flatten(resolution.spec.as_json())
    return {path: {"value": values[path], "from": origin} for path, origin in resolution.origins.items()}


def _requests(settings: Settings | None) -> dict[str, int] | None:
    found = requests.in_a_day(settings) if settings else None
    return found._asdict() if found else None


def _named(settings: Settings) -> Settings:
    return for_pod(settings, "POD", "UID")


def _remote_names(settings: Settings | None) -> dict[str, str]:
    if settings is None:
        return {}
    identity = _named(settings).identity
    fields = templates.identity_fields(identity)
    found = {}
    if storage := settings.storage:
        url = layout.store_url(storage, identity)
        found["events and other files"] = f"{url}/{layout.pod_folder(storage, identity)}"
        found["delivery record"] = f"{url}/{layout.record_key(storage, identity)}"
        for rule in storage.artifacts:
            captured = {name: name.upper() for name in templates.FilePattern(rule.include).fields}
            _, dot, extension = rule.include.rpartition(".")
            example = f"FILE.{extension}" if dot and extension.isalnum() else "FILE"
            found[rule.include] = (
                f"{url}/{templates.remote_name(rule.remote_name, fields | captured, example)}"
            )
    if settings.vertex:
        found["Vertex experiment"] = ids.resource_id(templates.render(settings.vertex.experiment, fields))
    if logging := settings.cloud_logging:
        name = templates.render(logging.log_name, fields) or "FILE"
        found["Cloud Logging"] = f"projects/{logging.project}/logs/{name}"
    if mlflow := settings.mlflow:
        found["MLflow experiment"] = f"{templates.render(mlflow.experiment, fields)} at {mlflow.tracking_uri}"
    return found
