"""A container's environment: adding to it without overriding it, and carrying parts of it to the agent."""

import re
from collections.abc import Iterable, Mapping

from runtelemetry.injection.pods import Json

_KEY_REFERENCE = {"configMapRef": "configMapKeyRef", "secretRef": "secretKeyRef"}


def literal(text: str) -> str:
    """Keep the kubelet from expanding $(NAME) in text."""
    return text.replace("$", "$$")


def references(text: str) -> list[str]:
    return re.findall(r"\$\(([^)]+)\)", text)


def set_defaults(container: Json, defaults: Mapping[str, str]) -> None:
    """Add the variables that the container does not set. They go first, so that its own can refer to them."""
    own = container.get("env") or []
    taken = {entry["name"] for entry in own}
    added = [
        entry
        for name, value in defaults.items()
        if name not in taken
        for entry in ({"name": name, "value": literal(value)}, *_imports_of(container, name))
    ]
    container["env"] = added + own


def _imports_of(container: Json, name: str) -> list[Json]:
    """Entries that restore a variable if envFrom has it: `env` would hide it, and we may not look inside.

    Of two entries with one name the later wins, and an optional one whose key is absent is passed over.
    """
    return [
        {
            "name": name,
            "valueFrom": {key_reference: {"name": source[kind]["name"], "key": key, "optional": True}},
        }
        for source in container.get("envFrom") or ()
        for kind, key_reference in _KEY_REFERENCE.items()
        if kind in source and name.startswith(source.get("prefix", ""))
        if (key := name.removeprefix(source.get("prefix", "")))
    ]


def with_dependencies(container: Json, wanted: Iterable[str]) -> list[Json]:
    """The container's entries for these variables and for those that they refer to, in its order."""
    needed = set(wanted)
    entries = []
    for entry in reversed(container.get("env") or ()):  # an entry can refer only to earlier ones
        if entry["name"] in needed:
            entries.append(entry)
            needed.update(references(entry.get("value", "")))
    return entries[::-1]
