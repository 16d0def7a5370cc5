"""A quicker way for a burst of small requests, through obstore, at a fraction of boto3's CPU.

It takes megabytes, so it is loaded only once a burst is under way. It decides nothing: the address, the
region and the credentials are those with which boto3 has just succeeded. A method that returns None has not
dealt with the request, which then goes through boto3 for its retries and its errors.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from botocore.credentials import ReadOnlyCredentials

from runtelemetry.stores.base import Metadata, Stored
from runtelemetry.stores.layout import INDEX

if TYPE_CHECKING:
    from obstore.store import S3Store

T = TypeVar("T")

BURST_REQUESTS, BURST_SECONDS = 128, 5
_PAGE = 1000  # S3 lists so many keys at once. A longer listing is left to boto3, which streams it.


class Route(NamedTuple):
    url: str  # A slash and a key follow it.
    region: str


class QuickPath:
    """For one bucket. Keys are whole, and `count` is called for each request."""

    def __init__(self, bucket: str, credentials: Callable[[], ReadOnlyCredentials]) -> None:
        self.route: Route | None = None
        self.tags_are_md5 = (
            False  # A PUT through obstore carries no checksum, so its tag has to vouch for it.
        )
        self._bucket, self._credentials = bucket, credentials
        self._asked_at: deque[float] = deque(maxlen=BURST_REQUESTS)
        self._opened: tuple[ReadOnlyCredentials, S3Store] | None = None
        self._opening = threading.Lock()

    def put(
        self, key: str, data: bytes, metadata: Metadata, create_only: bool, count: Callable[[], None]
    ) -> Stored | None:
        def send(store: "S3Store") -> Stored:
            mode: Any = "create" if create_only else "overwrite"
            reply = store.put(key, data, attributes=dict(metadata), mode=mode, use_multipart=False)
            return Stored(key, len(data), reply["e_tag"] or "", metadata, reply["version"] or "")

        return self._try(send, count) if self.tags_are_md5 and _is_plain(key) else None

    def get(self, key: str, start: int, end: int | None, count: Callable[[], None]) -> bytes | None:
        def send(store: "S3Store") -> bytes:
            wanted: Any = {"range": (start, end) if end else {"offset": start}} if start or end else {}
            return bytes(store.get(key, options=wanted).bytes())

        return self._try(send, count) if _is_plain(key) and (end is None or start < end) else None

    def objects(self, folder: str, count: Callable[[], None]) -> list[Stored] | None:
        def send(store: "S3Store") -> list[Stored] | None:
            page = next(iter(store.list(folder or None, chunk_size=_PAGE)), ())
            found = [Stored(each["path"], each["size"], each["e_tag"] or "") for each in page]
            # Outside our index, an empty object may be a folder's marker, whose slash obstore has removed.
            is_exact = all(each.size or INDEX in each.key for each in found)
            return found if is_exact and len(found) < _PAGE else None

        return self._try(send, count) if _is_folder(folder) else None

    def folders(self, folder: str, count: Callable[[], None]) -> list[str] | None:
        def send(store: "S3Store") -> list[str]:
            return list(store.list_with_delimiter(folder or None)["common_prefixes"])

        return self._try(send, count) if _is_folder(folder) else None

    def _try(self, send: Callable[["S3Store"], T], count: Callable[[], None]) -> T | None:
        if (store := self._store()) is None:
            return None
        from obstore.exceptions import AlreadyExistsError, BaseError

        count()
        try:
            return send(store)
        except (FileNotFoundError, AlreadyExistsError):  # These say nothing against the path itself.
            return None
        except BaseError:
            # A store that it cannot work with then costs one wasted request in each burst.
            self._opened = self.route = None
            self._asked_at.clear()
            return None

    def _store(self) -> "S3Store | None":
        with self._opening:
            if self._opened is None:
                self._asked_at.append(now := time.monotonic())
                if len(self._asked_at) < BURST_REQUESTS or now - self._asked_at[0] > BURST_SECONDS:
                    return None
            if (route := self.route) is None:
                return None
            keys, opened = self._credentials(), self._opened
            if opened is None or opened[0] != keys:
                opened = self._opened = keys, _open(self._bucket, route, keys)
            return opened[1]


def _open(bucket: str, route: Route, keys: ReadOnlyCredentials) -> "S3Store":
    from obstore.store import S3Store

    credential: Any = {
        "access_key_id": keys.access_key,
        "secret_access_key": keys.secret_key,
        "token": keys.token,
        "expires_at": None,
    }
    # obstore reads the AWS variables too, so both of its names for an endpoint are set.
    return S3Store(
        bucket,
        endpoint=route.url,
        aws_endpoint_url_s3=route.url,
        virtual_hosted_style_request=True,  # This only stops it from adding the bucket to the URL.
        region=route.region,
        credential_provider=lambda: credential,
        client_options={
            "allow_http": route.url.startswith("http://"),
            "connect_timeout": timedelta(seconds=3),
            "timeout": timedelta(seconds=20),
            "user_agent": "runtelemetry obstore",
        },
        retry_config={"max_retries": 0},
    )


def _is_plain(key: str) -> bool:
    """Whether obstore leaves a key as it is."""
    return key.isprintable() and {"", ".", ".."}.isdisjoint(key.split("/"))


def _is_folder(prefix: str) -> bool:
    return not prefix or (prefix.endswith("/") and _is_plain(prefix[:-1]))
