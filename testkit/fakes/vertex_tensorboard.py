"""The TensorBoard service of the fake Vertex AI. Methods are named after their RPCs."""

import itertools
import json
import math
import random
import re
import time
from dataclasses import dataclass

from google.longrunning.operations_pb2 import Operation
from grpc import StatusCode

from runtelemetry.vertex.sdk import message

PROJECT_NUMBER = "424242424242"
MAX_POINTS = 5000
MAX_BATCH = 1000
MAX_PLUGIN_DATA = 65_000
FIELD_OF_TYPE = {1: "scalar", 2: "tensor", 3: "blobs"}


class RefusalError(Exception):
    def __init__(self, code, text):
        super().__init__(text)
        self.code = code


def require(condition, text, code=StatusCode.INVALID_ARGUMENT):
    if not condition:
        raise RefusalError(code, text)


def numbered(name):
    """Replies have the project's number where the request had its id. The fake has one project."""
    return re.sub(r"^projects/[^/]+", f"projects/{PROJECT_NUMBER}", name)


def finished(name, result=None):
    operation = Operation(name=name, done=True)
    if result is not None:
        operation.response.Pack(result)
    return operation


@dataclass
class Unknowns:
    """What Google does not document. The product must work whichever way each one is set."""

    duplicate_id_is_invalid: bool = False  # rather than ALREADY_EXISTS
    atomic_batches: bool = True
    atomic_writes: bool = True
    max_request_bytes: int | None = None
    rejects_non_finite: bool = False
    rejects_repeated_steps: bool = False
    honours_series_id: bool = True
    writes_use_quota: bool = True
    lists_unfinished_instances: bool = False


class TensorboardService:
    def __init__(self, unknowns, blob_prefix):
        self.unknowns = unknowns
        self.blob_prefix = blob_prefix
        self.hold_creations = False  # operations stay unfinished while this is set
        self.creation_error = None  # a StatusCode with which operations end
        self.also_invalid = lambda series, point: False  # a rule that the client cannot know
        self.children = {}  # by collection, then by full name
        self.points = {}  # by series name, then by step
        self.received = 0  # points accepted, repeats included
        self._operations = {}
        self._unfinished = {}
        self._numbers = itertools.count(7_000_000_000_000_000_001)

    def find(self, name):
        name = numbered(name)
        instance = re.search(r"/tensorboards/([^/]*)", name)
        require(instance and instance[1].isdecimal(), f"Invalid Tensorboard id in {name}")
        found = self.collection(name.rpartition("/")[0]).get(name)
        require(found is not None, f"{name} is not found.", StatusCode.NOT_FOUND)
        return found

    def collection(self, name):
        return self.children.get(numbered(name), {})

    def finish_creations(self):
        while self._unfinished and not self.hold_creations:
            name, instance = self._unfinished.popitem()
            if self.creation_error:
                self.remove(instance.name)
                error = {"code": self.creation_error.value[0], "message": "failed by a switch of the fake"}
                self._operations[name] = Operation(name=name, done=True, error=error)
            else:
                self._keep(instance)
                sparse = type(instance)(name=instance.name, display_name=instance.display_name)
                self._operations[name] = finished(name, sparse)

    def remove(self, name):
        self.children.get(name.rpartition("/")[0], {}).pop(name, None)
        for table in (self.children, self.points):
            for below in [key for key in table if f"{key}/".startswith(f"{name}/")]:
                del table[below]

    def get(self, request):
        return self.find(request.name)

    get_tensorboard = get_tensorboard_experiment = get_tensorboard_run = get_tensorboard_time_series = get

    def delete(self, request):
        self.remove(name := self.find(request.name).name)
        return finished(f"{name}/operations/{next(self._numbers)}")

    delete_tensorboard = delete_tensorboard_experiment = delete_tensorboard_run = delete

    def get_operation(self, request):
        require(numbered(request.name) in self._operations, "No such operation.", StatusCode.NOT_FOUND)
        return self._operations[numbered(request.name)]

    def create_tensorboard(self, request):
        instance = request.tensorboard
        require(instance.display_name, "display_name is required.")
        _check_labels(instance.labels)
        instance.name = f"{numbered(request.parent)}/tensorboards/{next(self._numbers)}"
        instance.blob_storage_path_prefix = self.blob_prefix
        instance.create_time.FromNanoseconds(time.time_ns())
        name = f"{instance.name}/operations/{next(self._numbers)}"
        self._unfinished[name] = instance
        self._operations[name] = Operation(name=name)
        if self.unknowns.lists_unfinished_instances:
            self._keep(instance)
        return self._operations[name]

    def create_tensorboard_experiment(self, request):
        experiment = request.tensorboard_experiment
        _check_labels(experiment.labels)
        self._name(experiment, request.parent, "experiments", request.tensorboard_experiment_id)
        return self._keep(experiment)

    def create_tensorboard_run(self, request):
        run = request.tensorboard_run
        _check_labels(run.labels)
        self._name(run, request.parent, "runs", request.tensorboard_run_id)
        return self._keep(self._with_own_display_name(run))

    def create_tensorboard_time_series(self, request):
        series = request.tensorboard_time_series
        require(series.value_type in FIELD_OF_TYPE, "value_type is required.")
        require(len(series.plugin_data) <= MAX_PLUGIN_DATA, "plugin_data is over 65 KB.")
        chosen = self.unknowns.honours_series_id and request.tensorboard_time_series_id
        self._name(series, request.parent, "timeSeries", chosen or str(next(self._numbers)))
        return self._keep(self._with_own_display_name(series))

    def batch_create_tensorboard_runs(self, request):
        created = self._batch(request, self.create_tensorboard_run)
        return message("BatchCreateTensorboardRunsResponse")(tensorboard_runs=created)

    def batch_create_tensorboard_time_series(self, request):
        created = self._batch(request, self.create_tensorboard_time_series)
        return message("BatchCreateTensorboardTimeSeriesResponse")(tensorboard_time_series=created)

    def list_tensorboards(self, request):
        found = self.collection(f"{request.parent}/tensorboards").values()
        return _page("ListTensorboardsResponse", "tensorboards", found, request, 100, 100)

    def list_tensorboard_experiments(self, request):
        found = self._below(request.parent, "experiments")
        return _page("ListTensorboardExperimentsResponse", "tensorboard_experiments", found, request)

    def list_tensorboard_runs(self, request):
        found = self._below(request.parent, "runs")
        return _page("ListTensorboardRunsResponse", "tensorboard_runs", found, request)

    def list_tensorboard_time_series(self, request):
        found = self._below(request.parent, "timeSeries")
        return _page("ListTensorboardTimeSeriesResponse", "tensorboard_time_series", found, request)

    def write_tensorboard_experiment_data(self, request):
        self.find(request.tensorboard_experiment)
        self._write(request.write_run_data_requests, request.ByteSize())
        return message("WriteTensorboardExperimentDataResponse")()

    def write_tensorboard_run_data(self, request):
        self._write([request], request.ByteSize())
        return message("WriteTensorboardRunDataResponse")()

    def read_tensorboard_time_series_data(self, request):
        series = self.find(request.tensorboard_time_series)
        points = self.points.get(series.name, {})
        require(request.max_data_points <= 10_000, "max_data_points is over 10000.")
        steps = random.Random(0).sample(list(points), min(len(points), request.max_data_points or 1000))
        data = {"value_type": series.value_type, "values": [points[step] for step in sorted(steps)]}
        return message("ReadTensorboardTimeSeriesDataResponse")(time_series_data=data)

    def _write(self, runs, size):
        limit = self.unknowns.max_request_bytes
        require(limit is None or size <= limit, f"Request payload size exceeds the limit: {limit} bytes.")
        count = sum(len(data.values) for run in runs for data in run.time_series_data)
        require(0 < count <= MAX_POINTS, f"A request has 1 to {MAX_POINTS} points, not {count}.")
        checked = self._checked_points(runs)
        for name, point in list(checked) if self.unknowns.atomic_writes else checked:
            self.points.setdefault(name, {})[point.step] = point
            self.received += 1

    def _checked_points(self, runs):
        for run in runs:
            for data in run.time_series_data:
                series = self.find(f"{run.tensorboard_run}/timeSeries/{data.tensorboard_time_series_id}")
                require(data.value_type == series.value_type, "value_type is not that of the time series.")
                repeats = len({point.step for point in data.values}) < len(data.values)
                require(not (repeats and self.unknowns.rejects_repeated_steps), "A step is repeated.")
                name, field = series.name, FIELD_OF_TYPE[series.value_type]
                for point in data.values:
                    require(point.WhichOneof("value") == field, "A point is not of its series' type.")
                    require(0 <= point.wall_time.nanos < 10**9, "wall_time is not a timestamp.")
                    refused = self.unknowns.rejects_non_finite and not math.isfinite(point.scalar.value)
                    require(not refused and not self.also_invalid(series, point), "A point is invalid.")
                    yield name, point

    def _batch(self, request, create):
        parent = self.find(request.parent).name
        require(0 < len(request.requests) <= MAX_BATCH, f"A batch has 1 to {MAX_BATCH} requests.")
        created = []
        try:
            for each in request.requests:
                require(numbered(each.parent).startswith(parent), "A request has another parent.")
                created.append(create(each))
        except RefusalError:
            for each in created if self.unknowns.atomic_batches else ():
                del self.children[each.name.rpartition("/")[0]][each.name]
            raise
        return created

    def _name(self, resource, parent, collection, chosen):
        require(re.fullmatch(r"[a-z0-9][a-z0-9-]{0,127}", chosen), f"{chosen!r} is not a valid id.")
        siblings = f"{self.find(parent).name}/{collection}"
        resource.name = f"{siblings}/{chosen}"
        invalid = self.unknowns.duplicate_id_is_invalid
        code = StatusCode.INVALID_ARGUMENT if invalid else StatusCode.ALREADY_EXISTS
        require(resource.name not in self.collection(siblings), f"{resource.name} already exists.", code)

    def _with_own_display_name(self, resource):
        wanted = resource.display_name
        require(wanted, "display_name is required.")
        siblings = self.collection(resource.name.rpartition("/")[0]).values()
        require(all(each.display_name != wanted for each in siblings), f"{wanted!r} already exists.")
        return resource

    def _keep(self, resource):
        self.children.setdefault(resource.name.rpartition("/")[0], {})[resource.name] = resource
        return resource

    def _below(self, parent, collection):
        return self.collection(f"{self.find(parent).name}/{collection}").values()


def _check_labels(labels):
    require(len(labels) <= 64, "There are over 64 labels.")
    for key, value in labels.items():
        valid = re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", key) and re.fullmatch(r"[a-z0-9_-]{0,64}", value)
        require(valid, f"The label {key}={value} is invalid.")


def _page(reply, field, resources, request, default_size=50, max_size=1000):
    if request.filter:
        wanted = re.fullmatch(r'display_name ?= ?(".*")', request.filter)
        require(wanted, "The fake knows no such filter.")
        resources = [each for each in resources if each.display_name == json.loads(wanted[1])]
    start = int(request.page_token or 0)
    end = start + min(request.page_size or default_size, max_size)
    token = str(end) if end < len(resources) else ""
    return message(reply)(**{field: list(resources)[start:end]}, next_page_token=token)
