"""A container's environment: adding to it without overriding it, and carrying parts of it to the agent."""

import re
from collections.abc import Iterable, Mapping

from runtelemetry.injection.pods import Json

_BORROWED = "RUNTELEMETRY_TRAINER_"
_REFERENCE = re.compile(r"\$\$|\$\(([^)]+)\)")  # Two dollar signs stand for one, and refer to nothing.
_KEY_REFERENCE = {"configMapRef": "configMapKeyRef", "secretRef": "secretKeyRef"}


def literal(text: str) -> str:
    """Keep the kubelet from expanding $(NAME) in text."""
    return text.replace("$", "$$")


def references(text: str) -> list[str]:
    return list(filter(None, _REFERENCE.findall(text)))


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


def with_own_references(text: str) -> str:
    """The trainer's text for use in the agent's container, where `copies` has renamed what it refers to."""
    return _REFERENCE.sub(lambda found: f"$({_BORROWED}{found[1]})" if found[1] else found[0], text)


def copies(container: Json, wanted: Iterable[str] = (), referred_to: Iterable[str] = ()) -> list[Json]:
    """The container's entries for the wanted variables, and for those that are referred to, in its order.

    The latter get names that no library reads. Under its own name, a variable such as AWS_ENDPOINT_URL or
    PYTHONPATH would let the trainer steer the agent.
    """
    wanted, referred_to, entries = set(wanted), set(referred_to), []
    for entry in reversed(container.get("env") or ()):  # An entry can refer only to earlier ones.
        name, value = entry["name"], entry.get("value", "")
        new_names = [name] * (name in wanted) + [_BORROWED + name] * (name in referred_to)
        rewritten = {"value": with_own_references(value)} if value else {}
        entries += [entry | {"name": each} | rewritten for each in new_names]
        referred_to.update(references(value) if new_names else ())
    return entries[::-1]
