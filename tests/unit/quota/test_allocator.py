from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtelemetry.contract.checkin import CheckIn, Rates
from runtelemetry.contract.record import DeliveryRecord
from runtelemetry.contract.settings import CloudLogging, Identity, Settings, Vertex
from runtelemetry.quota import pool
from runtelemetry.quota.allocator import LEARNING_SECONDS, Allocator


def quota(vertex=None, logging=None, region="us-central1"):
    return SimpleNamespace(
        project="p", region=region, vertex_requests_per_minute=vertex, logging_bytes_per_minute=logging
    )


def allocator_with(clock, *quotas, learned=True):
    allocator = Allocator(clock)
    allocator.set_quotas(quotas)
    clock.now += LEARNING_SECONDS if learned else 0
    return allocator


def check_in(allocator, pod, demand, held=None, final=False):
    """A pod is "NAMESPACE/NAME"."""
    identity = Identity(pod.partition("/")[0], "run")
    settings = Settings(identity, (), vertex=Vertex("p", "us-central1", "e"), cloud_logging=CloudLogging("p"))
    record = DeliveryRecord(1, identity, 0, 0, {}, final=final)
    return allocator.lease(pod, settings, CheckIn(record, Rates(demand, demand), Rates(held, held)))


def settled(allocator, demands):
    for _ in range(3):
        leases = {pod: check_in(allocator, pod, demand) for pod, demand in demands.items()}
    return {pod: lease.vertex_requests_per_minute for pod, lease in leases.items()}


def test_namespaces_share_evenly_and_what_one_leaves_goes_to_the_others(clock):
    demands = {f"big/{n}": 100 for n in range(10)} | {"small/0": 1000, "modest/0": 40}
    leases = settled(allocator_with(clock, quota(400)), demands)
    assert leases == pytest.approx({f"big/{n}": 18 for n in range(10)} | {"small/0": 180, "modest/0": 40})


def test_idle_ranks_hold_almost_none(clock):
    leases = settled(allocator_with(clock, quota(400)), {f"team/{n}": 0 if n else 1000 for n in range(500)})
    assert leases["team/0"] >= 380


@pytest.mark.parametrize(
    ("quotas", "expected"),
    [
        ((), Rates(480, None)),
        ((quota(100, region="europe-west4"),), Rates(480, None)),
        ((quota(5000, 700),), Rates(5000, 700)),
        ((quota(300, 900), quota(200, 800), quota(250, region=None)), Rates(200, 800)),
        ((quota(300), quota(250, region=None)), Rates(250, None)),
    ],
)
def test_the_budget_is_the_strictest_entry_or_googles_default(clock, quotas, expected):
    assert check_in(allocator_with(clock, *quotas), "team/0", 1e9) == expected


def test_a_restarted_controller_leaves_room_for_leases_that_it_has_not_heard_of(clock):
    allocator = allocator_with(clock, quota(400), learned=False)
    assert check_in(allocator, "new/0", 1000).vertex_requests_per_minute == 40
    assert check_in(allocator, "old/0", 1000, held=150).vertex_requests_per_minute == 150
    clock.now += LEARNING_SECONDS
    assert settled(allocator, {"new/0": 1000, "old/0": 1000}) == {"new/0": 200, "old/0": 200}


@pytest.mark.parametrize("ending", ["final record", "release", "silence"])
def test_a_pod_that_has_ended_gives_its_share_back(clock, ending):
    allocator = allocator_with(clock, quota(400))
    settled(allocator, {"a/0": 1000, "b/0": 1000})
    if ending == "final record":
        check_in(allocator, "a/0", 1000, final=True)
    elif ending == "release":
        allocator.release("a/0")
    else:
        clock.now += pool.SILENT_SECONDS + 1
    assert settled(allocator, {"b/0": 1000}) == {"b/0": 400}


AMOUNTS = st.floats(allow_nan=False, allow_infinity=False) | st.floats(0, 500)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 20), AMOUNTS, AMOUNTS)), st.booleans())
def test_leases_never_exceed_the_budget_whatever_pods_claim(check_ins, learned):
    now = 0
    allocator = Allocator(lambda: now)
    now += learned * LEARNING_SECONDS
    leases = {}
    for namespace, number, demand, held in check_ins:
        pod = f"{namespace}/{number}"
        leases[pod] = check_in(allocator, pod, demand, held).vertex_requests_per_minute
        assert leases[pod] >= 0
        assert sum(leases.values()) <= 480 + 1e-6


def test_the_work_of_a_round_of_check_ins_grows_with_the_pods_and_not_their_square(clock, monkeypatch):
    allocator, demands = allocator_with(clock), {f"team-{n % 50}/{n}": n % 7 for n in range(2000)}
    settled(allocator, demands)
    sorted_items, fair_level = [], pool.fair_level

    def counting(wanted, budget):
        sorted_items.extend(wanted := list(wanted))
        return fair_level(wanted, budget)

    monkeypatch.setattr(pool, "fair_level", counting)
    for pod, demand in demands.items():
        check_in(allocator, pod, demand)
    assert len(sorted_items) < 20 * len(demands)


def test_a_round_of_check_ins_divides_the_quota_only_a_few_times_however_many_namespaces(monkeypatch):
    divided = []
    level = pool.fair_level
    monkeypatch.setattr(pool, "fair_level", lambda *arguments: divided.append(1) or level(*arguments))
    shared, pods = pool.Pool(), 1000
    leases = [
        shared.lease(f"pod-{n}", f"team-{n}", demand=6, held=0, budget=400, now=0, sure=True)
        for n in range(pods)
    ]
    assert len(divided) < 2 * pool.REBALANCES_PER_ROUND * pods
    assert 0 < sum(leases) <= 400.001
