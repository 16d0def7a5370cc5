"""Images, graphs and profiles go to the instance's bucket. Only their ids go through the API."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.sinks.vertex.catalog import Catalog
from runtelemetry.agent.sinks.vertex.points import Blob, Series
from runtelemetry.errors import DeniedError, MissingError
from runtelemetry.stores import Store, open_store
from runtelemetry.vertex import ids

UPLOADS_AT_ONCE = 4


class Blobs:
    def __init__(self, catalog: Catalog, context: Context) -> None:
        self._catalog = catalog
        self._context = context
        self._store: Store | None = None

    def upload(self, series: Series) -> Series | None:
        """The series with ids in place of its blobs. None if that is denied: scalars must not wait."""
        prefix = self._catalog.blob_prefix
        if not prefix:
            self._context.ledger.note("This instance has no bucket for blobs. Create a new instance.")
            return None
        store = self._store = self._store or open_store(f"gs://{prefix}")
        *_, instance, _, experiment = self._catalog.experiment.split("/")
        run = ids.last_part(self._catalog.runs[series.run])
        folder = f"tensorboard-{instance}/{experiment}/{run}/{self._catalog.series_id(series)}"

        def store_one(blob: Blob) -> str | None:
            self._context.stop.check()
            stored = blob.store_at(store, f"{folder}/{blob.id}")
            self._context.ledger.progressed()
            return blob.id if stored else None

        distinct = {blob.id: blob for _, blobs in series.points.values() for blob in blobs}
        try:
            with ThreadPoolExecutor(UPLOADS_AT_ONCE) as threads:
                stored = set(threads.map(store_one, distinct.values()))
        except (DeniedError, MissingError):
            self._context.ledger.note(
                f"Images, graphs and profiles need roles/storage.objectUser on gs://{prefix}."
            )
            return None
        points = {
            step: (when, [blob.id for blob in blobs if blob.id in stored])
            for step, (when, blobs) in series.points.items()
        }
        return replace(series, points=points)
