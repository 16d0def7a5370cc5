"""Faults of release 0.1.0, as patches that put them back. They show that the campaign can fail."""

from unittest import mock

from runtelemetry.agent.pipeline import follower, position
from runtelemetry.agent.pipeline.queue import FileQueue
from runtelemetry.agent.processors import summaries
from runtelemetry.agent.sinks.artifacts.uploader import Uploader


def sibling_taken_for_a_copy():
    """Two files count as the same if they begin alike and have one record in common."""
    return mock.patch.object(follower, "continues", lambda file, at, thorough=0: position.continues(file, at))


def losses_forgotten_at_a_restart():
    start = FileQueue.__init__

    def start_afresh(queue, *arguments):
        start(queue, *arguments)
        for entry in [each for each in queue.entries() if each.gone_at]:
            queue.drop(entry)

    return mock.patch.object(FileQueue, "__init__", start_afresh)


def delivered_lines_overwritten():
    """A log that is rotated or reopened replaces its object."""
    replace = Uploader._replace
    return mock.patch.object(Uploader, "_replace", lambda *arguments: replace(*arguments[:-1], False))


def purged_point_brought_back():
    """A point that `logInterval` held back is sent after the marker that drops it."""
    return mock.patch.object(summaries, "RESTART", None)
