"""Finds, creates and deletes TensorBoard instances.

Google picks an instance's id, and a repeated request makes a second instance. So ours are known by their
labels, and the caller saves `Progress` before and after each request to create one.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

import grpc

from runtelemetry.contract.wire import Wire
from runtelemetry.google_api import CredentialsError, describe, is_passing
from runtelemetry.vertex import ids, messages, rpc
from runtelemetry.vertex.api import PAGE_SIZE, Api, pages
from runtelemetry.vertex.sdk import message

P = ParamSpec("P")
R = TypeVar("R")

OWNER_LABEL = "runtelemetry-owner"
TENANT_LABEL = "runtelemetry-tenant"

SETTLE_SECONDS = 90  # how long an instance whose request went unanswered may take to be listed
LISTING_SECONDS = 30  # one listing serves every resource in a region for this long
POLL_SECONDS = 2
RETRY_SECONDS = 15
RECHECK_SECONDS = 60


class Progress(Wire, frozen=True):
    tensorboard: str = ""
    operation: str = ""
    requested_at: float = 0  # when a request may have gone out, if we have no operation to show for it


Save = Callable[[Progress], None]


@dataclass(frozen=True)
class Outcome:
    """How things stand, in the form of a condition."""

    ready: bool
    reason: str
    message: str
    progress: Progress
    retry_seconds: float = RECHECK_SECONDS


@dataclass(frozen=True)
class Owner:
    """Not a UID, so that a resource which is deleted and applied again gets its retained instance back."""

    cluster: str
    namespace: str
    name: str  # empty for the pods of a namespace that only a policy covers

    @property
    def key(self) -> str:
        return ids.digest(self.cluster, self.namespace, self.name)

    @property
    def tenant(self) -> str:
        return ids.digest(self.cluster, self.namespace)

    @property
    def display_name(self) -> str:
        return "/".join(filter(None, ("runtelemetry", self.namespace, self.name)))[:128]


class Instances:
    """The instances of one project in one region. Methods block, and turn Google's errors into outcomes."""

    def __init__(
        self,
        project: str,
        region: str,
        max_per_namespace: int | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._project, self._region = project, region
        self._location = ids.location(project, region)
        self._max_per_namespace = max_per_namespace
        self._clock = clock
        self._lock = threading.Lock()
        self._api: Api | None = None
        self._listed: list[messages.Tensorboard] = []
        self._listed_at = 0.0
        self._creating: set[Owner] = set()

    def ensure(self, owner: Owner, progress: Progress, save: Save) -> Outcome:
        """Take the next step toward `owner` having exactly one instance."""
        return self._attempt(self._ensure, owner, progress, save)

    def remove(self, owner: Owner, progress: Progress, save: Save) -> Outcome:
        """Take the next step toward `owner` having none."""
        return self._attempt(self._remove, owner, progress, save)

    def verify(self, name: str) -> Outcome:
        """Look for an instance that a user has named. Pods write with their own identity, whatever we see."""
        named = Progress(tensorboard=name)
        try:
            with self._lock:
                found = any(self._name(each) == name for each in self._list()) or self._get(name)
        except (grpc.RpcError, CredentialsError) as error:
            return Outcome(True, "Unverified", self._explain(error, named).message, named)
        if found:
            return Outcome(True, "Existing", f"Using {name}.", named)
        remedy = "Correct vertex.tensorboard, or omit it to have an instance provisioned."
        return Outcome(False, "InstanceNotFound", f"{name} does not exist. {remedy}", named)

    def _attempt(
        self, step: Callable[[Owner, Progress, Save], Outcome], owner: Owner, progress: Progress, save: Save
    ) -> Outcome:
        def remember(reached: Progress) -> None:
            nonlocal progress
            save(reached)
            progress = reached

        with self._lock:
            try:
                outcome = step(owner, progress, remember)
            except (grpc.RpcError, CredentialsError) as error:
                outcome = self._explain(error, progress)
            if outcome.progress.operation or outcome.progress.requested_at:
                self._creating.add(owner)
            else:
                self._creating.discard(owner)
            return outcome

    def _ensure(self, owner: Owner, progress: Progress, save: Save) -> Outcome:
        if progress.operation and (operation := self._operation(progress.operation)):
            if not operation.done:
                return _creating(progress)
            if operation.error.code:
                return self._explain(_OperationError(operation.error), Progress())
            progress = self._result_of(operation)
        ours = self._owned(owner, self._list()) or self._look_again(owner, progress)
        if ours:
            oldest, *duplicates = ours
            self._delete_unused(duplicates)
            name = self._name(oldest)
            return Outcome(True, "Provisioned", f"Using {name}.", Progress(name))
        if self._may_yet_appear(progress):
            return _creating(progress)
        if self._at_cap(owner):
            return Outcome(
                False,
                "TooManyInstances",
                f"Namespace {owner.namespace} may have {self._max_per_namespace} instances in "
                f"{self._location}. Name one of them in vertex.tensorboard, delete one, or have the chart's "
                "limit raised.",
                Progress(),
            )
        requested = self._create(owner, save)
        if progress.tensorboard.startswith(f"{self._location}/"):
            note = f"{progress.tensorboard} was deleted outside RunTelemetry. Creating a new instance."
            return Outcome(False, "InstanceDeleted", note, requested, POLL_SECONDS)
        return _creating(requested)

    def _remove(self, owner: Owner, progress: Progress, save: Save) -> Outcome:
        if progress.operation and (operation := self._operation(progress.operation)):
            if not operation.done:
                return _creating(progress)
            progress = Progress() if operation.error.code else self._result_of(operation)
        ours = self._look_again(owner, progress)
        for each in ours:
            self._delete(each)
        if ours:
            name = self._name(ours[0])
            return Outcome(False, "Deleting", f"Deleting {name}.", Progress(name), POLL_SECONDS)
        if self._may_yet_appear(progress):
            return _creating(progress)
        return Outcome(True, "Deleted", "No instance of ours is left.", Progress())

    def _create(self, owner: Owner, save: Save) -> Progress:
        instance: messages.Named = {
            "display_name": owner.display_name,
            "labels": {OWNER_LABEL: owner.key, TENANT_LABEL: owner.tenant},
        }
        save(Progress(requested_at=self._clock()))
        try:
            operation = self._call(rpc.create_tensorboard, parent=self._location, tensorboard=instance)
        except grpc.RpcError as error:
            if not is_passing(error):  # refused for certain, so there is nothing to wait for
                save(Progress())
            raise
        save(requested := Progress(operation=operation.name))
        return requested

    def _result_of(self, operation: messages.Operation) -> Progress:
        self._listed_at = 0
        return Progress(self._name(message("Tensorboard").FromString(operation.response.value)))

    def _look_again(self, owner: Owner, progress: Progress) -> list[messages.Tensorboard]:
        """A listing can be behind, so nothing is created or given up on the strength of one alone."""
        self._listed_at = 0
        ours = self._owned(owner, self._list())
        if not ours and progress.tensorboard.startswith(f"{self._location}/"):
            recorded = self._get(progress.tensorboard)
            return self._owned(owner, [recorded] if recorded else [])
        return ours

    def _may_yet_appear(self, progress: Progress) -> bool:
        return self._clock() - progress.requested_at < SETTLE_SECONDS

    def _at_cap(self, owner: Owner) -> bool:
        listed = {
            each.labels.get(OWNER_LABEL)
            for each in self._listed
            if each.labels.get(TENANT_LABEL) == owner.tenant
        }
        coming = {other.key for other in self._creating if other.tenant == owner.tenant}
        limit = self._max_per_namespace
        return limit is not None and len((listed | coming) - {owner.key}) >= limit

    @staticmethod
    def _owned(owner: Owner, instances: list[messages.Tensorboard]) -> list[messages.Tensorboard]:
        """Oldest first, so that everyone who sees duplicates keeps the same one."""
        key = owner.key
        ours = [each for each in instances if each.labels.get(OWNER_LABEL) == key]
        return sorted(ours, key=lambda each: (each.create_time.ToNanoseconds(), each.name))

    def _delete_unused(self, duplicates: list[messages.Tensorboard]) -> None:
        for each in duplicates:
            page = self._call(rpc.list_tensorboard_experiments, parent=each.name, page_size=1)
            if not page.tensorboard_experiments:
                self._delete(each)

    def _list(self) -> list[messages.Tensorboard]:
        if self._clock() - self._listed_at > LISTING_SECONDS:
            listing = pages(
                lambda token: self._call(
                    rpc.list_tensorboards, parent=self._location, page_size=PAGE_SIZE, page_token=token
                )
            )
            self._listed = [each for page in listing for each in page.tensorboards]
            self._listed_at = self._clock()
        return self._listed

    def _get(self, name: str) -> messages.Tensorboard | None:
        return self._unless_missing(rpc.get_tensorboard, name=name)

    def _operation(self, name: str) -> messages.Operation | None:
        return self._unless_missing(rpc.get_operation, name=name)

    def _delete(self, instance: messages.Tensorboard) -> None:
        self._listed_at = 0
        self._unless_missing(rpc.delete_tensorboard, name=instance.name)

    def _unless_missing(self, method: rpc.Method[P, R], /, *none: P.args, **fields: P.kwargs) -> R | None:
        try:
            return self._call(method, *none, **fields)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.NOT_FOUND:
                raise
            return None

    def _call(self, method: rpc.Method[P, R], /, *none: P.args, **fields: P.kwargs) -> R:
        self._api = self._api or Api(self._region)
        return self._api.call(method, *none, **fields)

    def _name(self, instance: messages.Tensorboard) -> str:
        return ids.instance(self._project, self._region, instance.name)

    def _explain(self, error: grpc.RpcError | CredentialsError, progress: Progress) -> Outcome:
        if isinstance(error, CredentialsError):
            return Outcome(False, "NoCredentials", f"Cannot call Vertex AI: {error}.", progress)
        reason, remedy = _diagnose(error, self._project, self._region)
        retry = RETRY_SECONDS if is_passing(error) else RECHECK_SECONDS
        return Outcome(False, reason, f"{remedy} Google said: {describe(error)}", progress, retry)


class _OperationError(grpc.RpcError):
    """An operation's failure, in the form of a call's."""

    def __init__(self, status: messages.Status) -> None:
        self._status = status

    def code(self) -> grpc.StatusCode:
        return next(code for code in grpc.StatusCode if code.value[0] == self._status.code)

    def details(self) -> str:
        return self._status.message


def _creating(progress: Progress) -> Outcome:
    # Without an operation to poll, each look is a listing.
    retry = POLL_SECONDS if progress.operation else 2 * POLL_SECONDS
    return Outcome(False, "Creating", "Waiting for Google to create the instance.", progress, retry)


def _diagnose(error: grpc.RpcError, project: str, region: str) -> tuple[str, str]:
    code = error.code()
    if code is grpc.StatusCode.PERMISSION_DENIED and "is disabled" in (error.details() or ""):
        return "ApiDisabled", f"Run `gcloud services enable aiplatform.googleapis.com --project {project}`."
    if code in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAUTHENTICATED):
        return (
            "PermissionDenied",
            f"Grant roles/aiplatform.user in {project} to the identity that provisions.",
        )
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED:
        return "QuotaExhausted", f"Raise the Vertex AI quota of {project} in {region}, or use less of it."
    if is_passing(error):
        return "Unavailable", "Vertex AI did not answer; trying again."
    return "Refused", "Check vertex.project and vertex.region."
