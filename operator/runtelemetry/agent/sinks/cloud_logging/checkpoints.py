"""The checkpoint records that the relays have found in their trainers' console output."""

from pathlib import Path

from runtelemetry.agent.context import Context
from runtelemetry.agent.sources.files import Root, WatchedFile, watched_file
from runtelemetry.relay.files import CHECKPOINTS, read_counts


def files(context: Context) -> list[WatchedFile]:
    """One for each container that has a record; its `folder` is the container's name."""
    root = Root(context.settings.console_dir)
    found = (
        watched_file(root, f"{path.parent.name}/{path.name}", path.lstat())
        for path in Path(root.path).glob(f"*/{CHECKPOINTS}")
    )
    return [file for file in found if file.size]


def count_lost(context: Context) -> None:
    """A relay that finds the disk full can only count what it could not write."""
    lost = sum(read_counts(str(folder))[1] for folder in Path(context.settings.console_dir).glob("*/"))
    if lost and lost > (counted := context.state.load("lost-checkpoints", int) or 0):
        context.tally.dropped("no-room", "checkpoint records", count=lost - counted)
        context.state.save("lost-checkpoints", lost)
