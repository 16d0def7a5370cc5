"""All that a sink is given, and all that is asked of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from runtelemetry.agent.sources.feed import Feed
from runtelemetry.agent.state import SavedState
from runtelemetry.agent.stop import Stop
from runtelemetry.agent.tally import Tally
from runtelemetry.contract.checkin import Reply
from runtelemetry.contract.settings import Settings
from runtelemetry.quota.allowance import Allowance


class Sink(Protocol):
    def flush(self) -> float | None:
        """Send what is new. Called from the sink's own thread, after each scan of the watched paths.

        Raise on failure: the error is recorded, and the call is repeated after a pause. Return a number of
        seconds to be called again sooner than the next scan. With nothing new, make no request.

        Once `stop.draining` is set, send what was being held back too. The calls then go on until nothing
        is pending or the time is up; a call still in progress at that point is abandoned.
        """


@dataclass(frozen=True)
class Context:
    """One for each sink."""

    settings: Settings
    feed: Feed  # the watched files that this sink has not finished with
    tally: Tally
    state: SavedState
    stop: Stop
    allowance: Allowance  # the pod's rate limits, for the Google sinks
    reply: Callable[[], Reply] = Reply  # the controller's latest word; the defaults until there is one
    # For bulk senders to call between pieces: it waits, briefly, while event data is on its way.
    give_way: Callable[[], object] = lambda: None
