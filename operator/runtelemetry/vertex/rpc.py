"""The methods of Vertex AI that we call. Each is declared by the fields of its request, and by its reply."""

# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, ParamSpec, TypeVar

from runtelemetry.vertex import messages

P = ParamSpec("P")
R = TypeVar("R")

_TENSORBOARD = "google.cloud.aiplatform.v1.TensorboardService"
_METADATA = "google.cloud.aiplatform.v1.MetadataService"
_OPERATIONS = "google.longrunning.Operations"


@dataclass(frozen=True)
class Method(Generic[P, R]):
    service: str
    routed_by: str  # The field by which Google routes a request.
    signature: Callable[P, R]

    @property
    def name(self) -> str:
        return self.signature.__name__.title().replace("_", "")

    @property
    def reply(self) -> str | None:
        """The name of the reply's message, if we read it."""
        return getattr(self.signature.__annotations__["return"], "__name__", None)


def _method(service: str, routed_by: str) -> Callable[[Callable[P, R]], Method[P, R]]:
    return lambda signature: Method(service, routed_by, signature)


@_method(_OPERATIONS, "name")
def get_operation(*, name: str) -> messages.Operation: ...


@_method(_TENSORBOARD, "parent")
def create_tensorboard(*, parent: str, tensorboard: messages.Named) -> messages.Operation: ...


@_method(_TENSORBOARD, "name")
def get_tensorboard(*, name: str) -> messages.Tensorboard: ...


@_method(_TENSORBOARD, "parent")
def list_tensorboards(
    *, parent: str, page_size: int, page_token: str = ""
) -> messages.ListTensorboardsResponse: ...


@_method(_TENSORBOARD, "name")
def delete_tensorboard(*, name: str) -> None: ...


@_method(_TENSORBOARD, "parent")
def create_tensorboard_experiment(
    *, parent: str, tensorboard_experiment_id: str, tensorboard_experiment: messages.Named
) -> None: ...


@_method(_TENSORBOARD, "name")
def delete_tensorboard_experiment(*, name: str) -> None: ...


@_method(_TENSORBOARD, "parent")
def list_tensorboard_experiments(
    *, parent: str, page_size: int
) -> messages.ListTensorboardExperimentsResponse: ...


@_method(_TENSORBOARD, "parent")
def batch_create_tensorboard_runs(*, parent: str, requests: Sequence[messages.NewRun]) -> None: ...


@_method(_TENSORBOARD, "parent")
def batch_create_tensorboard_time_series(
    *, parent: str, requests: Sequence[messages.NewSeries]
) -> messages.BatchCreateTensorboardTimeSeriesResponse: ...


@_method(_TENSORBOARD, "parent")
def list_tensorboard_time_series(
    *, parent: str, page_size: int, page_token: str
) -> messages.ListTensorboardTimeSeriesResponse: ...


@_method(_TENSORBOARD, "tensorboard_experiment")
def write_tensorboard_experiment_data(*, tensorboard_experiment: str) -> None: ...


@_method(_METADATA, "parent")
def create_metadata_store(*, parent: str, metadata_store_id: str, metadata_store: messages.Empty) -> None: ...


@_method(_METADATA, "parent")
def create_context(*, parent: str, context_id: str, context: messages.ContextFields) -> None: ...


@_method(_METADATA, "name")
def get_context(*, name: str) -> messages.Context: ...


@_method(_METADATA, "context.name")
def update_context(*, context: messages.ContextFields, update_mask: messages.Mask) -> None: ...


@_method(_METADATA, "parent")
def create_artifact(*, parent: str, artifact_id: str, artifact: messages.ArtifactFields) -> None: ...


@_method(_METADATA, "context")
def add_context_children(*, context: str, child_contexts: Sequence[str]) -> None: ...


@_method(_METADATA, "context")
def add_context_artifacts_and_executions(*, context: str, artifacts: Sequence[str]) -> None: ...
