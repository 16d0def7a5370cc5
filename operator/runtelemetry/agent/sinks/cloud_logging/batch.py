"""Turns lines into entries, which its export hands to the backlog."""

import hashlib
import posixpath
import zlib

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.agent.pipeline.context import Context
from runtelemetry.agent.pipeline.ledger import omission
from runtelemetry.agent.pipeline.redaction import printable
from runtelemetry.agent.pipeline.stages import Batch, Chunk, Positions, Receipt
from runtelemetry.agent.processors import log_lines
from runtelemetry.agent.sinks.cloud_logging import entries
from runtelemetry.agent.sinks.cloud_logging.backlog import Backlog
from runtelemetry.contract.reasons import Reason
from runtelemetry.templates import identity_fields, render

CHECKPOINT_LOG = "goodput_{run_name}"  # This is where MaxText has the goodput library look.
BATCH_ENTRIES = 1000
BATCH_BYTES = 2**20

_SENT_AS_TEXT = "Some lines are not JSON objects that Cloud Logging can hold, so they are sent as text."
_TOO_OLD = "Cloud Logging does not store entries older than 30 days, so older lines get the present time."


class EntryBatch(Batch):
    def __init__(self, context: Context, backlog: Backlog) -> None:
        self._context, self._backlog = context, backlog
        self._entries: list[entries.Entry] = []
        self._receipt = Receipt()

    def room(self) -> int:
        return BATCH_ENTRIES - len(self._entries) if self._receipt.queued_bytes < BATCH_BYTES else 0

    def add(self, chunk: Chunk) -> None:
        file, settings, now = chunk.file, self._context.settings, self._context.clock.wall()
        origin, source = self._origin(file), self._source_id(file)
        written_at = min(file.modified_ns / 1e9, now)
        if not log_lines.is_storable(written_at, now):
            self._context.ledger.note(_TOO_OLD)
            written_at = now
        for offset, line in chunk.located():
            if not (text := log_lines.text_of(line)):
                continue
            fields = log_lines.fields_of(text)
            if fields and log_lines.is_checkpoint(fields):
                fields.setdefault("job_name", settings.identity.run_name)
            moment = (fields and log_lines.time_of(fields, now)) or written_at
            # The offset also puts entries with one timestamp in the order of the file.
            insert_id = f"{source}{offset:012x}{zlib.crc32(line):08x}"
            entry, form = entries.make_entry(origin, insert_id, moment, text, fields, len(line))
            if form != "json":
                entry = self._accounted(entry, form, f"{printable(file.name)} at byte {offset}")
            self._entries.append(entry)
            self._receipt.queued_bytes += entry.size

    def export(self, positions: Positions) -> Receipt:
        if self._entries:
            self._receipt.enqueue = self._backlog.add(self._entries)
        return self._receipt

    def _accounted(self, entry: entries.Entry, form: entries.Form, where: str) -> entries.Entry:
        ledger = self._context.ledger
        if form == "cut":
            kept = min(entry.size, entries.MAX_TEXT_BYTES)
            self._receipt.lost.append(omission(Reason.TOO_LARGE, where, entry.size - kept))
            return entry._replace(size=kept)
        if not any(note.startswith(_SENT_AS_TEXT) for note in ledger.totals.notes):
            ledger.note(f"{_SENT_AS_TEXT} The first is in {where}.")
        return entry

    def _origin(self, file: WatchedFile) -> bytes:
        settings = self._context.settings
        assert settings.cloud_logging
        fields, from_console = identity_fields(settings.identity), file.root.path == settings.console_dir
        default = (
            render(CHECKPOINT_LOG, fields)
            if from_console
            else posixpath.basename(file.family).rpartition(".")[0]
        )
        log = render(settings.cloud_logging.log_name, fields) or default
        return entries.make_origin(settings, log, file.folder if from_console else "")

    def _source_id(self, file: WatchedFile) -> str:
        """The same for a pod's replacement, so that what it reads again is known for a duplicate."""
        identity = self._context.settings.identity
        rank = "" if file.root.path in self._context.settings.shared_paths else identity.rank
        source = ascii([identity.namespace, identity.run_name + identity.run_id, rank, file.family])
        return hashlib.blake2b(source.encode(), digest_size=6).hexdigest()
