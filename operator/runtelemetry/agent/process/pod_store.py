"""The pod's one store, and the count of its requests over all of the agent's restarts."""

import threading

from runtelemetry.agent.pipeline.state import State
from runtelemetry.contract.settings import Settings
from runtelemetry.stores import Store, pod_store

REQUESTS = "requests"


class PodStore:
    """All share it, so that what it finds out about the server is asked only once."""

    def __init__(self, settings: Settings, state: State) -> None:
        self._settings, self._opening = settings, threading.Lock()
        self._opened: Store | None = None
        self._table = state.table(REQUESTS, int)
        self._earlier = self._saved = self._table.get() or 0
        state.before_save.append(self._save)

    def __call__(self) -> Store:
        with self._opening:
            assert self._settings.storage
            self._opened = self._opened or pod_store(self._settings.storage, self._settings.identity)
            return self._opened

    def _save(self) -> None:
        if self._opened and (total := self._earlier + self._opened.requests()) != self._saved:
            self._table.put("", total)
            self._saved = total
