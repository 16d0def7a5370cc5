"""The part of GCS's JSON API that the SDK uses for us, with the documented rules that emulators leave out:
generation preconditions, one write a second to a name, the limits on compose, metadata and chunks,
checksums, the permissions of each call, and soft delete. Two rules have their sources beside them.
"""

import base64
import itertools
import json
import re
import threading
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c

from testkit.http import Response, serving

EVERYTHING = frozenset({"buckets.get", "objects.create", "objects.delete", "objects.get", "objects.list"})
WEEK = 7 * 24 * 3600
MAX_SOURCES = 32
MAX_METADATA_BYTES = 8 * 1024
CHUNK_UNIT = 256 * 1024
PAGE_SIZE = 1000
# What a principal:// identity is told by a bucket with fine-grained access, as quoted in the troubleshooting
# guide of GoogleCloudPlatform/gcs-fuse-csi-driver.
UNIFORM_ACCESS = (
    "The type of authentication token used for this request requires that Uniform Bucket Level Access "
    "be enabled."
)

_PATH = re.compile(r"(?:/upload|/download)?/storage/v1/b/([^/]+)(/o)?(?:/([^/]+))?(/compose)?")


class RefusedError(Exception):
    """Its arguments are the status and the message."""


@dataclass(frozen=True)
class Object:
    data: bytes
    generation: int
    metadata: dict
    written_at: float


@dataclass
class Bucket:
    soft_delete_seconds: int = WEEK  # as a new bucket has it
    location_type: str = "region"
    permissions: frozenset = EVERYTHING
    objects: dict = field(default_factory=dict)
    soft_deleted_bytes: int = 0
    throttled: int = 0
    # If set, every request gets a 412 with this message. UNIFORM_ACCESS is one.
    rule_broken: str = ""
    # If set, the permissions are granted on this managed folder. They then cover its objects, and listings
    # below it, but not the bucket (cloud.google.com/storage/docs/managed-folders).
    managed_folder: str = ""

    def require(self, permission):
        if permission not in self.permissions:
            raise RefusedError(403, f"The caller does not have storage.{permission} access.")

    def require_in_folder(self, name):
        if not name.startswith(self.managed_folder):
            raise RefusedError(403, f"The caller has no access to {name or 'the bucket'}.")

    def find(self, name):
        if name not in self.objects:
            raise RefusedError(404, f"No such object: {name}")
        return self.objects[name]

    def retire(self, name):
        self.require("objects.delete")
        size = len(self.find(name).data)
        del self.objects[name]
        self.soft_deleted_bytes += size if self.soft_delete_seconds else 0


class FakeGcs:
    def __init__(self, seconds_between_writes):
        self.endpoint = ""
        self.buckets = {}
        self._seconds_between_writes = seconds_between_writes
        self._sessions = {}
        self._generations = itertools.count(1_700_000_000_000_000)
        self._lock = threading.Lock()

    def new_bucket(self, **settings):
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.buckets[name] = Bucket(**settings)
        return name

    def respond(self, request):
        url = urlsplit(request.target)
        try:
            with self._lock:
                return self._route(request, url.path, dict(parse_qsl(url.query)))
        except RefusedError as error:
            status, message = error.args
            return _json({"error": {"code": status, "message": message}}, status)

    def _route(self, request, path, query):
        match = _PATH.fullmatch(path)
        if not match or match[1] not in self.buckets:
            raise RefusedError(404, "The specified bucket does not exist.")
        bucket, name = self.buckets[match[1]], unquote(match[3] or "")
        if bucket.rule_broken:
            raise RefusedError(412, bucket.rule_broken)
        if not path.startswith("/upload"):
            bucket.require_in_folder(name or query.get("prefix", ""))
        if not match[2]:
            bucket.require("buckets.get")
            policy = {"retentionDurationSeconds": str(bucket.soft_delete_seconds)}
            facts = {"storageClass": "STANDARD", "locationType": bucket.location_type}
            return _json({"name": match[1], "softDeletePolicy": policy} | facts)
        if match[4]:
            return self._compose(bucket, name, json.loads(request.body), query)
        if path.startswith("/upload"):
            return self._upload(bucket, request, query)
        if request.method == "DELETE":
            bucket.retire(name)
            return Response(204)
        if not name:
            return _listing(bucket, query)
        bucket.require("objects.get")
        found = bucket.find(name)
        return _media(found, request) if query.get("alt") == "media" else _json(_resource(name, found))

    def _upload(self, bucket, request, query):
        bucket.require("objects.create")
        if "upload_id" in query:
            return self._chunk(bucket, request, *self._sessions[query["upload_id"]])
        if query["uploadType"] == "resumable":
            session = uuid.uuid4().hex
            self._sessions[session] = (json.loads(request.body), query, bytearray())
            location = f"http://{request.headers['Host']}{request.target}&upload_id={session}"
            return Response(200, headers={"Location": location})
        parts = request.body.split(b"\r\n--" + request.headers.get_boundary().encode())
        resource, data = (part.partition(b"\r\n\r\n")[2] for part in parts[:2])
        return self._write(bucket, json.loads(resource), data, query)

    def _chunk(self, bucket, request, resource, query, received):
        start, total = re.fullmatch(
            r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", request.headers["Content-Range"]
        ).groups()
        if total == "*" and len(request.body) % CHUNK_UNIT:
            raise RefusedError(400, "A chunk that is not the last must be a multiple of 256 KiB.")
        if start:
            received[int(start) :] = request.body
        if total == "*" or int(total) > len(received):
            return Response(308, headers={"Range": f"bytes=0-{len(received) - 1}"})
        return self._write(bucket, resource, bytes(received), query)

    def _compose(self, bucket, name, body, query):
        bucket.require("objects.create")
        bucket.require("objects.get")
        if not 0 < len(body["sourceObjects"]) <= MAX_SOURCES:
            raise RefusedError(400, f"Compose takes 1 to {MAX_SOURCES} sources.")
        data = b"".join(bucket.find(source["name"]).data for source in body["sourceObjects"])
        return self._write(bucket, body["destination"] | {"name": name}, data, query)

    def _write(self, bucket, resource, data, query):
        name, metadata = resource["name"], resource.get("metadata") or {}
        bucket.require_in_folder(name)
        former = bucket.objects.get(name)
        generation = former.generation if former else 0
        if former:  # first, the less helpful of the two orders: the documents do not say which it is
            bucket.require("objects.delete")
        if int(query.get("ifGenerationMatch", generation)) != generation:
            raise RefusedError(412, "At least one of the preconditions did not hold.")
        if resource.get("crc32c", _crc32c(data)) != _crc32c(data):
            raise RefusedError(400, "The CRC32C does not match the data.")
        if sum(len(key) + len(value) for key, value in metadata.items()) > MAX_METADATA_BYTES:
            raise RefusedError(400, "The metadata is too large.")
        if former and time.monotonic() - former.written_at < self._seconds_between_writes:
            bucket.throttled += 1
            raise RefusedError(429, f"{name} exceeded the rate limit for object mutation.")
        if former:
            bucket.retire(name)
        bucket.objects[name] = Object(data, next(self._generations), metadata, time.monotonic())
        return _json(_resource(name, bucket.objects[name]))


def _listing(bucket, query):
    bucket.require("objects.list")
    prefix, after = query.get("prefix", ""), query.get("pageToken", "")
    names = sorted(name for name in bucket.objects if name.startswith(prefix) and name > after)
    page = {"items": [_resource(name, bucket.objects[name]) for name in names[:PAGE_SIZE]]}
    return _json(page | ({"nextPageToken": names[PAGE_SIZE - 1]} if len(names) > PAGE_SIZE else {}))


def _media(found, request):
    if "Range" not in request.headers:
        return Response(200, found.data)
    first, last = request.headers["Range"].removeprefix("bytes=").split("-")
    if int(first) >= len(found.data):
        raise RefusedError(416, "The requested range cannot be satisfied.")
    return Response(206, found.data[int(first) : int(last) + 1 if last else None])


def _resource(name, found):
    sizes = {"size": str(len(found.data)), "generation": str(found.generation)}
    return {"name": name, "crc32c": _crc32c(found.data), "metadata": found.metadata, **sizes}


def _crc32c(data):
    return base64.b64encode(google_crc32c.value(data).to_bytes(4)).decode()


def _json(value, status=200):
    return Response(status, json.dumps(value).encode(), {"Content-Type": "application/json"})


@contextmanager
def running_gcs(seconds_between_writes=1.0):
    """Pass `.endpoint` as the store's endpoint, or as STORAGE_EMULATOR_HOST."""
    fake = FakeGcs(seconds_between_writes)
    with serving(fake.respond) as fake.endpoint:
        yield fake
