"""Allow-lists. URLs are parsed and compared part by part, so s3://team never admits s3://team-b."""

from collections.abc import Iterator

from runtelemetry import templates
from runtelemetry.api.policy import Allow, ClusterTelemetryPolicy
from runtelemetry.api.resource import Telemetry
from runtelemetry.contract.admission import Notice
from runtelemetry.policy import destinations
from runtelemetry.policy.destinations import Address

_UNKNOWN = "\0"  # This stands for whatever a pod or a file's name may put in a URL, and equals nothing.


def violations(spec: Telemetry, policy: ClusterTelemetryPolicy, namespace: str) -> dict[Notice, str]:
    """Each address in an effective spec that the policy does not allow, with its destination's name."""
    found = {}
    for destination in destinations.in_use(spec):
        for address in destination.addresses(spec):
            allowed = _allowed(address.allow_list, policy, namespace)
            if allowed is not None and not _is_among(address, allowed, namespace):
                remedy = f"use {' or '.join(allowed)}" if allowed else "remove it"
                message = f"{address.field} is {address.value}, which policy {policy.name} does not allow"
                found[Notice("NotAllowed", f"{message}; {remedy}", policy.name)] = destination.name
    return found


def disjoint_lists(one: ClusterTelemetryPolicy, other: ClusterTelemetryPolicy, namespace: str) -> list[str]:
    """The lists, as users name them, in which two policies have entries and admit nothing in common."""

    def admits_any(name: str, policy: ClusterTelemetryPolicy, entries: list[str]) -> bool:
        allowed = _allowed(name, policy, namespace) or []
        return any(_is_among(Address(name, "", entry), allowed, namespace) for entry in entries)

    return [
        field.alias or name
        for name, field in Allow.model_fields.items()
        if (ours := getattr(one.spec.allow, name)) and (theirs := getattr(other.spec.allow, name))
        if not (admits_any(name, one, theirs) or admits_any(name, other, ours))
    ]


def has_allow_list(policy: ClusterTelemetryPolicy) -> bool:
    return bool(policy.spec.allow.as_json())


def _addresses(spec: Telemetry) -> Iterator[Address]:
    for destination in destinations.in_use(spec):
        yield from destination.addresses(spec)


def _allowed(name: str, policy: ClusterTelemetryPolicy, namespace: str) -> list[str] | None:
    """One of the policy's lists, or None if it allows everything."""
    allow = policy.spec.allow
    listed: list[str] | None = getattr(allow, name)
    if name == "storage_urls" and listed:
        return [templates.render(url, {"namespace": namespace}) for url in listed]
    # A bucket's name means nothing if a tenant can choose the server that has it.
    # Nor may a policy that is older than a destination be opened up by it.
    implied = {"storage_endpoints": allow.storage_urls is not None, "mlflow_servers": has_allow_list(policy)}
    if listed is None and implied.get(name):
        return [each.value for each in _addresses(policy.spec.defaults) if each.allow_list == name]
    return listed


def _is_among(address: Address, allowed: list[str], namespace: str) -> bool:
    if address.allow_list == "storage_urls":
        return _is_below(address.value, allowed, namespace)
    return _normalised(address.value) in map(_normalised, allowed)


def _is_below(template: str, folders: list[str], namespace: str) -> bool:
    fields = dict.fromkeys(templates.placeholders(template), _UNKNOWN) | {"namespace": namespace}
    parts = templates.render_path(template, fields).split("/")
    prefixes = (templates.render_path(folder, {}).split("/") for folder in folders)
    return any(parts[: len(prefix)] == prefix for prefix in prefixes)


def _normalised(value: str) -> str:
    """A server's URL has several spellings, and any other value has one."""
    if "://" not in value:
        return value
    default_port = ":443" if value.startswith("https:") else ":80"
    return value.lower().rstrip("/").removesuffix(default_port)
