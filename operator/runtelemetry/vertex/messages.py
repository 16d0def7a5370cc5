"""The parts of Vertex AI's messages that we use, as types for mypy. A test holds them against the protos.

Protobuf's classes are made at run time, so mypy cannot see their fields. What we send is a TypedDict, which
protobuf takes in place of a message. What we read, or fill in place for speed, is a Protocol.
"""

from collections.abc import Mapping, Sequence
from typing import NotRequired, Protocol, TypedDict, TypeVar

from google.protobuf.any_pb2 import Any
from google.protobuf.struct_pb2 import Struct
from google.protobuf.timestamp_pb2 import Timestamp

T_co = TypeVar("T_co", covariant=True)


class Named(TypedDict):
    """A new instance, experiment or run."""

    display_name: str
    labels: NotRequired[Mapping[str, str]]


class NewRun(TypedDict):
    parent: str
    tensorboard_run_id: str
    tensorboard_run: Named


class SeriesFields(TypedDict):
    display_name: str
    value_type: int
    plugin_name: str
    plugin_data: bytes


class NewSeries(TypedDict):
    parent: str
    tensorboard_time_series: SeriesFields


class ContextFields(TypedDict, total=False):
    name: str
    display_name: str
    schema_title: str
    schema_version: str
    metadata: Mapping[str, object]


class ArtifactFields(TypedDict):
    uri: str
    schema_title: str
    schema_version: str
    state: str
    metadata: Mapping[str, object]


class Mask(TypedDict):
    paths: Sequence[str]


class Empty(TypedDict):
    pass


class Status(Protocol):
    code: int
    message: str


class Operation(Protocol):
    name: str
    done: bool
    error: Status
    response: Any


class Tensorboard(Protocol):
    name: str
    labels: Mapping[str, str]
    create_time: Timestamp
    blob_storage_path_prefix: str


class TimeSeries(Protocol):
    name: str
    display_name: str
    value_type: int


class Context(Protocol):
    metadata: Struct


class Page(Protocol):
    next_page_token: str


class ListTensorboardsResponse(Page, Protocol):
    tensorboards: Sequence[Tensorboard]


class ListTensorboardExperimentsResponse(Page, Protocol):
    tensorboard_experiments: Sequence[object]


class ListTensorboardTimeSeriesResponse(Page, Protocol):
    tensorboard_time_series: Sequence[TimeSeries]


class BatchCreateTensorboardTimeSeriesResponse(Protocol):
    tensorboard_time_series: Sequence[TimeSeries]


class Repeated(Protocol[T_co]):
    def add(self) -> T_co: ...


class Scalar(Protocol):
    value: float


class Tensor(Protocol):
    value: bytes


class Blob(Protocol):
    id: str


class Blobs(Protocol):
    values: Repeated[Blob]

    def SetInParent(self) -> None: ...  # noqa: N802


class Point(Protocol):
    step: int
    wall_time: Timestamp
    scalar: Scalar
    tensor: Tensor
    blobs: Blobs


class SeriesData(Protocol):
    tensorboard_time_series_id: str
    value_type: int
    values: Repeated[Point]


class RunData(Protocol):
    tensorboard_run: str
    time_series_data: Repeated[SeriesData]


class WriteTensorboardExperimentDataRequest(Protocol):
    write_run_data_requests: Repeated[RunData]

    def ByteSize(self) -> int: ...  # noqa: N802
