"""What can happen to the agent's requests, and to the agent."""

import inspect
import re
import sys
import threading
from contextlib import contextmanager

from grpc import StatusCode

from testkit.proxy import refusal

_AGENT = re.compile("runtelemetry/(agent|stores)/")  # The fakes run some of the other packages too.
_REFUSALS = {
    "throttled": refusal(503, "SlowDown"),
    "expired": refusal(401, "ExpiredToken"),
    "denied": refusal(403, "AccessDenied"),
    "outage": None,
}
NETWORK_FAULTS = (*_REFUSALS, "reply_lost", "reply_lost_then_outage", "reply_lost_then_denied", "late")
GOOGLE_FAULTS = ("google_outage", "google_throttled", "google_reply_lost")


class Killed(BaseException):
    """No handler for errors gets to clean up after it."""


@contextmanager
def killed_after(calls, within=""):
    """Stop the agent dead, in all its threads, after so many calls in the files whose path has `within`."""

    over = struck = False  # The servers' threads that start meanwhile keep the hook.
    threads = set()

    def trace(frame, event, argument):
        nonlocal calls, struck
        code = frame.f_code
        # Only at a function's start: elsewhere it could leave a lock held that a real kill releases.
        if over or code.co_flags & inspect.CO_GENERATOR or not _AGENT.search(code.co_filename):
            return
        if code.co_name in ("__exit__", "close"):  # The garbage collector may close a file in any thread.
            return
        threads.add(threading.current_thread())
        calls -= within in code.co_filename
        if calls < 0:
            struck = True
            raise Killed

    former, report = sys.gettrace(), threading.excepthook
    threading.excepthook = lambda death: death.exc_type is Killed or report(death)
    threading.settrace(trace)
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(former)
        for thread in threads.copy() - {threading.current_thread()} if struck else ():
            thread.join(timeout=30)  # No upload may outlive its agent.
        over = True
        threading.settrace(former)
        threading.excepthook = report
    if struck:
        raise Killed


class Network:
    """The proxy's handler. One fault at a time is armed, to strike at a chosen request."""

    def __init__(self, forward):
        self._forward = forward
        self._fault, self._countdown, self._race, self._struck = None, 0, None, []
        self._delayed = []
        self._lock, self._racing = threading.Lock(), threading.Lock()

    @contextmanager
    def armed(self, fault, after_requests, race=None):
        """Yields a list that has the fault in it once that has struck."""
        self._fault, self._countdown, self._race, self._struck = fault, after_requests, race, []
        try:
            yield self._struck
        finally:
            with self._racing:  # An SDK's own thread may have started the race.
                self._fault = None

    def deliver_late_requests(self):
        while self._delayed:
            self._forward(self._delayed.pop())

    def __call__(self, request):
        with self._lock:
            self._countdown -= 1
            fault = self._fault if self._countdown < 0 else None
            self._struck += [fault] if fault else []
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


@contextmanager
def google_fault(fault, google):
    vertex, logging = google.vertex, google.logging
    if fault == "google_reply_lost":
        vertex.failing_part, logging.lose_replies = 0.7, 2
    else:
        code = StatusCode.UNAVAILABLE if fault == "google_outage" else StatusCode.RESOURCE_EXHAUSTED
        vertex.refuse["*"] = logging.refuse_with = code
    try:
        yield
    finally:
        vertex.refuse, vertex.failing_part, logging.refuse_with, logging.lose_replies = {}, 0, None, 0
