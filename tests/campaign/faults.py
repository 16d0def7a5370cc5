"""What can happen to the agent's requests, and to the agent."""

import inspect
import sys
import threading
from contextlib import contextmanager

from testkit.proxy import refusal

_OUR_CODE = ("runtelemetry/stores/", "runtelemetry/agent/sinks/events/")
_REFUSALS = {
    "throttled": refusal(503, "SlowDown"),
    "expired": refusal(401, "ExpiredToken"),
    "denied": refusal(403, "AccessDenied"),
    "outage": None,
}
NETWORK_FAULTS = (*_REFUSALS, "reply_lost", "reply_lost_then_outage", "reply_lost_then_denied", "late")


class Killed(BaseException):
    """No handler for errors gets to clean up after it."""


@contextmanager
def killed_after(lines):
    """Stop the sink dead, in all of its threads, once it has run this many lines."""

    over = False  # the servers' threads that start meanwhile keep the hook

    def trace(frame, event, argument):
        nonlocal lines
        if over or not any(folder in frame.f_code.co_filename for folder in _OUR_CODE):
            return None
        lines -= 1
        # Only at a call: elsewhere it could leave a lock held that a real kill releases.
        if lines < 0 and event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            raise Killed
        return trace

    former = sys.gettrace()
    threading.settrace(trace)
    sys.settrace(trace)
    try:
        yield
    finally:
        over = True
        sys.settrace(former)
        threading.settrace(former)


class Network:
    """The proxy's handler. One fault at a time is armed, to strike at a chosen request."""

    def __init__(self, forward):
        self.struck = 0
        self._forward = forward
        self._fault, self._countdown, self._race = None, 0, None
        self._delayed = []
        self._lock, self._racing = threading.Lock(), threading.Lock()

    def arm(self, fault, after_requests, race=None):
        self._fault, self._countdown, self._race = fault, after_requests, race

    def heal(self):
        with self._racing:  # an SDK's own thread may have started the race
            self._fault = None

    def deliver_late_requests(self):
        while self._delayed:
            self._forward(self._delayed.pop())

    def __call__(self, request):
        with self._lock:
            self._countdown -= 1
            fault = self._fault if self._countdown < 0 else None
            self.struck += bool(fault) and self._countdown == -1
            if fault and fault not in _REFUSALS:
                self._fault = fault.partition("_then_")[2] or None
        if fault is None:
            return self._forward(request)
        if fault == "race":
            with self._racing:
                self._race()
            return self._forward(request)
        if fault == "late":
            self._delayed.append(request)
        elif fault.startswith("reply_lost"):
            self._forward(request)
        return _REFUSALS.get(fault)
