"""A sink's surroundings without the agent's threads, for tests that call `flush` themselves."""

from pathlib import Path

from runtelemetry.agent.context import Context
from runtelemetry.agent.registry import SINKS
from runtelemetry.agent.sources.feed import Feed
from runtelemetry.agent.sources.scan import Scan
from runtelemetry.agent.state import SavedState
from runtelemetry.agent.stop import Stop
from runtelemetry.agent.tally import Tally
from runtelemetry.contract.checkin import Reply
from runtelemetry.quota.allowance import Allowance


class Surroundings:
    """The real scan, feed and tally. A second one on the same settings is a restarted agent."""

    def __init__(self, settings, sink_name, reply=None):
        self.reply = reply or Reply()
        feed = Feed(SINKS[sink_name].takes)
        state = SavedState(Path(settings.state_dir, sink_name))
        self.context = Context(
            settings, feed, Tally(), state, Stop(), Allowance(settings), lambda: self.reply
        )
        self.scan = Scan(settings, feed)
        self.rescan()

    def rescan(self):
        self.scan.update(everything=True)

    def drain(self):
        """What happens on SIGTERM, before the last calls of `flush`."""
        self.rescan()
        self.context.allowance.close()
        self.context.stop.drain()

    def record(self):
        return self.context.feed.added_to(self.context.tally.record())
