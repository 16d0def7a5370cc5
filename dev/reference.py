"""The text of docs/reference.md: every field of the resources, and every reason for leaving data out."""

from runtelemetry.contract.reasons import LOSSES, SKIPS, Reason
from runtelemetry.policy.defaults import BUILT_IN, EXEMPT_CONTAINERS

DEFAULTS = {**BUILT_IN, "limits.console.exemptContainers": EXEMPT_CONTAINERS}

# Their own description says what they hold, or Kubernetes defines their shape.
_NOT_OPENED = {
    "defaults",
    "runs",
    "departed",
    "history[].failure",
    "conditions",
    "selector",
    "namespaceSelector",
    "podSelector",
    "agent.resources",
}


def reference(crds):
    lines = [
        "# Reference",
        "",
        "This page lists every field, and every [reason for which data is left out](#loss-reasons)."
        " `kubectl explain rt.spec` shows the same text. Selectors, conditions and `agent.resources`"
        " have their usual Kubernetes form.",
    ]
    fields = _Fields()
    for crd in crds:
        names, (version,) = crd["spec"]["names"], crd["spec"]["versions"]
        schema = version["schema"]["openAPIV3Schema"]
        api = f"`{crd['spec']['group']}/{version['name']}`, short name `{names['shortNames'][0]}`."
        lines += ["", f"## {names['kind']}", "", f"{api} {schema['description']}"]
        for part in filter(schema["properties"].get, ("spec", "status")):
            lines += fields.section(names["kind"], part, schema["properties"][part])
    return "\n".join([*lines, *_reasons()]) + "\n"


class _Fields:
    """Each field and each group of fields is described once, and later ones refer to the first."""

    def __init__(self):
        self._sections = []  # The kind and the fields of each table so far.
        self._groups = []  # The kind, the path and the fields of each object so far.

    def section(self, kind, part, schema):
        lines, own = ["", f"### {kind} {part}"], dict(schema["properties"])
        for other, fields in self._sections:
            shared = [name for name, field in own.items() if fields.get(name) == field]
            if len(shared) > 1:
                lines += ["", f"{_listed(shared)} are as in a {other}."]
                own = {name: field for name, field in own.items() if name not in shared}
        self._sections.append((kind, own))
        return [*lines, *_table(("Field", "Type", "Meaning"), self._rows(kind, part, own))]

    def _rows(self, kind, part, fields, prefix=""):
        # Every destination has these two, with one meaning.
        shared = ("enabled", "logInterval")
        for name, field in fields.items():
            path, meaning = prefix + name, field.get("description", "")
            inner = {} if path in _NOT_OPENED else field.get("items", field).get("properties", {})
            default = DEFAULTS.get(path, field.get("default")) if part == "spec" else None
            if default:
                meaning += f" Default: {_listed(default if isinstance(default, list) else [default])}."
            if first := self._first_like(kind, path, inner):
                meaning, inner = f"{meaning} Its fields are those of {first}.", {}
            elif all(each in inner for each in shared) and (
                first := self._first_like(kind, path, {each: inner[each] for each in shared})
            ):
                meaning += f" It has `enabled` and `logInterval`, like {first}."
                inner = {key: value for key, value in inner.items() if key not in shared}
            yield f"`{path}`", _type_of(field), meaning.replace("*", r"\*").replace("|", r"\|")
            yield from self._rows(kind, part, inner, f"{path}[]." if "items" in field else f"{path}.")

    def _first_like(self, kind, path, fields):
        """Names the earlier object that had these fields, or remembers this one as the first."""
        for first_kind, first_path, known in self._groups:
            if known == fields:
                return f"`{first_path}`" if first_kind == kind else f"a {first_kind}'s `{first_path}`"
        if fields:
            self._groups.append((kind, path, fields))
        return None


def _reasons():
    if unexplained := set(Reason) - {*LOSSES, *SKIPS}:
        raise SystemExit(f"Explain {', '.join(sorted(unexplained))} in contract/reasons.py.")
    losses = (
        (f"`{reason}`", meaning, remedy and f"{remedy[0].upper()}{remedy[1:]}.")
        for reason, (meaning, remedy) in LOSSES.items()
    )
    return [
        "",
        "## Loss reasons",
        "",
        "Data that was wanted and did not arrive is listed under `dropped`, in status and in the"
        " [delivery record](delivery.md#the-delivery-record). [Limits](limits.md) has the sizes.",
        *_table(("Reason", "Meaning", "Remedy"), losses),
        "",
        "Data that was left out on purpose is listed under `skipped`, and does not make a run incomplete.",
        *_table(("Reason", "Meaning"), ((f"`{reason}`", meaning) for reason, meaning in SKIPS.items())),
    ]


def _type_of(schema):
    if "enum" in schema:
        return _listed(schema["enum"])
    if schema.get("type") == "array":
        return f"list of {_type_of(schema['items'])}"
    return schema.get("type", "integer or string")


def _listed(values):
    return ", ".join(f"`{str(each).lower() if isinstance(each, bool) else each}`" for each in values)


def _table(header, rows):
    return ["", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))]
