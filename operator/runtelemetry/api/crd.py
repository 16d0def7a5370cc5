"""The CustomResourceDefinitions, from the models."""

from typing import Any

from runtelemetry.api import status
from runtelemetry.api.base import Model
from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.contract import names

Schema = dict[str, Any]


class TrainingRun(Model):
    """One submission of a training job. The controller keeps it, also after its pods are gone."""


def definitions() -> list[Schema]:
    kinds = (
        (RunTelemetry, status.RunTelemetryStatus, names.RESOURCES, "rt", status.RESOURCE_COLUMNS),
        (ClusterTelemetryPolicy, status.PolicyStatus, names.POLICIES, "ctp", status.POLICY_COLUMNS),
        (TrainingRun, status.Summary, names.RUNS, "trun", status.RUN_COLUMNS),
    )
    return [_definition(*kind) for kind in kinds]


def _definition(
    model: type[Model], status_model: type[Model], plural: str, short_name: str, columns: object
) -> Schema:
    schema = _schema_of(model)
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        "status": _schema_of(status_model),
    }
    schema.pop("required", None)
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        # A TrainingRun has no spec to protect, so one request creates it together with its status.
        **({} if model is TrainingRun else {"subresources": {"status": {}}}),
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema},
    }
    kind = model.__name__
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Cluster" if model is ClusterTelemetryPolicy else "Namespaced",
            "names": {"kind": kind, "plural": plural, "singular": kind.lower(), "shortNames": [short_name]},
            "versions": [version],
        },
    }


def _schema_of(model: type[Model]) -> Schema:
    schema = model.model_json_schema()
    return _structural(schema, schema.pop("$defs", {}))


def _structural(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """Kubernetes takes no references and no unions, and leaves out a field where pydantic has null."""
    schema = dict(schema)
    if "$ref" in schema:
        return _structural(definitions[schema.pop("$ref").rpartition("/")[2]] | schema, definitions)
    if "anyOf" in schema:
        (present,) = (choice for choice in schema.pop("anyOf") if choice.get("type") != "null")
        return _structural(present | schema, definitions)
    schema.pop("title", None)
    schema.pop("propertyNames", None)
    if not schema.get("default") or schema.get("type") == "object":
        schema.pop("default", None)  # leaving a field out already means this
    if "description" in schema:
        schema["description"] = " ".join(schema["description"].split())
    if "properties" in schema:
        schema["properties"] = {
            name: _structural(field, definitions) for name, field in schema["properties"].items()
        }
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _structural(schema[key], definitions)
    return schema
