"""Lines as Cloud Logging's entries. Whatever a line holds, its entry is one that the service accepts."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from google.cloud.logging_v2 import types
from google.protobuf.struct_pb2 import Value

from runtelemetry.agent.processors import log_lines as lines
from runtelemetry.contract.settings import Settings

# The raw protobuf classes are several times faster than the SDK's wrappers.
LogEntry = types.LogEntry.pb()
WriteRequest = types.WriteLogEntriesRequest.pb()
PartialErrors = types.WriteLogEntriesPartialErrors.pb()

MAX_ENTRY_BYTES = 240 * 1024  # the service allows about 256 KiB, by a measure of its own
MAX_TEXT_BYTES = MAX_ENTRY_BYTES - 4096
_MAX_DEPTH = 24  # protobuf reads 100 nested messages, and a JSON object takes three
_EXACT_INTEGERS = 2**53
_MAX_LOG_ID = 511


class Entry(NamedTuple):
    priority: int  # Its severity, plus one for a record that goodput needs.
    step: int | None
    size: int  # The bytes of the trainer's file that it stands for.
    encoded: bytes  # A LogEntry.


Form = Literal["json", "text", "cut"]


def make_entry(
    origin: bytes, insert_id: str, moment: float, text: str, fields: lines.Fields | None, size: int = 0
) -> tuple[Entry, Form]:
    """A JSON payload where the service can hold one, else the line as text, cut to fit if need be."""
    known = fields or {}
    severity = lines.severity_of(known)
    entry = LogEntry.FromString(origin)
    entry.insert_id, entry.severity = insert_id, severity
    seconds, micros = divmod(round(moment * 1e6), 1_000_000)
    entry.timestamp.seconds, entry.timestamp.nanos = seconds, micros * 1000
    form: Form = "json"
    may_fit = len(text) < 2 * MAX_ENTRY_BYTES  # escapes can make JSON twice the size of what it holds
    if fields is None or not may_fit or not (encoded := _with_fields(entry, fields)):
        whole = text.encode()
        entry.text_payload = whole[:MAX_TEXT_BYTES].decode(errors="ignore")
        encoded, form = entry.SerializeToString(), "text" if len(whole) <= MAX_TEXT_BYTES else "cut"
    return Entry(severity + lines.counts_for_goodput(known), lines.step_of(known), size, encoded), form


def _with_fields(entry: Any, fields: lines.Fields) -> bytes | None:
    try:
        _fill_object(entry.json_payload, fields, _MAX_DEPTH)
    except ValueError:  # nested too deeply, or half of a surrogate pair
        return None
    encoded: bytes = entry.SerializeToString()
    return encoded if len(encoded) <= MAX_ENTRY_BYTES else None


def _fill_object(struct: Any, fields: lines.Fields, depth_left: int) -> None:
    struct.SetInParent()
    slots = struct.fields
    for key, value in fields.items():
        key.encode()  # protobuf does not check a map's keys
        _fill(slots[key], value, depth_left)


def _fill(slot: Value, value: Any, depth_left: int) -> None:
    """Like `Struct.update`, but a number that JSON or a double cannot hold becomes text."""
    kind = type(value)
    if kind is str:
        slot.string_value = value
    elif kind is float or kind is int:
        if abs(value) <= _EXACT_INTEGERS or (kind is float and math.isfinite(value)):
            slot.number_value = value
        else:
            slot.string_value = json.dumps(value)
    elif kind is bool:
        slot.bool_value = value
    elif value is None:
        slot.null_value = 0  # type: ignore[assignment]
    elif not depth_left:
        raise ValueError("nested too deeply")
    elif kind is dict:
        _fill_object(slot.struct_value, value, depth_left - 1)
    else:
        slot.list_value.SetInParent()
        for item in value:
            _fill(slot.list_value.values.add(), item, depth_left - 1)


def make_origin(settings: Settings, log: str, container: str = "") -> bytes:
    """The part of an entry that all the lines of one file share."""
    assert settings.cloud_logging
    log_id = re.sub(r"[^A-Za-z0-9/_.-]", "_", log)[:_MAX_LOG_ID] or "_"
    entry = LogEntry(log_name=f"projects/{settings.cloud_logging.project}/logs/{quote(log_id, safe='')}")
    if container not in ("", settings.container):
        entry.MergeFrom(LogEntry(resource=_resource(settings, container)))
    return bytes(entry.SerializeToString())


def make_request(settings: Settings, entries: Iterable[Entry]) -> Any:
    identity = settings.identity
    request = WriteRequest(
        resource=_resource(settings, settings.container),
        labels={"run_name": identity.run_name, "rank": str(identity.rank), "attempt": str(identity.attempt)}
        | ({"run_id": identity.run_id} if identity.run_id else {}),
        partial_success=True,
    )
    add = request.entries.add
    for entry in entries:
        add().MergeFromString(entry.encoded)
    return request


def _resource(settings: Settings, container: str) -> dict[str, Any]:
    target, identity = settings.cloud_logging, settings.identity
    assert target
    place = {"project_id": target.project, "location": target.cluster_location or "global"}
    if not settings.container:  # outside a cluster
        task = {"namespace": identity.namespace, "job": identity.run_name, "task_id": str(identity.rank)}
        return {"type": "generic_task", "labels": place | task}
    pod = {
        "cluster_name": target.cluster_name,
        "namespace_name": identity.namespace,
        "pod_name": identity.pod,
        "container_name": container,
    }
    return {"type": "k8s_container", "labels": place | pod}
