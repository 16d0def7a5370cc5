"""How `run` and `sync` show a delivery record."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.filesize import decimal

from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.record import DeliveryRecord, SinkRecord


def is_whole(record: DeliveryRecord) -> bool:
    return all(sink.whole for sink in record.sinks.values())


def lines(record: DeliveryRecord) -> Iterator[str]:
    outcome = "nothing was left behind" if is_whole(record) else "NOT everything was delivered"
    skipped = (each.reason for sink in record.sinks.values() for each in sink.skipped)
    if is_whole(record) and Reason.LEFT_TO_ANOTHER_POD in skipped:
        outcome = "this rank's files were delivered, and the rest are other ranks' to send"
    yield f"Run {record.identity.run_name}: {outcome}."
    for name, sink in record.sinks.items():
        first, *details = map(_plain, _sink_lines(sink))
        yield f"  {name:<13} {first}"
        yield from (f"  {'':<13} {detail}" for detail in details)
    yield from (f"  {_plain(note)}" for note in record.notes)


@contextmanager
def progress_bar() -> Iterator[Callable[[DeliveryRecord], None]]:
    """A function to call with each new record. It draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

    columns = ("{task.description}", BarColumn(), DownloadColumn(), TransferSpeedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("Sending", total=None)

        def show(record: DeliveryRecord) -> None:
            sent = sum(sink.sent_bytes for sink in record.sinks.values())
            pending = sum(sink.pending_bytes for sink in record.sinks.values())
            progress.update(task, completed=sent, total=sent + pending or None)

        yield show


def _sink_lines(sink: SinkRecord) -> Iterator[str]:
    if sink.sent_items or sink.sent_bytes:
        step = "" if sink.last_step is None else f", up to step {sink.last_step:,}"
        yield f"sent {_amount(sink.sent_items, sink.sent_bytes)}{step}"
    else:
        yield "nothing new" if sink.whole else "sent nothing"
    if sink.location and sink.state == "ok":
        yield f"at {sink.location}"
    if sink.pending_items or sink.pending_bytes:
        yield _with_examples(
            f"NOT SENT: {_amount(sink.pending_items, sink.pending_bytes)}", sink.pending_examples
        )
    for label, omissions in (("LOST", sink.dropped), ("skipped", sink.skipped)):
        for each in omissions:
            yield _with_examples(f"{label}, {each.reason}: {_amount(each.count, each.bytes)}", each.examples)
    if sink.last_error and not sink.whole:
        yield f"error: {sink.last_error}"
    yield from sink.notes


def _amount(items: int, size: int) -> str:
    counted = f"{items:,} item{'s' * (items != 1)}"
    return f"{counted} ({decimal(size)})" if items and size else counted if items else decimal(size)


def _with_examples(text: str, examples: tuple[str, ...]) -> str:
    return f"{text}: {', '.join(examples)}" if examples else text


def _plain(text: str) -> str:
    """A file's name must not be able to steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
