"""Which namespaces hold any object of a kind, so that the others need not be asked for each pod."""

import asyncio
import logging

from runtelemetry import kube

log = logging.getLogger(__name__)

_WATCH_SECONDS = 60  # A connection that has died unnoticed misleads us for no longer than this.
_RETRY_SECONDS = 5


class Presence:
    """It lags by a moment, as the API server's own admission does, which follows the same kinds this way."""

    def __init__(self, api: kube.Api, plural: str) -> None:
        self._api, self._path = api, f"/api/v1/{plural}"
        self._namespaces: set[str] | None = None  # It is None while no watch is open.

    def may_be_in(self, namespace: str) -> bool:
        return self._namespaces is None or namespace in self._namespaces

    async def follow(self) -> None:
        while True:
            try:
                listing = await self._api.get(f"{self._path}?resourceVersion=0") or {}
                self._namespaces = {each["metadata"]["namespace"] for each in listing["items"]}
                since = listing["metadata"]["resourceVersion"]
                async for body in self._api.changes(self._path, since, _WATCH_SECONDS):
                    self._namespaces.add(body["metadata"]["namespace"])
            except Exception as error:  # Admission goes on whatever happens here.
                self._namespaces = None
                log.warning("cannot watch %s, so it is read for each pod: %r", self._path, error)
                await asyncio.sleep(_RETRY_SECONDS)
            self._namespaces = None
