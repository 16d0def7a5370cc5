"""Other S3 stores, imitated by a proxy before real MinIO: each refuses or ignores what its rules say.

A rule takes a `Call` and may change it. It returns a Response to answer in the store's stead, or else None.
"""

import os
import re
import socket
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import cycle
from unittest import mock
from urllib.parse import parse_qsl, unquote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials

from testkit.http import Request
from testkit.proxy import proxying, refusal

MIB = 2**20
DOMAIN = "store.test"
_UNSIGNED = {"client_config": Config(s3={"payload_signing_enabled": False})}


@dataclass
class Call:
    method: str
    target: str
    headers: dict  # with lower-case names
    body: bytes
    afterwards: list = field(default_factory=list)  # functions from the store's Response to another

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def operation(self):
        if "uploadId" in self.query:
            part = "copy" if "x-amz-copy-source" in self.headers else "part"
            return {"PUT": part, "POST": "complete", "DELETE": "abort"}[self.method]
        return "begin" if self.method == "POST" else self.method.lower()


@dataclass(frozen=True)
class Feature:
    """Some headers of some operations."""

    operations: tuple
    headers: tuple
    value: str = ".*"

    def _used_by(self, call):
        found = [name for name in self.headers if name in call.headers]
        found = [name for name in found if re.fullmatch(self.value, call.headers[name])]
        return found if call.operation in self.operations else []

    def refused(self, status, code):
        return lambda call: refusal(status, code) if self._used_by(call) else None

    def ignored(self, call):
        for name in self._used_by(call):
            del call.headers[name]
        if "x-amz-checksum-crc32c" in self.headers and "part" in self.operations:
            call.body = re.sub(rb"<ChecksumCRC32C>[^<]*</ChecksumCRC32C>", b"", call.body)


_CONDITIONS = ("if-match", "if-none-match")
_CRC = ("x-amz-checksum-crc32c", "x-amz-checksum-algorithm")
_COMMITS = ("put", "complete")
FEATURES = {
    "part copy": Feature(("copy",), ("x-amz-copy-source",)),
    "copy range": Feature(("copy",), ("x-amz-copy-source-range",)),
    "copy condition": Feature(("copy",), ("x-amz-copy-source-if-match",)),
    "If-Match on PUT": Feature(("put",), ("if-match",)),
    "If-None-Match on PUT": Feature(("put",), ("if-none-match",)),
    "If-Match on completion": Feature(("complete",), ("if-match",)),
    "If-None-Match on completion": Feature(("complete",), ("if-none-match",)),
    "any condition": Feature((*_COMMITS, "get", "copy"), (*_CONDITIONS, "x-amz-copy-source-if-match")),
    "quoted tags": Feature(_COMMITS, ("if-match",), '".*"'),
    "bare tags": Feature(_COMMITS, ("if-match",), '[^"]*'),
    "CRC32C": Feature(("put", "begin", "part"), _CRC),
    "CRC32C of parts": Feature(("begin", "part"), _CRC),
    "MD5": Feature(("put", "part"), ("content-md5",)),
}


def no_uploads_in_parts(call):
    return refusal(501, "NotImplemented") if "uploads" in call.query else None


_CODES = cycle([(400, "InvalidArgument"), (403, "AccessDenied"), (412, "PreconditionFailed"), (501, "Odd")])
QUIRKS = {
    **{f"refuses {name}": feature.refused(*next(_CODES)) for name, feature in FEATURES.items()},
    **{f"ignores {name}": feature.ignored for name, feature in FEATURES.items()},
    "refuses any condition with 412": FEATURES["any condition"].refused(412, "PreconditionFailed"),
    "refuses uploads in parts": no_uploads_in_parts,
}


class _Parts:
    """A rule on the sizes of an upload's parts, which is applied when it is completed."""

    def __init__(self, minio, allowed, code):
        self._minio, self._allowed, self._code = minio, allowed, code
        self._sizes = defaultdict(dict)

    def __call__(self, call):
        sizes = self._sizes[call.query.get("uploadId")]
        if call.operation in ("part", "copy"):
            size = _copied_bytes(self._minio, call) if call.operation == "copy" else len(call.body)
            sizes[int(call.query["partNumber"])] = size
        if call.operation == "complete" and not self._allowed([sizes[number] for number in sorted(sizes)]):
            return refusal(400, self._code)
        return None


def _source_bytes(minio, call):
    bucket, _, key = unquote(call.headers["x-amz-copy-source"]).lstrip("/").partition("/")
    return minio.sizes(bucket, key).get(key, 0)


def _copied_bytes(minio, call):
    if wanted := call.headers.get("x-amz-copy-source-range"):
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        return last - first + 1
    return _source_bytes(minio, call)


def aws(minio, largest_part=5 * 2**30):
    """A part is at most 5 GiB (docs.aws.amazon.com/AmazonS3/latest/userguide/qfacts.html), and a range can be
    copied only from an object of more than 5 MB (UploadPartCopy in botocore's model of S3)."""

    def range_of_small_object(call):
        if "x-amz-copy-source-range" in call.headers and _source_bytes(minio, call) <= 5 * MIB:
            return refusal(400, "InvalidRequest")
        return None

    return [range_of_small_object, _Parts(minio, lambda sizes: max(sizes) <= largest_part, "EntityTooLarge")]


def r2(minio):
    """All parts have one size, and the last may be smaller (developers.cloudflare.com/r2/objects/
    multipart-objects). Conditions on a part copy are not implemented, and none is listed for completion
    (developers.cloudflare.com/r2/api/s3/api). What R2 answers to those is a guess."""

    def equal(sizes):
        return len(set(sizes[:-1])) <= 1 and sizes[-1] <= sizes[0]

    return [
        FEATURES["copy condition"].refused(501, "NotImplemented"),
        Feature(("complete",), _CONDITIONS).ignored,
        _Parts(minio, equal, "InvalidPart"),
    ]


def coreweave(call):
    """No path-style addressing (docs.coreweave.com/products/storage/object-storage/using-object-storage/
    configure-endpoints)."""
    bucket = call.headers["host"].partition(DOMAIN)[0].rstrip(".")
    if not bucket:
        return refusal(400, "PathStyleRequestNotAllowed")
    call.target = f"/{bucket}{call.target}"
    return None


class Archive:
    """AWS, after a lifecycle rule has moved `keys` to Glacier. Until one is written again, it cannot be read
    or copied (InvalidObjectState in botocore's model of S3)."""

    def __init__(self):
        self.keys = set()  # as BUCKET/KEY

    def __call__(self, call):
        if call.operation == "put":
            self.keys.discard(call.path[1:])
        source = call.path if call.operation == "get" else unquote(call.headers.get("x-amz-copy-source", ""))
        return refusal(403, "InvalidObjectState") if source.lstrip("/") in self.keys else None


def demands_encryption(key_id):
    """A bucket policy that denies a write without these headers (docs.aws.amazon.com/AmazonS3/latest/
    userguide/UsingKMSEncryption.html). The tag of an encrypted part is not its MD5."""
    names = ("x-amz-server-side-encryption", "x-amz-server-side-encryption-aws-kms-key-id")

    def other_tag(response):
        tag = response.headers.get("ETag", "")
        return replace(response, headers=response.headers | {"ETag": tag.replace('"', '"kms-', 1)})

    def rule(call):
        stated = [call.headers.pop(name, None) for name in names]
        if call.operation in ("put", "begin"):
            return None if stated == ["aws:kms", key_id] else refusal(403, "AccessDenied")
        if call.operation == "part":
            call.afterwards.append(other_tag)
        if call.operation == "complete":
            call.body = call.body.replace(b"kms-", b"")
        return refusal(400, "InvalidArgument") if any(stated) else None

    return rule


@contextmanager
def imitating(server, *rules):
    """Yields a proxy whose `rules` can be changed. It signs each request anew, as the server's owner."""
    signer = S3SigV4Auth(Credentials(server.access_key, server.secret_key), "s3", "us-east-1")

    def handle(request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        call = Call(request.method, request.target, headers, request.body)
        for rule in list(proxy.rules):
            if response := rule(call):
                return response
        own = ("authorization", "x-amz-date", "x-amz-content-sha256", "host", "content-length", "expect")
        kept = {name: value for name, value in call.headers.items() if name not in own}
        signed = AWSRequest(call.method, server.endpoint + call.target, kept)
        signed.context.update(_UNSIGNED)
        signer.add_auth(signed)
        response = proxy.forward(Request(call.method, call.target, dict(signed.headers), call.body))
        for change in call.afterwards:
            response = change(response)
        return response

    with proxying(server.endpoint) as proxy:
        proxy.rules, proxy.handle = list(rules), handle
        yield proxy


@contextmanager
def by_name(endpoint):
    """A loopback endpoint under DOMAIN, which this process resolves itself, with all the names below it."""
    resolve = socket.getaddrinfo

    def to_loopback(host, *others, **options):
        return resolve("127.0.0.1" if host.endswith(DOMAIN) else host, *others, **options)

    with mock.patch("socket.getaddrinfo", to_loopback), mock.patch.dict(os.environ, no_proxy="*"):
        yield endpoint.replace("127.0.0.1", DOMAIN)
