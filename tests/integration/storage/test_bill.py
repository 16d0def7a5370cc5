"""A rank that only prints is cheap, and trouble on any rank leaves at once."""

import threading

import pytest

from runtelemetry.agent.sinks.bucket.sink import SMALL_AT_ONCE
from runtelemetry.cli.explain import requests
from testkit.bill import PODS, Rank, dollars_a_month
from testkit.event_files import NAME, header, point, write
from testkit.pod import all_whole
from testkit.stores import staged


@pytest.fixture(params=["console", "text log"])
def rank(request, tmp_path):
    """A rank in the middle, once its first lines have left."""
    rank = Rank(tmp_path, 7, f"file://{tmp_path}/bucket", to_log=request.param == "text log")
    rank.train(20)
    rank.train(60, at_once=1)
    assert rank.stored() and rank.stored() != rank.printed
    return rank


def test_a_thousand_pods_cost_under_300_dollars_a_month_and_explain_says_no_less(s3, proxy):
    def monthly(rank, seconds):
        rank.train(130)  # The store is probed, and the staging is made.
        before = len(proxy.requests)
        rank.train(seconds)
        return dollars_a_month(len(proxy.requests) - before, seconds)

    first = Rank(s3.folder, 0, s3.url, proxy.endpoint, events=True)
    middle = Rank(s3.folder, 7, s3.url, proxy.endpoint)
    middle.train(1200)
    measured = 2 * monthly(first, 50) + (PODS - 2) * monthly(middle, 3600)
    explained = dollars_a_month(requests.in_a_day(middle.settings).usual, 86_400)
    assert measured <= explained <= 300
    assert all_whole(middle.finish())
    assert middle.stored() == middle.printed


@pytest.mark.parametrize("number", [0, PODS - 1])
@pytest.mark.parametrize("to_log", [False, True])
def test_the_lines_of_the_first_and_last_rank_leave_at_each_flush(tmp_path, number, to_log):
    rank = Rank(tmp_path, number, f"file://{tmp_path}/bucket", to_log=to_log)
    for _ in range(4):
        rank.train(10)
        assert rank.stored() == rank.printed


def test_ordinary_lines_wait_ten_minutes_at_most_and_are_not_late(rank):
    for _ in range(130):
        record = rank.train(10)
        assert rank.printed[len(rank.stored()) :].count(b"\n") <= 600
        assert max(sink.lag_seconds for sink in record.sinks.values()) <= 10


@pytest.mark.parametrize(
    "line", [b"WARNING slow reader\n", b"RuntimeError: CUDA error\n", b"Traceback (most recent call last):\n"]
)
def test_trouble_leaves_within_a_flush(rank, line):
    for _ in range(5):
        rank.print(line)
        rank.train(10, at_once=1)
        assert rank.stored().count(line) == rank.printed.count(line)


def test_a_warning_that_is_written_in_halves_is_seen(rank):
    rank.print(b"WARN")
    rank.flush(1)
    rank.print(b"ING slow reader\n")
    rank.train(10, at_once=1)
    assert b"WARNING slow reader\n" in rank.stored()


def test_the_last_lines_before_a_hang_leave_within_a_flush(rank):
    for _ in range(10):
        rank.flush(1)
    assert rank.stored() == rank.printed


def test_a_slow_printer_is_cheap_too(rank):
    sizes = set()
    for _ in range(120):
        rank.print(b"step\n")
        for _ in range(3):
            rank.flush()
        sizes.add(len(rank.stored()))
    assert len(sizes) <= 3 + 6 + 2  # The allowance for silences, and an hour's pauses and silences.


def test_the_end_of_a_trainer_sends_its_last_lines_whatever_the_allowance(tmp_path):
    rank = Rank(tmp_path, 7, f"file://{tmp_path}/bucket")
    for _ in range(6):
        rank.print(b"step\n")
        rank.flush(), rank.flush()
    assert rank.stored() != rank.printed
    rank.relay.finish(0, 0)
    rank.flush()
    assert rank.stored() == rank.printed


def test_the_record_counts_requests_over_restarts_and_an_idle_agent_makes_none(s3, proxy):
    rank = Rank(s3.folder, 0, s3.url, proxy.endpoint, events=True)
    rank.train(30)
    rank.flush(3600), rank.flush(3600)  # The last write of the record is counted at the next flush.
    rank.restart()
    rank.train(30)
    for _ in range(3):
        rank.flush(3600)
    made = len(proxy.requests)
    assert [rank.flush(3600).requests for _ in range(3)] == [made] * 3
    assert len(proxy.requests) == made


def test_many_run_folders_are_finished_and_tidied_side_by_side(s3, proxy):
    """At 200 ms a request, 100 folders then take four rounds of 1.6 s. `benchmarks.bill` times that."""
    pod, folders = s3.pod(endpoint=proxy.endpoint), range(SMALL_AT_ONCE + 1)
    for step in range(3):
        for number in folders:
            write(s3.volume / str(number) / NAME, header(number) * (step == 0), point(step, bulk=5000))
        if step < 2:
            pod.flush()
    # Each kind of request is held until so many are under way, but for one that may go ahead alone.
    together = {method: threading.Barrier(SMALL_AT_ONCE, timeout=60) for method in ("POST", "DELETE")}
    arrived, lock = {"POST": 1, "DELETE": 0}, threading.Lock()

    def hold(request):
        with lock:
            place = arrived[request.method] = arrived.get(request.method, 0) + 1
        if request.method in together and 1 < place <= SMALL_AT_ONCE + 1:
            together[request.method].wait()
        return proxy.forward(request)

    proxy.requests.clear()
    proxy.handle = hold
    assert pod.finish().whole
    assert not any(barrier.broken for barrier in together.values())
    assert len(proxy.requests) <= 8 * len(folders) + 10
    assert staged(s3.store) == []
