"""The agent imports `notice` from here. Remove this file once it imports from `notices`."""

from runtelemetry.relay.notices import notice

__all__ = ["notice"]
