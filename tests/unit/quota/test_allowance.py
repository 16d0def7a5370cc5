import math

import pytest

from runtelemetry.contract.checkin import LiveLimits, Rates, Reply
from runtelemetry.contract.settings import CloudLogging, Controller, Identity, Settings, Vertex
from runtelemetry.quota.allowance import Allowance


def allowance_for(clock, own_limit=None, leased=True):
    settings = Settings(
        Identity("team", "run"),
        (),
        vertex=Vertex("p", "us-central1", "e", requests_per_minute=own_limit),
        cloud_logging=CloudLogging("p"),
        controller=Controller("", 0, "", "") if leased else None,
    )
    return Allowance(settings, clock)


def calls_in(seconds, limiter, clock):
    """By a sink that always has more to send."""
    end, calls = clock.now + seconds, 0
    while clock.now + (delay := limiter.delay()) <= end:
        clock.now += delay + 1e-9
        limiter.spend()
        calls += 1
    clock.now = end
    return calls


@pytest.mark.parametrize(
    ("own", "lease", "live", "rate"),
    [(30, 100, 60, 30), (None, 20, 60, 20), (30, 100, 10, 10), (None, 0, None, 0)],
)
def test_the_strictest_of_own_limit_lease_and_live_limit_holds(clock, own, lease, live, rate):
    allowance = allowance_for(clock, own)
    allowance.apply(Reply(Rates(lease), LiveLimits(vertex_requests_per_minute=live)))
    calls_in(60, allowance.vertex_requests, clock)
    assert calls_in(6000, allowance.vertex_requests, clock) == pytest.approx(100 * rate, abs=1)
    assert allowance.held().vertex_requests_per_minute == lease


def test_a_pod_that_has_no_lease_can_set_itself_up_and_then_goes_slowly(clock):
    limiter = allowance_for(clock).vertex_requests
    assert calls_in(1, limiter, clock) >= 5
    assert calls_in(600, limiter, clock) == pytest.approx(20, abs=1)


def test_without_a_controller_only_googles_default_holds(clock):
    allowance = allowance_for(clock, leased=False)
    assert 480 <= calls_in(60, allowance.vertex_requests, clock) <= 601
    allowance.logging_bytes.spend(1e12)
    assert allowance.logging_bytes.delay() == 0


@pytest.mark.parametrize(("own", "least", "most"), [(None, 30, 100), (6, 1, 4)])
def test_the_last_flush_may_exceed_the_lease_but_not_the_pods_own_limit(clock, own, least, most):
    allowance = allowance_for(clock, own)
    allowance.apply(Reply(Rates(0)))
    allowance.vertex_requests.spend()
    assert allowance.vertex_requests.delay() == math.inf
    allowance.close()
    assert least <= calls_in(20, allowance.vertex_requests, clock) <= most


def test_a_refusal_pauses_and_slows_until_calls_succeed_again(clock):
    allowance = allowance_for(clock)
    allowance.apply(Reply(Rates(60)))
    limiter = allowance.vertex_requests
    for _ in range(2):
        limiter.exhausted()
    assert limiter.delay() >= 1
    calls_in(60, limiter, clock)
    assert calls_in(60, limiter, clock) == pytest.approx(15, abs=1)
    for _ in range(4):
        limiter.accepted()
    assert calls_in(60, limiter, clock) == pytest.approx(60, abs=1)


def test_demand_grows_while_held_back_and_fades_when_idle(clock):
    allowance = allowance_for(clock)
    allowance.apply(Reply(Rates(20)))
    assert allowance.demand() == Rates(0, 0)
    calls_in(120, allowance.vertex_requests, clock)
    assert allowance.demand().vertex_requests_per_minute >= 30
    clock.now += 600
    assert allowance.demand().vertex_requests_per_minute < 0.01


def test_the_last_flush_does_not_sit_out_a_long_pause(clock):
    allowance = allowance_for(clock, leased=False)
    limiter = allowance.logging_bytes
    for _ in range(10):
        limiter.exhausted()
    assert limiter.delay() >= 30
    allowance.close()
    assert limiter.delay() <= 2
    limiter.exhausted()
    assert limiter.delay() <= 2
