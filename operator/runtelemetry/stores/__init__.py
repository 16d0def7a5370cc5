"""Object stores behind one protocol: S3, GCS and a folder."""

from pathlib import Path

from runtelemetry.contract.settings import Encryption, Identity, Storage
from runtelemetry.errors import ServiceError
from runtelemetry.stores import layout
from runtelemetry.stores.base import Metadata, Store, Stored

__all__ = ["Metadata", "Store", "Stored", "open_store", "pod_store"]

_AT_THE_TOP = layout.Staging()


def pod_store(storage: Storage, identity: Identity) -> Store:
    """The store that a pod writes to."""
    return open_store(
        layout.store_url(storage, identity),
        storage.endpoint,
        layout.staging(storage, identity),
        addressing=storage.addressing,
        encryption=storage.encryption,
    )


def open_store(
    url: str,
    endpoint: str = "",
    staging: layout.Staging = _AT_THE_TOP,
    *,
    addressing: str = "",
    encryption: Encryption | None = None,
) -> Store:
    """The store at a rendered URL. Only its own SDK is imported, since each takes tens of megabytes.

    `addressing` and `encryption` are those of `Storage`, and concern only S3.
    """
    # Not urlsplit: "?", "#" and "%" are ordinary characters in a key.
    scheme, _, location = url.partition("://")
    bucket, _, prefix = location.partition("/")
    prefix = prefix.strip("/") and prefix.strip("/") + "/"
    if scheme == "s3" and bucket:
        from runtelemetry.stores.s3 import S3Store

        return S3Store(bucket, prefix, endpoint, staging, addressing=addressing, encryption=encryption)
    if scheme == "gs" and bucket:
        from runtelemetry.stores.gcs import GcsStore

        return GcsStore(bucket, prefix, endpoint, staging)
    if scheme == "file" and location.startswith("/"):
        from runtelemetry.stores.folder import FolderStore

        return FolderStore(Path(location), staging)
    raise ServiceError(
        f"{url!r} is not a store: use s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or file:///FOLDER"
    )
