"""The boto3 client that all the sinks share."""

import gzip
import os
import re
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import botocore.session
import msgspec
from botocore.config import Config
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import NoCredentialsError
from botocore.loaders import JSONFileLoader

from runtelemetry.stores import secret
from runtelemetry.stores.s3_quick import QuickPath, Route

Reply = dict[str, Any]

_S3_OPTIONS: Any = {"payload_signing_enabled": False}
_CONFIG = Config(
    # The sinks retry for as long as they may. One more attempt here covers a connection that went stale.
    connect_timeout=3,
    read_timeout=20,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=64,
    parameter_validation=False,
    # Every body carries our own checksum, so the SDK need not hash it twice more.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    s3=_S3_OPTIONS,
    user_agent_extra="runtelemetry",
)
_SIGNED_FOR = re.compile(rb"AWS4-HMAC-SHA256 Credential=\S+/([^/]+)/s3/aws4_request")
_KEY_ID, _KEY, _TOKEN = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
_MAKING_CLIENT = threading.Lock()
_HELP_TEXT = re.compile(rb'"documentation": ?"(?:[^"\\]++|\\.)*+"')
_SERVICES = {"s3", "sts", "portal.sso", "oidc", "signin"}  # S3, and those that hand out credentials.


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


class Client:
    def __init__(self, endpoint: str, addressing: str) -> None:
        self._endpoint = endpoint
        # Unless a style is asked for, the SDK's own config file may name one.
        style = {"addressing_style": addressing} if addressing else {}
        self._config = _CONFIG.merge(Config(s3=_S3_OPTIONS | style))
        self._quick_paths: dict[str, QuickPath] = {}  # by bucket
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
        # boto3's own session would add a transfer manager that we do not use, and two megabytes.
        sdk: Any = session.create_client("s3", endpoint_url=self._endpoint or None, config=self._config)
        sdk.meta.events.register("before-send.s3", self._observe)
        self.sdk, self._credentials = sdk, credentials

    def follow_secret(self) -> None:
        """Take up new keys before the old ones are withdrawn."""
        if secret.version(_KEY_ID) != self._secret_version:
            self.connect()

    def quick_path(self, bucket: str) -> QuickPath:
        if bucket not in self._quick_paths:
            self._quick_paths.setdefault(bucket, QuickPath(bucket, self._current_keys))
        return self._quick_paths[bucket]

    def succeeded(self, bucket: str, key: str = "") -> None:
        """This thread's last request worked, so the quick path may go the same way. A listing has no key."""
        if (quick := self.quick_path(bucket)).route is None:
            url, authorization = self._thread.sent
            url, ending = url.partition("?")[0], quote(key)
            if (signed_for := _SIGNED_FOR.match(authorization)) and url.endswith(ending):
                quick.route = Route(url.removesuffix(ending).rstrip("/"), signed_for[1].decode())

    def _current_keys(self) -> ReadOnlyCredentials:
        return self._credentials.get_frozen_credentials()

    def _observe(self, request: Any, **_: object) -> None:
        self._thread.sent = (request.url, request.headers.get("Authorization", b""))


def shared_client(endpoint: str, addressing: str) -> Client:
    """The same one for as long as its settings hold, since each takes megabytes."""
    variables = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    with _MAKING_CLIENT:
        return _client(endpoint, addressing, variables)


@lru_cache(maxsize=4)
def _client(endpoint: str, addressing: str, variables: frozenset[tuple[str, str]]) -> Client:
    return Client(endpoint, addressing)
