"""One multipart upload."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from runtelemetry.errors import ConflictError, DeniedError, ServiceError, UnsupportedError
from runtelemetry.stores.base import Metadata, Stored, carry_on
from runtelemetry.stores.s3_bucket import CRC32C, Arguments, Body, Bucket, version_of
from runtelemetry.stores.s3_client import Reply
from runtelemetry.stores.s3_leftovers import Leftovers


@dataclass(frozen=True)
class Copy:
    """A part that the server takes from an object that it holds: its bytes `[start:end]`."""

    source: Stored
    start: int
    end: int

    def __len__(self) -> int:
        return self.end - self.start


class Upload:
    def __init__(self, bucket: Bucket, key: str, metadata: Metadata, upload_id: str) -> None:
        self.key, self.id = key, upload_id
        self.completed = False
        self._bucket, self._metadata = bucket, metadata
        self._receipts: list[Reply] = []
        self.size = 0

    def send(self, body: Body, checksums: Arguments) -> str:
        """Add a part, and return the tag that the store gave it."""
        tag: str = self._call_for_part("upload_part", Body=body, **checksums)["ETag"]
        self._add(len(body), ETag=tag, **({CRC32C: checksums[CRC32C]} if CRC32C in checksums else {}))
        return tag

    def copy(self, part: Copy, only_if_tag: str = "", then: Callable[[], object] = carry_on) -> None:
        """Add a part by copying. It does not count if `then` raises."""
        source = {"Bucket": self._bucket.name, "Key": self._bucket.prefix + part.source.key}
        arguments = {"CopySourceIfMatch": only_if_tag} if only_if_tag else {}
        if len(part) < part.source.size:
            arguments["CopySourceRange"] = f"bytes={part.start}-{part.end - 1}"
        result = self._call_for_part("upload_part_copy", CopySource=source, **arguments).get("CopyPartResult")
        if not result:  # A store that ignores the header has just stored an empty part.
            raise UnsupportedError(f"{self._bucket.url('')} does not copy parts")
        then()
        self._add(len(part), ETag=result["ETag"])

    def complete(self, only_if: Arguments) -> Stored:
        parts = {"Parts": self._receipts}
        reply = self._bucket.call(
            "complete_multipart_upload", self.key, UploadId=self.id, MultipartUpload=parts, **only_if
        )
        self.completed = True
        stored = Stored(self.key, self.size, reply.get("ETag") or "", self._metadata, version_of(reply))
        return stored if stored.tag else self._with_tag(stored)

    def _with_tag(self, stored: Stored) -> Stored:
        """Ceph leaves the tag out of its reply. Size and metadata show whether the object is still ours."""
        try:
            found = self._bucket.head(self.key)
        except DeniedError:  # Credentials that cannot read have no use for a tag.
            return stored
        if found is None or (found.size, found.metadata) != (stored.size, stored.metadata):
            raise ConflictError(f"{self._bucket.url(self.key)} has changed")
        return found

    def _call_for_part(self, operation: str, **arguments: object) -> Reply:
        number = len(self._receipts) + 1
        return self._bucket.call(operation, self.key, UploadId=self.id, PartNumber=number, **arguments)

    def _add(self, size: int, **receipt: str) -> None:
        self._receipts.append({"PartNumber": len(self._receipts) + 1, **receipt})
        self.size += size


@contextmanager
def uploading(
    bucket: Bucket, leftovers: Leftovers, key: str, metadata: Metadata, by_crc: bool = False
) -> Iterator[Upload]:
    """An upload that is aborted unless it is completed."""
    algorithm = {"ChecksumAlgorithm": "CRC32C"} if by_crc else {}
    reply = bucket.call(
        "create_multipart_upload", key, Metadata=dict(metadata), **bucket.encryption, **algorithm
    )
    if not reply.get("UploadId"):
        raise UnsupportedError(f"{bucket.url('')} does not take uploads in parts")
    if reply["ResponseMetadata"].get("RetryAttempts"):  # The SDK's first try may have begun another.
        leftovers.clean_keys.doubt_all()
    upload = Upload(bucket, key, metadata, reply["UploadId"])
    try:
        yield upload
    finally:
        try:
            if not upload.completed:
                leftovers.abort(key, upload.id)
        except ServiceError:
            leftovers.clean_keys.doubt_all()
