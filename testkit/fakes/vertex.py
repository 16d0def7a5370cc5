"""Vertex AI's TensorBoard, Metadata and operations services, on the SDK's own protos.

In a test:      with FakeVertex() as fake: ... fake.endpoint ... fake.scalars()
As a process:   python -m testkit.fakes.vertex [--address HOST:PORT]   (prints its endpoint)
"""

import argparse
import json
import random
import re
import sys
import threading
import time
from collections import Counter, deque
from typing import NamedTuple

import grpc
from google.longrunning.operations_pb2 import GetOperationRequest
from grpc import StatusCode

from runtelemetry.vertex.sdk import message
from testkit.fakes.grpc_server import GrpcServer
from testkit.fakes.vertex_metadata import MetadataService
from testkit.fakes.vertex_tensorboard import RefusalError, TensorboardService, Unknowns, numbered, require

__all__ = ["PROJECT", "REGION", "FakeVertex", "Unknowns"]

PROJECT, REGION = "my-project", "us-central1"
BLOB_BUCKET = "cloud-ai-platform-blobs"
TRANSIENT = (StatusCode.UNAVAILABLE, StatusCode.INTERNAL, StatusCode.DEADLINE_EXCEEDED, StatusCode.ABORTED)


class Series(NamedTuple):
    experiment: str  # these three are display names
    run: str
    tag: str
    resource: object
    points: dict  # by step

    @property
    def blob_folder(self):
        """Where its blobs belong, below the instance's `blob_storage_path_prefix`."""
        instance, *rest = self.resource.name.split("/")[5::2]
        return "/".join([f"tensorboard-{instance}", *rest])


class FakeVertex(GrpcServer, grpc.GenericRpcHandler):
    """The public attributes are switches and counters. A test may change a switch at any time."""

    def __init__(self, address="127.0.0.1:0", unknowns=None, requests_per_minute=None, clock=time.monotonic):
        self.tensorboard = TensorboardService(unknowns or Unknowns(), BLOB_BUCKET)
        self.metadata = MetadataService()
        self.requests_per_minute = requests_per_minute
        self.refuse = {}  # by method, "Metadata" or "*": a StatusCode, or one with its text, for every call
        self.refuse_next = deque()  # a StatusCode for each of the next calls
        self.failing_part = 0  # of all calls; half of these take effect and lose their reply
        self.after_call = lambda method: None  # runs once a call has taken effect, before it is answered
        self.calls = Counter()
        self.within_quota = self.over_quota = 0
        self._clock = clock
        self._spent = deque()
        self._random = random.Random(0)
        self._lock = threading.RLock()
        super().__init__(address, self)

    def add_instance(self, region=REGION, **fields):
        """An instance that somebody made by hand. Returns its number."""
        request = message("CreateTensorboardRequest")(
            parent=f"projects/{PROJECT}/locations/{region}", tensorboard={"display_name": "by hand", **fields}
        )
        with self._lock:
            operation = self.tensorboard.create_tensorboard(request)
            self.tensorboard.finish_creations()
        return operation.name.split("/")[5]

    def delete(self, name):
        with self._lock:
            self.tensorboard.remove(numbered(name))

    def instances(self):
        with self._lock:
            self.tensorboard.finish_creations()
            return self._all("tensorboards")

    def series(self):
        with self._lock:
            found = []
            for series in self._all("timeSeries"):
                experiment, run = (self.tensorboard.find(series.name.rsplit("/", up)[0]) for up in (4, 2))
                points = dict(self.tensorboard.points.get(series.name, {}))
                found.append(
                    Series(experiment.display_name, run.display_name, series.display_name, series, points)
                )
            return found

    def scalars(self, experiment=None):
        """{(run, tag): {step: value}}"""
        return {
            (each.run, each.tag): {step: point.scalar.value for step, point in each.points.items()}
            for each in self.series()
            if each.resource.plugin_name == "scalars" and experiment in (None, each.experiment)
        }

    def service(self, handler_call_details):
        service, method = handler_call_details.method.rsplit("/", 1)
        routed = "x-goog-request-params" in dict(handler_call_details.invocation_metadata)

        def handle(body, context):
            try:
                require(routed, "The routing header is missing.")
                with self._lock:
                    reply = self._answer(service.endswith("MetadataService"), method, body)
            except RefusalError as refusal:
                context.abort(refusal.code, str(refusal))
            self.after_call(method)
            return reply

        return grpc.unary_unary_rpc_method_handler(handle)

    def _answer(self, is_metadata, method, body):
        self.calls[method] += 1
        self.tensorboard.finish_creations()
        self._refuse_by_switch(method, is_metadata)
        if not is_metadata and (self.tensorboard.unknowns.writes_use_quota or not method.startswith("Write")):
            self._spend_quota()
        chance = self._random.random()
        require(chance >= self.failing_part / 2, "failed by chance", self._random.choice(TRANSIENT))
        service = self.metadata if is_metadata else self.tensorboard
        handler = getattr(service, re.sub(r"\B([A-Z])", r"_\1", method).lower(), None)
        require(handler, f"The fake has no {method}.", StatusCode.UNIMPLEMENTED)
        request = GetOperationRequest if method == "GetOperation" else message(f"{method}Request")
        reply = handler(request.FromString(body))
        require(chance >= self.failing_part, "the reply was lost by chance", StatusCode.UNAVAILABLE)
        return reply.SerializeToString()

    def _refuse_by_switch(self, method, is_metadata):
        refusal = self.refuse.get(method) or self.refuse.get("Metadata" if is_metadata else "")
        refusal = self.refuse_next.popleft() if self.refuse_next else refusal or self.refuse.get("*")
        if isinstance(refusal, StatusCode):
            refusal = (refusal, "refused by a switch of the fake")
        if refusal:
            raise RefusalError(*refusal)

    def _spend_quota(self):
        if self.requests_per_minute is None:
            return
        now = self._clock()
        while self._spent and self._spent[0] <= now - 60:
            self._spent.popleft()
        if len(self._spent) >= self.requests_per_minute:
            self.over_quota += 1
            raise RefusalError(StatusCode.RESOURCE_EXHAUSTED, "Quota exceeded for requests per minute.")
        self._spent.append(now)
        self.within_quota += 1

    def _all(self, kind):
        collections = self.tensorboard.children.items()
        return [each for name, found in collections if name.endswith(f"/{kind}") for each in found.values()]


def main():
    parser = argparse.ArgumentParser(description="Each line of input prints the counts so far, as JSON.")
    parser.add_argument("--address", default="127.0.0.1:0")
    parser.add_argument("--requests-per-minute", type=int)
    options = parser.parse_args()
    with FakeVertex(options.address, requests_per_minute=options.requests_per_minute) as fake:
        print(fake.endpoint, flush=True)
        for _ in sys.stdin:
            counts = {"instances": len(fake.instances()), "points": fake.tensorboard.received}
            print(json.dumps({**counts, "calls": fake.calls}), flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
