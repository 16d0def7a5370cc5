"""Removing what writes to S3 leave behind: staging, former versions and unfinished uploads."""

from contextlib import suppress

from runtelemetry.errors import ConflictError, DeniedError, MissingError, ServiceError
from runtelemetry.stores.base import Stored
from runtelemetry.stores.clean_keys import CleanKeys
from runtelemetry.stores.findings import Findings
from runtelemetry.stores.s3_bucket import Bucket, version_of
from runtelemetry.stores.s3_errors import is_refusal

VERSION_DELETES = "deleting versions"
_NO_VERSION_DELETES = (
    "This bucket keeps versions that we cannot delete (s3:DeleteObjectVersion, or an object lock), "
    "so event objects roll early, and one under 5 MiB is sent whole at each flush."
)


class Leftovers:
    def __init__(self, bucket: Bucket, findings: Findings) -> None:
        self.clean_keys = CleanKeys()
        self.deletes_versions = False  # until it has been seen to work
        self._bucket, self._findings = bucket, findings

    def discard(self, *objects: Stored) -> None:
        """Remove these very states, if that can be done now. Else a later sweep finds them."""
        for stored in objects:
            try:
                self._remove(stored)
            except ServiceError:
                self.clean_keys.doubt_all()

    def discard_version(self, former: Stored) -> None:
        """The same for a state that has been overwritten, which only a versioned bucket keeps."""
        if former.version:
            self.discard(former)

    def uploads(self, prefix: str) -> list[tuple[str, str]]:
        """The key and id of each unfinished upload that we may list. MinIO lists only for a whole key."""
        try:
            listing = self._bucket.listing("list_multipart_uploads", "Uploads", prefix)
            return [(key, entry["UploadId"]) for key, entry in listing]
        except ServiceError as error:
            if is_refusal(error):
                return []
            raise

    def uploads_to(self, key: str) -> list[str]:
        return [upload for found, upload in self.uploads(key) if found == key]

    def abort(self, key: str, upload: str) -> None:
        with suppress(ConflictError, MissingError, DeniedError):
            self._bucket.call("abort_multipart_upload", key, UploadId=upload)

    def sweep(self, key: str, staging_prefix: str, versioned: bool) -> None:
        """Search for all that any pod's writes to `key` have left."""
        for upload in self.uploads_to(key):
            self.abort(key, upload)
        for found, upload in self.uploads(staging_prefix):
            self.abort(found, upload)
        if versioned:
            with suppress(DeniedError):
                self._sweep_versions(key, staging_prefix)
                return
        with suppress(DeniedError):
            for found, _ in list(self._bucket.listing("list_objects_v2", "Contents", staging_prefix)):
                if staged := (self._bucket.head(found) if versioned else Stored(found, 0, "")):
                    self._remove(staged)

    def _sweep_versions(self, key: str, staging_prefix: str) -> None:
        for prefix in (staging_prefix, key):
            for found, entry in list(self._bucket.listing("list_object_versions", "Versions", prefix)):
                former = found == key and not entry["IsLatest"] and version_of(entry)
                if former or prefix == staging_prefix:
                    self._remove(Stored(found, entry["Size"], entry["ETag"], version=version_of(entry)))

    def _remove(self, stored: Stored) -> None:
        if not stored.version:
            with suppress(MissingError):
                self._bucket.call("delete_object", stored.key)
        elif not self._findings.lacks(VERSION_DELETES):
            self._delete_version(stored)

    def _delete_version(self, stored: Stored) -> None:
        for _ in range(2):
            try:
                with suppress(MissingError):
                    self._bucket.call("delete_object", stored.key, VersionId=stored.version)
            except ServiceError as error:
                if not is_refusal(error):
                    raise
                self._bucket.head(stored.key)  # This raises if the store refuses everything just now.
            else:
                self.deletes_versions = True
                self._findings.forget(VERSION_DELETES)
                return
        self.deletes_versions = False
        self._findings.refused(VERSION_DELETES, _NO_VERSION_DELETES)
        self.clean_keys.doubt_all()
