"""Cloud Logging's write and list calls, on the SDK's own protos, with the documented limits.

In a test:      with FakeCloudLogging() as fake: ... fake.endpoint ... fake.entries()
As a process:   python -m testkit.fakes.cloud_logging [--address HOST:PORT]   (prints its endpoint)
"""

import argparse
import contextlib
import operator
import re
import subprocess
import sys
import threading
import time
import uuid
from collections import deque
from datetime import datetime
from pathlib import Path

import grpc
from google.cloud.logging_v2.types import log_entry, logging
from google.logging.type.log_severity_pb2 import LogSeverity
from google.protobuf.json_format import MessageToDict
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from testkit.fakes.grpc_server import GrpcServer

LogEntry = log_entry.LogEntry.pb()
WriteRequest = logging.WriteLogEntriesRequest.pb()
WriteResponse = logging.WriteLogEntriesResponse.pb()
PartialErrors = logging.WriteLogEntriesPartialErrors.pb()
ListRequest = logging.ListLogEntriesRequest.pb()
ListResponse = logging.ListLogEntriesResponse.pb()

SERVICE = "google.logging.v2.LoggingServiceV2"
MAX_REQUEST_BYTES = 10_000_000
MAX_ENTRY_BYTES = 256 * 1024
MAX_LABELS, MAX_LABEL_KEY, MAX_LABEL_VALUE = 64, 512, 64 * 1024
DAY_NANOS = 86_400 * 10**9
RETENTION_NANOS = 30 * DAY_NANOS
LOG_NAME = re.compile(r"projects/[^/]+/logs/(?:[A-Za-z0-9_.-]|%2F){1,511}")
RESOURCE_LABELS = {
    "global": {"project_id"},
    "generic_task": {"project_id", "location", "namespace", "job", "task_id"},
    "k8s_container": {
        "project_id",
        "location",
        "cluster_name",
        "namespace_name",
        "pod_name",
        "container_name",
    },
}


class FakeCloudLogging(GrpcServer):
    """The public attributes are switches and counters. A test may change a switch at any time."""

    def __init__(self, address="127.0.0.1:0", bytes_per_minute=None, keep_entries=True):
        self.bytes_per_minute = bytes_per_minute
        self.refuse_with = None  # a grpc.StatusCode for every write
        self.refuse_next = deque()  # a grpc.StatusCode for each of the next writes
        self.lose_replies = 0  # this many writes are stored and then answered UNAVAILABLE
        self.also_invalid = lambda entry: False  # a rule that the client cannot know
        self.map_when_nothing_written = False  # the proto says never, but it has been seen
        self.map_when_partly_written = True
        self.writes = 0
        self.refused_writes = 0
        self.received = 0  # entries accepted, duplicates included
        self._keep_entries = keep_entries
        self._stored = {}
        self._spent = deque()
        self._lock = threading.Lock()
        super().__init__(
            address, self._handlers(), [("grpc.max_receive_message_length", 4 * MAX_REQUEST_BYTES)]
        )

    def entries(self, query=""):
        """The stored entries that match a query, in the order of timestamp and insert id."""
        matches = parse_query(query)
        with self._lock:
            stored = sorted(self._stored.items())
        return [entry for _, entry in stored if matches(entry)]

    def payloads(self, query=""):
        return [payload_of(entry) for entry in self.entries(query)]

    def _handlers(self):
        def handler(method, request):
            return grpc.unary_unary_rpc_method_handler(
                method, request.FromString, operator.methodcaller("SerializeToString")
            )

        return grpc.method_handlers_generic_handler(
            SERVICE,
            {
                "WriteLogEntries": handler(self._write, WriteRequest),
                "ListLogEntries": handler(self._list, ListRequest),
            },
        )

    def _write(self, request, context):
        with self._lock:
            self.writes += 1
            status = self._refusal(request) or self._store(request)
            self.refused_writes += status is not None
        if status:
            context.abort_with_status(rpc_status.to_status(status))
        return WriteResponse()

    def _refusal(self, request):
        if code := self.refuse_next.popleft() if self.refuse_next else self.refuse_with:
            return _status(code, "refused by a switch of the fake")
        size = request.ByteSize()
        if size > MAX_REQUEST_BYTES:
            return _status(grpc.StatusCode.INVALID_ARGUMENT, "Request payload size exceeds the limit")
        if self.bytes_per_minute is not None:
            now = time.monotonic()
            while self._spent and self._spent[0][0] < now - 60:
                self._spent.popleft()
            if size + sum(spent for _, spent in self._spent) > self.bytes_per_minute:
                reason = error_details_pb2.ErrorInfo(reason="RATE_LIMIT_EXCEEDED")
                return _status(grpc.StatusCode.RESOURCE_EXHAUSTED, "Quota exceeded", reason)
            self._spent.append((now, size))
        return None

    def _store(self, request):
        entries = [_completed(entry, request) for entry in request.entries]
        faults = {index: fault for index, entry in enumerate(entries) if (fault := self._fault(entry))}
        good = [entry for index, entry in enumerate(entries) if index not in faults]
        if faults and not request.partial_success:
            good = []
        self.received += len(good)
        if self._keep_entries and not request.dry_run:
            for entry in good:
                nanos = entry.timestamp.ToNanoseconds()
                if nanos > time.time_ns() - RETENTION_NANOS:  # older ones are accepted, and never seen again
                    self._stored.setdefault((nanos, entry.insert_id, entry.log_name.split("/")[1]), entry)
        if self.lose_replies:
            self.lose_replies -= 1
            return _status(grpc.StatusCode.UNAVAILABLE, "the reply was lost")
        return self._partial_errors(faults, bool(good)) if faults else None

    def _partial_errors(self, faults, partly_written):
        code = grpc.StatusCode.INVALID_ARGUMENT
        errors = PartialErrors(log_entry_errors={i: _status(code, fault) for i, fault in faults.items()})
        mapped = self.map_when_partly_written if partly_written else self.map_when_nothing_written
        return _status(code, next(iter(faults.values())), *([errors] if mapped else []))

    def _fault(self, entry):
        if not LOG_NAME.fullmatch(entry.log_name):
            return f"Invalid log name {entry.log_name[:80]}"
        if entry.resource.type not in RESOURCE_LABELS:
            return f"Unknown resource type {entry.resource.type}"
        if unknown := set(entry.resource.labels) - RESOURCE_LABELS[entry.resource.type]:
            return f"Unknown resource labels {sorted(unknown)}"
        if entry.ByteSize() > MAX_ENTRY_BYTES:
            return f"Log entry with size {entry.ByteSize()} exceeds the maximum size"
        if len(entry.labels) > MAX_LABELS:
            return "Too many labels"
        if entry.timestamp.ToNanoseconds() > time.time_ns() + DAY_NANOS:
            return "Timestamp is more than a day in the future"
        return "Refused by a switch of the fake" if self.also_invalid(entry) else None

    def _list(self, request, context):
        try:
            found = self.entries(request.filter)
        except ValueError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        logs = tuple(f"{name}/logs/" for name in request.resource_names)
        found = [entry for entry in found if entry.log_name.startswith(logs)]
        if request.order_by == "timestamp desc":
            found.reverse()
        start = int(request.page_token or 0)
        end = start + (request.page_size or 50)
        return ListResponse(entries=found[start:end], next_page_token=str(end) if end < len(found) else "")


def payload_of(entry):
    return MessageToDict(entry.json_payload) if entry.HasField("json_payload") else entry.text_payload


def _status(code, message, *details):
    status = status_pb2.Status(code=code.value[0], message=message)
    for detail in details:
        status.details.add().Pack(detail)
    return status


def _completed(sent, request):
    """An entry with the request's defaults and the server's."""
    entry = LogEntry()
    entry.CopyFrom(sent)
    entry.log_name = sent.log_name or request.log_name
    entry.insert_id = sent.insert_id or uuid.uuid4().hex
    if not sent.HasField("resource"):
        entry.resource.CopyFrom(request.resource)
    if not sent.HasField("timestamp"):
        entry.timestamp.GetCurrentTime()
    entry.labels.clear()
    for key, value in {**request.labels, **sent.labels}.items():
        entry.labels[key[:MAX_LABEL_KEY]] = value[:MAX_LABEL_VALUE]
    return entry


# The query language, as far as comparisons, AND, OR and parentheses. OR binds tighter, as it does at Google.
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[<>!]=|[<>=()]|[^\s<>!=()]+|\S')
_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def parse_query(query):
    tokens = deque(_TOKEN.findall(query))
    try:
        matches = _all_of(tokens)
    except (IndexError, KeyError) as error:
        raise ValueError(f"Unparseable filter: {query}") from error
    if tokens:
        raise ValueError(f"Unparseable filter: {query}")
    return matches


def _all_of(tokens):
    terms = []
    while tokens and tokens[0] != ")":
        if terms and tokens[0] == "AND":
            tokens.popleft()
        terms.append(_any_of(tokens))
    return lambda entry: all(term(entry) for term in terms)


def _any_of(tokens):
    terms = [_term(tokens)]
    while tokens and tokens[0] == "OR":
        tokens.popleft()
        terms.append(_term(tokens))
    return lambda entry: any(term(entry) for term in terms)


def _term(tokens):
    field = tokens.popleft()
    if field == "(":
        inner = _all_of(tokens)
        tokens.popleft()
        return inner
    compare = _COMPARISONS[tokens.popleft()]
    wanted = re.sub(r"\\(.)", r"\1", tokens.popleft().removeprefix('"').removesuffix('"'))
    if field == "timestamp":
        moment = datetime.fromisoformat(wanted)
        return lambda entry: compare(entry.timestamp.ToDatetime(moment.tzinfo), moment)
    if field == "severity":
        level = LogSeverity.Value(wanted)
        return lambda entry: compare(entry.severity, level)

    def matches(entry):
        value = MessageToDict(entry)
        for key in field.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return isinstance(value, str | float) and compare(value, type(value)(wanted))

    return matches


def sdk_client(endpoint, project):
    """Google's own client, pointed at a fake. Give `Client.logger()` a resource, or it asks for metadata."""
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.logging_v2 import Client, _gapic
    from google.cloud.logging_v2.services.logging_service_v2 import LoggingServiceV2Client, transports

    client = Client(project=project, credentials=AnonymousCredentials())
    channel = grpc.insecure_channel(endpoint.removeprefix("http://"))
    calls = LoggingServiceV2Client(transport=transports.LoggingServiceV2GrpcTransport(channel=channel))
    client._logging_api = _gapic._LoggingAPI(calls, client)
    return client


@contextlib.contextmanager
def in_own_process(*arguments):
    """Yields the endpoint, and a function that tells how many entries have been received."""
    command = [sys.executable, "-m", "testkit.fakes.cloud_logging", *arguments]
    root = Path(__file__).parents[2]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=root
    ) as process:

        def received():
            print(file=process.stdin, flush=True)
            return int(process.stdout.readline())

        try:
            yield process.stdout.readline().strip(), received
        finally:
            process.terminate()


def main():
    parser = argparse.ArgumentParser(description="Each line of input prints the number of entries received.")
    parser.add_argument("--address", default="127.0.0.1:0")
    parser.add_argument("--bytes-per-minute", type=int)
    parser.add_argument("--count-only", action="store_true", help="check and count entries, but keep none")
    options = parser.parse_args()
    with FakeCloudLogging(options.address, options.bytes_per_minute, not options.count_only) as fake:
        print(fake.endpoint, flush=True)
        for _ in sys.stdin:
            print(fake.received, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
