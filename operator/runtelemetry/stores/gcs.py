"""Google Cloud Storage. An object grows by being composed with an uploaded tail."""

import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import IO, Any

from google.api_core.exceptions import GoogleAPIError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage import Client
from google.cloud.storage.exceptions import InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY
from requests import RequestException
from urllib3.exceptions import HTTPError

from runtelemetry.errors import ConflictError, DeniedError, MissingError, ServiceError, UnsupportedError
from runtelemetry.stores.base import NO_METADATA, Metadata, RequestCount, Stored, carry_on
from runtelemetry.stores.clean_keys import CleanKeys
from runtelemetry.stores.layout import Staging
from runtelemetry.stores.span import Span, crc32c

# The SDK holds each request's body in memory.
ONE_REQUEST_BYTES = 2**20
CHUNK_BYTES = 4 * 2**20
SECONDS_BETWEEN_WRITES = 1.0  # to one name: GCS's limit
_ABSENT = "0"  # the generation of an object that does not exist

# The sinks retry for as long as they may, so the SDK only rides out a hiccup.
_BRIEFLY = {"timeout": (3, 20), "retry": DEFAULT_RETRY.with_timeout(1).with_delay(initial=0.25)}
_ERRORS: dict[Any, type[ServiceError]] = {
    HTTPStatus.FORBIDDEN: DeniedError,
    HTTPStatus.NOT_FOUND: MissingError,
    HTTPStatus.NOT_IMPLEMENTED: UnsupportedError,
}
_BUCKET_RULES = re.compile("uniform bucket|constraint", re.IGNORECASE)
_BUCKET_RULE_REMEDY = (
    "The bucket's own rules refuse this request. A principal:// identity needs uniform bucket-level access "
    "(gcloud storage buckets update gs://{bucket} --uniform-bucket-level-access), "
    "or else act as a service account."
)
_ROLLS_EARLY = (
    "This bucket keeps overwritten objects, or we may not ask (storage.buckets.get), "
    "so event objects roll early to bound what is kept."
)


class _PreconditionError(DeniedError):
    """Status 412. GCS gives it for a bucket's rules too, so it is a denial until shown to be a conflict."""


class GcsStore:
    def __init__(self, bucket: str, prefix: str, endpoint: str, staging: Staging) -> None:
        self._name, self._prefix, self._staging = bucket, prefix, staging
        self._written: dict[str, float] = {}  # when, for the keys written in the last second
        self._lock = threading.Lock()
        self._keeps_overwritten: bool | None = None
        self._clean_keys = CleanKeys()
        self._requests = RequestCount()
        with self._translated("", is_request=False):
            self._bucket = Client(
                project=None,
                # A token must never travel in the clear.
                credentials=AnonymousCredentials() if endpoint.startswith("http://") else None,  # type: ignore[no-untyped-call]
                client_options={"api_endpoint": endpoint.rstrip("/")} if endpoint else None,
            ).bucket(bucket)

    def url(self, key: str = "") -> str:
        return f"gs://{self._name}/{self._prefix}{key}".rstrip("/")

    def put(
        self, key: str, data: bytes, *, metadata: Metadata = NO_METADATA, create_only: bool = False
    ) -> Stored:
        return self._put(key, data, metadata, _ABSENT if create_only else None)

    def upload(
        self,
        key: str,
        file: IO[bytes],
        size: int,
        *,
        metadata: Metadata = NO_METADATA,
        create_only: bool = False,
        replacing: Stored | None = None,
        check: Callable[[], None] = carry_on,
    ) -> Stored:
        body = Span(file, 0, size, check)
        generation = replacing.tag if replacing else _ABSENT if create_only else None
        if size <= ONE_REQUEST_BYTES:
            data = b"".join(body.blocks())
            check()
            return self._put(key, data, metadata, generation)
        blob = self._blob(key, metadata, crc32c(body))
        blob.chunk_size = CHUNK_BYTES
        with self._writing(key, generation):
            # Told no size, the SDK sends chunks. An abandoned session costs nothing, and expires.
            blob.upload_from_file(body, **self._upload_options(generation))
        return self._stored(blob)

    def head(self, key: str) -> Stored | None:
        with self._translated(key):
            blob = self._bucket.get_blob(self._prefix + key, **_BRIEFLY)
        return self._stored(blob) if blob else None

    def get(self, key: str, start: int = 0, end: int | None = None) -> bytes:
        if start == end:
            return b""
        last = None if end is None else end - 1
        with self._translated(key):
            data: bytes = self._bucket.blob(self._prefix + key).download_as_bytes(
                start=start or None, end=last, raw_download=True, checksum=None, **_BRIEFLY
            )
        return data

    def list(self, prefix: str = "") -> Iterator[Stored]:
        fields = "items(name,size,generation),nextPageToken"
        with self._translated(prefix):
            for blob in self._bucket.list_blobs(prefix=self._prefix + prefix, fields=fields, **_BRIEFLY):
                yield Stored(blob.name.removeprefix(self._prefix), blob.size, str(blob.generation))

    def folders(self, folder: str = "") -> Iterator[str]:
        prefix, fields = self._prefix + folder, "prefixes,nextPageToken"
        with self._translated(folder):
            for page in self._bucket.list_blobs(
                prefix=prefix, delimiter="/", fields=fields, **_BRIEFLY
            ).pages:
                yield from (each.removeprefix(prefix).rstrip("/") for each in page.prefixes)

    def delete(self, key: str) -> None:
        with suppress(MissingError), self._translated(key):
            self._bucket.delete_blob(self._prefix + key, **_BRIEFLY)

    def append(self, current: Stored, tail: IO[bytes], size: int, metadata: Metadata) -> Stored:
        # A name of its own: another pod may be appending too, and the limit on writes is by name.
        tail_key = f"{self._staging.key(current.key)}.{secrets.token_hex(8)}"
        grown = self._blob(current.key, metadata)
        try:
            with self._clean_keys.writing(current.key):
                self.upload(tail_key, tail, size)
            sources = [self._bucket.blob(self._prefix + key) for key in (current.key, tail_key)]
            with self._writing(current.key, current.tag):
                grown.compose(sources, if_generation_match=int(current.tag), **_BRIEFLY)
        except MissingError as error:
            raise ConflictError(str(error)) from error
        finally:
            with suppress(ServiceError), self._clean_keys.writing(current.key):  # a later tidy finds it
                self.delete(tail_key)
        return self._stored(grown)

    def keeps_overwritten(self) -> bool:
        if self._keeps_overwritten is None:
            self._keeps_overwritten = self._inspect()
        return self._keeps_overwritten

    def tidy(self, key: str) -> None:
        if key in self._clean_keys:
            return
        with suppress(DeniedError):
            for tail in list(self.list(self._staging.key(key))):
                self.delete(tail.key)

    def notes(self) -> tuple[str, ...]:
        return (_ROLLS_EARLY,) if self._keeps_overwritten else ()

    def requests(self) -> int:
        return self._requests.total

    def _inspect(self) -> bool:
        try:
            with self._translated(""):
                self._bucket.reload(**_BRIEFLY)
        except (DeniedError, UnsupportedError):
            return True
        # The colder classes bill an overwritten object for a month or more.
        cold = self._bucket.storage_class in ("NEARLINE", "COLDLINE", "ARCHIVE")
        soft_delete = self._bucket.soft_delete_policy.retention_duration_seconds
        # A bucket that spans regions bills each overwrite for the replication of the whole object.
        replicated = self._bucket.location_type in ("dual-region", "multi-region")
        return bool(cold or replicated or soft_delete or self._bucket.versioning_enabled)

    def _put(self, key: str, data: bytes, metadata: Metadata, generation: str | None) -> Stored:
        blob = self._blob(key, metadata, crc32c(data))
        with self._writing(key, generation):
            blob.upload_from_string(data, blob.content_type, **self._upload_options(generation))
        return self._stored(blob)

    def _blob(self, key: str, metadata: Metadata, checksum: str | None = None) -> Any:
        blob = self._bucket.blob(self._prefix + key)
        blob.content_type = "application/octet-stream"
        blob.metadata = dict(metadata)
        if checksum:
            blob.crc32c = checksum
        return blob

    @staticmethod
    def _upload_options(generation: str | None) -> dict[str, Any]:
        # The server checks our checksum before the object appears. The SDK's own check deletes it afterwards.
        return {"checksum": None, "if_generation_match": generation and int(generation), **_BRIEFLY}

    def _stored(self, blob: Any) -> Stored:
        return Stored(
            blob.name.removeprefix(self._prefix), blob.size, str(blob.generation), blob.metadata or {}
        )

    @contextmanager
    def _writing(self, key: str, generation: str | None) -> Iterator[None]:
        """`generation` is the write's precondition, if it has one."""
        if (written := self._written.get(key)) is not None:
            time.sleep(max(0, written + SECONDS_BETWEEN_WRITES - time.monotonic()))
        try:
            with self._clean_keys.writing(key, creates=generation == _ABSENT), self._translated(key):
                yield
        except _PreconditionError as error:
            if generation is None or _BUCKET_RULES.search(str(error.__cause__)):
                raise
            raise self._why_precondition_failed(key, generation, f"{error.__cause__}") from error
        except DeniedError as error:
            # Only an overwrite needs this right, so the refusal says as much as a failed precondition.
            if generation == _ABSENT and "storage.objects.delete" in str(error):
                raise ConflictError(str(error)) from error
            raise
        now = time.monotonic()
        with self._lock:
            recent = {name: at for name, at in self._written.items() if now - at < SECONDS_BETWEEN_WRITES}
            self._written = recent | {key: now}

    def _why_precondition_failed(self, key: str, generation: str, reply: str) -> ServiceError:
        """Callers take a conflict to mean that the object is there, so a look must not say otherwise."""
        try:
            found = self.head(key)
        except _PreconditionError as error:
            return error
        except DeniedError:  # Write-only credentials cannot look.
            return ConflictError(f"{self.url(key)}: {reply}")
        unchanged = (found.tag if found else _ABSENT) == generation
        return (ServiceError if unchanged else ConflictError)(f"{self.url(key)}: {reply}")

    @contextmanager
    def _translated(self, key: str, is_request: bool = True) -> Iterator[None]:
        if is_request:  # The pages of a listing and the chunks of a large file count as one.
            self._requests.add()
        try:
            yield
        except (GoogleAPIError, GoogleAuthError, InvalidResponse, RequestException, HTTPError) as error:
            status = getattr(error, "code", None)
            if status == HTTPStatus.PRECONDITION_FAILED:
                remedy = _BUCKET_RULE_REMEDY.format(bucket=self._name)
                raise _PreconditionError(f"{self.url(key)}: {error} {remedy}") from error
            raise _ERRORS.get(status, ServiceError)(f"{self.url(key)}: {error}") from error
