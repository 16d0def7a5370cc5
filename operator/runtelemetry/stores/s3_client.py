"""The boto3 client that all the sinks share, and a shorter way through it for small objects."""

import gzip
import os
import re
import threading
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import boto3
import botocore.session
import msgspec
from botocore.auth import S3SigV4Auth
from botocore.config import Config
from botocore.exceptions import NoCredentialsError
from botocore.loaders import JSONFileLoader

from runtelemetry.stores import secret

Reply = dict[str, Any]

_S3_OPTIONS: Any = {"payload_signing_enabled": False}
_CONFIG = Config(
    # The sinks retry for as long as they may. One more attempt here covers a connection that went stale.
    connect_timeout=3,
    read_timeout=20,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=16,
    parameter_validation=False,
    # Every body carries our own checksum, so the SDK need not hash it twice more.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    s3=_S3_OPTIONS,
    user_agent_extra="runtelemetry",
)
_HEADERS = {
    "ChecksumCRC32C": "x-amz-checksum-crc32c",
    "ContentMD5": "Content-MD5",
    "IfMatch": "If-Match",
    "IfNoneMatch": "If-None-Match",
    "ServerSideEncryption": "x-amz-server-side-encryption",
    "SSEKMSKeyId": "x-amz-server-side-encryption-aws-kms-key-id",
}
_SIGNED_FOR = re.compile(rb"AWS4-HMAC-SHA256 Credential=\S+/([^/]+)/s3/aws4_request")
_KEY_ID, _KEY, _TOKEN = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
_MAKING_CLIENT = threading.Lock()
_HELP_TEXT = re.compile(rb'"documentation": ?"(?:[^"\\]++|\\.)*+"')
_SERVICES = {"s3", "sts", "portal.sso", "oidc", "signin"}  # S3, and those that hand out credentials.


class _Route(NamedTuple):
    url: str  # up to the key
    region: str


class _ModelFiles(JSONFileLoader):
    """The SDK keeps megabytes of JSON in ordered dicts. We keep plain ones, and only what we can need."""

    def load_file(self, file_path: str) -> Any:
        plain, packed = Path(f"{file_path}.json"), Path(f"{file_path}.json.gz")
        if not (plain.is_file() or packed.is_file()):
            return None
        text = plain.read_bytes() if plain.is_file() else gzip.decompress(packed.read_bytes())
        if plain.stem == "endpoints":
            return _our_endpoints(text)
        return msgspec.json.decode(_HELP_TEXT.sub(rb'"documentation":""', text))


def _our_endpoints(text: bytes) -> dict[str, Any]:
    """The endpoints of hundreds of other services are never decoded."""

    def pruned(partition: dict[str, msgspec.Raw]) -> dict[str, Any]:
        services = msgspec.json.decode(partition.pop("services"), type=dict[str, msgspec.Raw])
        ours = {name: msgspec.json.decode(services[name]) for name in _SERVICES & services.keys()}
        return {name: msgspec.json.decode(value) for name, value in partition.items()} | {"services": ours}

    whole: Any = msgspec.json.decode(text, type=dict[str, int | list[dict[str, msgspec.Raw]]])
    return {**whole, "partitions": [pruned(partition) for partition in whole["partitions"]]}


class _PlainRequest:
    """What the SDK's signer and connections read of a PUT. Its own class has slow, e-mail headers."""

    method, params, stream_output = "PUT", None, False

    def __init__(self, url: str, headers: dict[str, str], body: bytes) -> None:
        self.url, self.body = url, body
        self.headers = headers | {"Host": urlsplit(url).netloc}
        self.context = {"client_config": _CONFIG}


class _PlainSigner(S3SigV4Auth):
    def headers_to_sign(self, request: Any) -> Any:
        return {name.lower(): " ".join(value.split()) for name, value in request.headers.items()}

    def canonical_headers(self, headers_to_sign: Any) -> str:
        return "\n".join(f"{name}:{value}" for name, value in sorted(headers_to_sign.items()))


class Client:
    """Half the cost of a small PUT is the SDK finding out, each time, where to send it and how to sign it.

    So once a PUT to a bucket has worked, the next ones go the same way, through the SDK's own credentials,
    signer and connections. Anything but success sends the request the long way, for its retries and errors.
    """

    def __init__(self, endpoint: str, addressing: str) -> None:
        self._endpoint = endpoint
        # Unless a style is asked for, the SDK's own config file may name one.
        style = {"addressing_style": addressing} if addressing else {}
        self._config = _CONFIG.merge(Config(s3=_S3_OPTIONS | style))
        self._routes: dict[str, _Route] = {}  # by bucket
        self._thread = threading.local()
        self._models = botocore.session.get_session().get_component("data_loader")  # read once, and kept
        self._models.file_loader = _ModelFiles()
        self.connect()

    def connect(self) -> None:
        """Look for credentials. The SDK does so only once, though they may come late or be replaced."""
        session = botocore.session.get_session()
        session.register_component("data_loader", self._models)
        self._secret_version = secret.version(_KEY_ID)
        if (key_id := secret.read(_KEY_ID)) and (key := secret.read(_KEY)):
            session.set_credentials(key_id, key, secret.read(_TOKEN))
        # Other SDKs read AWS_REGION, and this one only AWS_DEFAULT_REGION.
        in_secret = secret.read("AWS_REGION") or secret.read("AWS_DEFAULT_REGION")
        if region := in_secret or os.environ.get("AWS_REGION"):
            session.set_config_variable("region", region)
        if (credentials := session.get_credentials()) is None:
            raise NoCredentialsError
        sdk: Any = boto3.Session(botocore_session=session).client(
            "s3", endpoint_url=self._endpoint or None, config=self._config
        )
        sdk.meta.events.register("before-send.s3.PutObject", self._observe)
        self.sdk, self._credentials = sdk, credentials

    def follow_secret(self) -> None:
        """Take up new keys before the old ones are withdrawn."""
        if secret.version(_KEY_ID) != self._secret_version:
            self.connect()

    def call(self, operation: str, bucket: str, key: str, arguments: dict[str, Any]) -> Reply:
        small_put = operation == "put_object" and isinstance(arguments["Body"], bytes)
        if small_put and (route := self._routes.get(bucket)):
            with suppress(Exception):  # also a newer SDK whose insides have moved
                if reply := self._put_directly(route, key, arguments):
                    return reply
            self._routes.pop(bucket, None)
        answer: Reply = getattr(self.sdk, operation)(Bucket=bucket, Key=key, **arguments)
        if small_put:
            self._learn(bucket, key)
        return answer

    def _observe(self, request: Any, **_: object) -> None:
        self._thread.sent = (request.url, request.headers.get("Authorization", b""))

    def _learn(self, bucket: str, key: str) -> None:
        url, authorization = self._thread.sent
        if (signed_for := _SIGNED_FOR.match(authorization)) and url.endswith(quote(key)):
            self._routes[bucket] = _Route(url.removesuffix(quote(key)), signed_for[1].decode())

    def _put_directly(self, route: _Route, key: str, arguments: dict[str, Any]) -> Reply | None:
        headers = {header: arguments[name] for name, header in _HEADERS.items() if name in arguments}
        headers |= {f"x-amz-meta-{name}": value for name, value in arguments["Metadata"].items()}
        request: Any = _PlainRequest(route.url + quote(key), headers, arguments["Body"])
        _PlainSigner(self._credentials.get_frozen_credentials(), "s3", route.region).add_auth(request)
        response = self.sdk._endpoint.http_session.send(request)
        if response.status_code != HTTPStatus.OK:
            return None
        return {
            "ETag": response.headers["ETag"],
            "VersionId": response.headers.get("x-amz-version-id", "null"),
        }


def shared_client(endpoint: str, addressing: str) -> Client:
    """The same one for as long as its settings hold, since each takes megabytes."""
    variables = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    with _MAKING_CLIENT:
        return _client(endpoint, addressing, variables)


@lru_cache(maxsize=4)
def _client(endpoint: str, addressing: str, variables: frozenset[tuple[str, str]]) -> Client:
    return Client(endpoint, addressing)
