"""S3's requests, in the terms of the store protocol: keys below a prefix, and our errors."""

import base64
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from runtelemetry.errors import ConflictError, DeniedError, MissingError, ServiceError, UnsupportedError
from runtelemetry.stores.base import Metadata, Stored, carry_on
from runtelemetry.stores.s3_client import Reply, shared_client
from runtelemetry.stores.span import Span, crc32c

_ERRORS: dict[str, type[ServiceError]] = {
    **dict.fromkeys(("AccessDenied", "403"), DeniedError),
    **dict.fromkeys(("PreconditionFailed", "ConditionalRequestConflict", "NoSuchUpload"), ConflictError),
    **dict.fromkeys(("NoSuchKey", "NoSuchVersion", "404"), MissingError),
    **dict.fromkeys(("NotImplemented", "XNotImplemented", "MethodNotAllowed", "501"), UnsupportedError),
}
_WHERE_CREDENTIALS_GO = (
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (for a pod, in the Secret that "
    "storage.credentialsSecret names), or use a workload identity"
)
_STALE_CREDENTIALS = ("ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch")


@dataclass(frozen=True)
class Copy:
    """A part that the server takes from an object that it holds: all of it from `start` on."""

    source: Stored
    start: int = 0


def condition(create_only: bool) -> dict[str, str]:
    return {"IfNoneMatch": "*"} if create_only else {}


def version_of(reply: Reply) -> str:
    """A bucket whose versioning is suspended says "null", and keeps nothing."""
    version: str = reply.get("VersionId", "null")
    return "" if version == "null" else version


def _md5(body: Span) -> str:
    checksum = hashlib.md5(usedforsecurity=False)
    for block in body.blocks():
        checksum.update(block)
    return base64.b64encode(checksum.digest()).decode()


class Bucket:
    def __init__(self, name: str, prefix: str, endpoint: str) -> None:
        self.name, self.prefix = name, prefix
        self.takes_conditions = True
        try:
            self._client = shared_client(endpoint)
        except NoCredentialsError as error:
            raise ServiceError(f"{error} for S3: {_WHERE_CREDENTIALS_GO}") from error
        except (BotoCoreError, ValueError) as error:
            raise ServiceError(f"cannot set up S3: {error}") from error

    def url(self, key: str) -> str:
        return f"s3://{self.name}/{self.prefix}{key}".rstrip("/")

    def call(self, operation: str, key: str, **arguments: Any) -> Reply:
        with self._translated(key):
            reply = self._client.call(operation, self.name, self.prefix + key, arguments)
            if "Body" in reply:
                reply["Body"] = reply["Body"].read()
            return reply

    def listing(self, operation: str, field: str, prefix: str) -> Iterator[tuple[str, Reply]]:
        """Each entry of a paged listing, with its key."""
        with self._translated(prefix):
            paginator = self._client.sdk.get_paginator(operation)
            for page in paginator.paginate(Bucket=self.name, Prefix=self.prefix + prefix):
                for entry in page.get(field, ()):
                    yield entry["Key"].removeprefix(self.prefix), entry

    def put(self, key: str, body: bytes | Span, metadata: Metadata, only_if: dict[str, str]) -> Stored:
        arguments = {"Body": body, "ChecksumCRC32C": crc32c(body), "Metadata": dict(metadata)}
        reply = self._commit("put_object", key, only_if, arguments)
        return Stored(key, len(body), reply["ETag"], metadata, version_of(reply))

    def assemble(
        self,
        key: str,
        parts: Sequence[Span | Copy],
        metadata: Metadata,
        only_if: dict[str, str],
        check: Callable[[], None] = carry_on,
    ) -> Stored:
        """Make an object of parts, each but the last of 5 MiB or more."""
        # Not every store can give a copied part a CRC, so the short tail beside one is checked by MD5.
        by_crc = not any(isinstance(part, Copy) for part in parts)
        algorithm = {"ChecksumAlgorithm": "CRC32C"} if by_crc else {}
        started = self.call("create_multipart_upload", key, Metadata=dict(metadata), **algorithm)
        upload = {"UploadId": started["UploadId"]}
        try:
            receipts = [
                self._send(key, part, by_crc, **upload, PartNumber=n) for n, part in enumerate(parts, 1)
            ]
            check()
            reply = self._commit(
                "complete_multipart_upload", key, only_if, {**upload, "MultipartUpload": {"Parts": receipts}}
            )
        except Exception:
            with suppress(ServiceError):  # a later tidy finds it
                self.call("abort_multipart_upload", key, **upload)
            raise
        size = sum(part.source.size - part.start if isinstance(part, Copy) else len(part) for part in parts)
        return Stored(key, size, reply["ETag"], metadata, version_of(reply))

    def _send(self, key: str, part: Span | Copy, by_crc: bool, **place: Any) -> Reply:
        if isinstance(part, Copy):
            source = part.source
            reply = self.call(
                "upload_part_copy",
                key,
                CopySource={"Bucket": self.name, "Key": self.prefix + source.key},
                CopySourceIfMatch=source.tag,
                **({"CopySourceRange": f"bytes={part.start}-{source.size - 1}"} if part.start else {}),
                **place,
            ).get("CopyPartResult")
            if not reply:  # a store that ignores the header has just stored an empty part
                raise UnsupportedError(f"{self.url('')} does not copy parts")
        else:
            checksum = {"ChecksumCRC32C": crc32c(part)} if by_crc else {"ContentMD5": _md5(part)}
            reply = self.call("upload_part", key, Body=part, **checksum, **place)
        return {"PartNumber": place["PartNumber"], "ETag": reply["ETag"], **(checksum if by_crc else {})}

    def _commit(self, operation: str, key: str, only_if: dict[str, str], arguments: Reply) -> Reply:
        if only_if and self.takes_conditions:
            try:
                return self.call(operation, key, **only_if, **arguments)
            except UnsupportedError:
                self.takes_conditions = False
                if isinstance(body := arguments.get("Body"), Span):
                    body.seek(0)
        if only_if:
            self._look_first(key, only_if.get("IfMatch"))
        return self.call(operation, key, **arguments)

    def _look_first(self, key: str, expected_tag: str | None) -> None:
        """The nearest thing to a conditional write on a store that has none."""
        tag = None
        with suppress(MissingError, DeniedError):
            tag = self.call("head_object", key)["ETag"]
        if tag != expected_tag:
            raise ConflictError(f"{self.url(key)} has changed")

    @contextmanager
    def _translated(self, key: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            # Only the code and the message: the rest of a reply can echo the credentials.
            code = error.response.get("Error", {}).get("Code", "")
            message = error.response.get("Error", {}).get("Message", "")
            if code in _STALE_CREDENTIALS:
                with suppress(BotoCoreError):
                    self._client.connect()
            # MinIO refuses to delete a locked version with a general code.
            kind = DeniedError if "WORM" in message else _ERRORS.get(code, ServiceError)
            raise kind(f"{error.operation_name} on {self.url(key)}: {code}: {message}") from error
        except BotoCoreError as error:
            raise ServiceError(f"{self.url(key)}: {error}") from error
