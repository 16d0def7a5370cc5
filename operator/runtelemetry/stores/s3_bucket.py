"""S3's requests, in the terms of the store protocol: keys below a prefix, and our errors."""

import base64
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import urlsplit

from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.parsers import ResponseParserError

from runtelemetry.contract.settings import Encryption
from runtelemetry.errors import DeniedError, MissingError, ServiceError
from runtelemetry.stores import secret
from runtelemetry.stores.base import Metadata, RequestCount, Stored
from runtelemetry.stores.s3_client import Client, Reply, shared_client
from runtelemetry.stores.s3_errors import NOT_S3, credentials_are_stale, is_refusal, status_of, translate
from runtelemetry.stores.s3_quick import QuickPath
from runtelemetry.stores.span import Span, crc32c, md5

T = TypeVar("T")
Body = bytes | Span
Arguments = Mapping[str, str]  # of a request, by the SDK's names

CRC32C, MD5 = "ChecksumCRC32C", "ContentMD5"
IF_ABSENT: Arguments = {"IfNoneMatch": "*"}

_WHERE_CREDENTIALS_GO = (
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (for a pod, in the Secret that "
    "storage.credentialsSecret names), or use a workload identity"
)
_DOMAIN_NAME = re.compile(r".+\.[a-z][^.:]*\.?")


def checksums(body: Body, kinds: tuple[str, ...]) -> Arguments:
    return {kind: crc32c(body) if kind == CRC32C else md5(body) for kind in kinds}


def is_md5(tag: str, checksum: str) -> bool:
    """Unless it is encrypted, what came in one request has the MD5 of what arrived as its tag."""
    return tag.strip('"') == base64.b64decode(checksum).hex()


def version_of(reply: Reply) -> str:
    """A bucket whose versioning is suspended says "null", and keeps nothing."""
    version: str = reply.get("VersionId", "null")
    return "" if version == "null" else version


class Bucket:
    def __init__(
        self, name: str, prefix: str, endpoint: str, addressing: str, encryption: Encryption | None
    ) -> None:
        self.name, self.prefix = name, prefix
        self.encryption: dict[str, str] = {}  # the arguments of each request that begins an object
        if encryption:
            self.encryption = {"ServerSideEncryption": encryption.type}
            self.encryption |= {"SSEKMSKeyId": encryption.key_id} if encryption.key_id else {}
        self.requests = RequestCount()
        self._endpoint = endpoint
        self._client = self._usual_client = _connect(endpoint, addressing.lower())
        # Only a domain name has room for a bucket's name in front of it.
        host = urlsplit(self._client.sdk.meta.endpoint_url).hostname or ""
        self._addressing_is_settled = bool(addressing) or not _DOMAIN_NAME.fullmatch(host)

    def url(self, key: str) -> str:
        return f"s3://{self.name}/{self.prefix}{key}".rstrip("/")

    def call(self, operation: str, key: str, **arguments: Any) -> Reply:
        def send(client: Client) -> Reply:
            if isinstance(body := arguments.get("Body"), Span):
                body.seek(0)
            reply: Reply = getattr(client.sdk, operation)(
                Bucket=self.name, Key=self.prefix + key, **arguments
            )
            if operation in ("put_object", "head_object") and "ETag" not in reply:
                raise ServiceError(f"{self.url(key)}: {NOT_S3}")
            client.succeeded(self.name, self.prefix + key)
            if "Body" in reply:
                reply["Body"] = reply["Body"].read()
            return reply

        return self._request(key, send)

    def listing(
        self, operation: str, field: str, prefix: str, **options: object
    ) -> Iterator[tuple[str, Reply]]:
        """Each entry of a paged listing, with its key."""

        def begin(client: Client) -> tuple[Reply | None, Iterator[Reply]]:
            paginator = client.sdk.get_paginator(operation)
            pages = iter(paginator.paginate(Bucket=self.name, Prefix=self.prefix + prefix, **options))
            first = next(pages)
            client.succeeded(self.name)
            return first, pages

        page, later_pages = self._request(prefix, begin)
        while page is not None:
            for entry in page.get(field, ()):
                yield (entry.get("Key") or entry["Prefix"]).removeprefix(self.prefix), entry
            with self._translated(prefix):
                if page := next(later_pages, None):
                    self.requests.add()

    def objects(self, prefix: str) -> Iterator[Stored]:
        found = self._quickly(prefix, lambda quick: quick.objects(self.prefix + prefix, self.requests.add))
        if found is not None:
            yield from (Stored(each.key.removeprefix(self.prefix), each.size, each.tag) for each in found)
            return
        for key, entry in self.listing("list_objects_v2", "Contents", prefix):
            yield Stored(key, entry["Size"], entry["ETag"])

    def folders(self, folder: str) -> Iterator[str]:
        found = self._quickly(folder, lambda quick: quick.folders(self.prefix + folder, self.requests.add))
        if found is None:
            listing = self.listing("list_objects_v2", "CommonPrefixes", folder, Delimiter="/")
            found = [entry["Prefix"] for _, entry in listing]
        yield from (each.removeprefix(self.prefix + folder).rstrip("/") for each in found)

    def get(self, key: str, start: int, end: int | None) -> bytes:
        data = self._quickly(key, lambda quick: quick.get(self.prefix + key, start, end, self.requests.add))
        if data is None:
            wanted = {"Range": f"bytes={start}-{'' if end is None else end - 1}"} if start or end else {}
            data = bytes(self.call("get_object", key, **wanted)["Body"])
        return data

    def put(self, key: str, body: Body, metadata: Metadata, arguments: Arguments) -> Stored:
        reply = self.call(
            "put_object", key, Body=body, Metadata=dict(metadata), **self.encryption, **arguments
        )
        if MD5 in arguments:
            self._client.quick_path(self.name).tags_are_md5 = is_md5(reply["ETag"], arguments[MD5])
        return Stored(key, len(body), reply["ETag"], metadata, version_of(reply))

    def put_quickly(self, key: str, data: bytes, metadata: Metadata, create_only: bool) -> Stored | None:
        """None unless a burst is under way. The caller must check that the tag is the MD5 of the data."""

        def send(quick: QuickPath) -> Stored | None:
            return quick.put(self.prefix + key, data, metadata, create_only, self.requests.add)

        if self.encryption or (put := self._quickly(key, send)) is None:
            return None
        return Stored(key, put.size, put.tag, metadata, "" if put.version == "null" else put.version)

    def head(self, key: str) -> Stored | None:
        try:
            reply = self.call("head_object", key)
        except MissingError:
            return None
        metadata = {name.lower(): value for name, value in reply["Metadata"].items()}
        return Stored(key, reply["ContentLength"], reply["ETag"], metadata, version_of(reply))

    def _quickly(self, key: str, send: Callable[[QuickPath], T | None]) -> T | None:
        with self._translated(key):
            self._client.follow_secret()
            return send(self._client.quick_path(self.name))

    def _request(self, key: str, send: Callable[[Client], T]) -> T:
        client = self._client
        try:
            with self._translated(key):
                client.follow_secret()
                self.requests.add()
                answer = send(client)
        except ServiceError as error:
            if not self._addressing_is_settled and is_refusal(error):
                self._client = self._client_that_is_understood()
            if self._client is client:
                raise
            with self._translated(key):
                self.requests.add()
                answer = send(self._client)
        self._addressing_is_settled = True
        return answer

    def _client_that_is_understood(self) -> Client:
        """Found by a listing, since a write that a store misreads could land in another bucket."""
        usual = self._refusal_to_list(self._usual_client)
        if usual is None or isinstance(usual, DeniedError) or status_of(usual) == HTTPStatus.NOT_FOUND:
            return self._usual_client
        virtual = _connect(self._endpoint, "virtual")
        refusal = self._refusal_to_list(virtual)
        understood = refusal is None or (is_refusal(usual) and isinstance(refusal, DeniedError))
        return virtual if understood else self._usual_client

    def _refusal_to_list(self, client: Client) -> ServiceError | None:
        try:
            with self._translated(""):
                self.requests.add()
                reply = client.sdk.list_objects_v2(Bucket=self.name, Prefix=self.prefix, MaxKeys=1)
        except ServiceError as error:
            return error
        return None if reply.get("Name") == self.name else ServiceError("that is not the bucket's listing")

    @contextmanager
    def _translated(self, key: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            if credentials_are_stale(error):
                with suppress(BotoCoreError):
                    self._client.connect()
            raise translate(error, self.url(key)) from error
        except BotoCoreError as error:
            raise ServiceError(f"{self.url(key)}: {error}") from error
        except ResponseParserError:  # Its text has the whole reply, which can echo the credentials.
            raise ServiceError(f"{self.url(key)}: {NOT_S3}") from None


def _connect(endpoint: str, addressing: str) -> Client:
    try:
        return shared_client(endpoint, addressing)
    except NoCredentialsError as error:
        raise ServiceError(f"{error} for S3: {secret.absence() or _WHERE_CREDENTIALS_GO}") from error
    except (BotoCoreError, ValueError) as error:
        raise ServiceError(f"cannot set up S3: {error}") from error
