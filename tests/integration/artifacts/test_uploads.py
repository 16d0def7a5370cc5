import random
import shutil
import threading
import time

import pytest
from msgspec.structs import replace

from runtelemetry.agent.discovery.files import kind_of
from runtelemetry.agent.process.agent import Agent
from runtelemetry.agent.sinks.artifacts import sink
from runtelemetry.errors import ServiceError, UnsupportedError

MIB = 2**20


def noise(size):
    return random.Random(size).randbytes(size)


def test_each_small_file_takes_one_request_and_a_restart_one_listing(new_pod, store):
    pod = new_pod()
    files = {f"deep/{number}.bin": noise(number) for number in range(30)}
    for name, data in files.items():
        pod.write(name, data)
    record = pod.settle()

    assert store.objects() == {f"r1/rank-0/{name}": data for name, data in files.items()}
    assert (record.state, record.sent_items, record.sent_bytes, record.whole) == ("ok", 30, 435, True)
    assert [call[0] for call in store.calls] == ["upload"] * 30
    pod.restart()
    pod.write("new.bin", b"new")
    assert pod.finish().whole
    assert [call[0] for call in store.calls[30:]] == ["list", "upload", "head"]


def test_a_file_of_several_parts_is_sent_once_even_if_the_ledger_is_lost(new_pod, store):
    pod = new_pod()
    pod.write("trace.bin", noise(MIB) * 33)
    pod.settle()
    shutil.rmtree(pod.settings.state_dir)
    pod.restart()

    assert pod.settle().whole
    assert store.objects() == {"r1/rank-0/trace.bin": noise(MIB) * 33}
    assert [call[0] for call in store.calls].count("upload") == 1


def test_a_file_waits_until_it_has_stopped_changing_or_the_last_flush(new_pod, store):
    pod = new_pod()
    pod.write("trace.json", b'{"traceEvents": [\n')

    assert pod.flush().pending_examples == ("trace.json",)
    assert store.objects() == {}
    pod.write("trace.json", b"]}", "ab")
    assert pod.finish().whole
    assert store.objects() == {"r1/rank-0/trace.json": b'{"traceEvents": [\n]}'}


@pytest.mark.parametrize("size", [10, MIB])
def test_a_file_that_changes_while_it_is_read_is_not_published(new_pod, store, size):
    pod = new_pod()
    pod.write("snapshot.pickle", b"a" * size)

    def rewritten_meanwhile(*arguments, **options):
        pod.write("snapshot.pickle", b"b" * (size // 2), "r+b")
        return store.real.upload(*arguments, **options)

    store.instead["upload"] = rewritten_meanwhile
    record = pod.settle()
    assert (store.objects(), record.pending_items, record.errors) == ({}, 1, 0)
    store.instead.clear()
    pod.write("snapshot.pickle", b"b" * size)
    assert pod.settle().whole
    assert store.objects() == {"r1/rank-0/snapshot.pickle": b"b" * size}


def test_a_lost_reply_makes_no_second_object(new_pod, store):
    def lose_reply(*arguments, **options):
        store.instead.clear()
        store.real.upload(*arguments, **options)
        raise ServiceError("connection reset")

    store.instead["upload"] = lose_reply
    pod = new_pod()
    pod.write("a.bin", b"a")
    assert pod.settle().state == "failing"
    pod.restart()

    assert pod.settle().whole
    assert store.objects() == {"r1/rank-0/a.bin": b"a"}


def test_an_outage_is_not_met_with_a_request_for_every_file(new_pod, store):
    def fail(*_, **__):
        raise ServiceError("503")

    store.instead["upload"] = fail
    pod = new_pod()
    for number in range(200):
        pod.write(f"{number}.bin", b"x")

    assert pod.settle().pending_items == 200
    assert len(store.calls) < 30


def test_one_file_that_the_store_refuses_holds_up_no_other(new_pod, store):
    def refuse_one(key, *arguments, **options):
        if key.endswith("/0.bin"):
            raise ServiceError("refused")
        return store.real.upload(key, *arguments, **options)

    store.instead["upload"] = refuse_one
    pod = new_pod()
    for number in range(20):
        pod.write(f"{number}.bin", b"x")
    record = pod.settle()

    assert len(store.objects()) == 19
    assert record.pending_examples == ("0.bin",) and "refused" in record.last_error


def test_when_time_runs_out_small_files_are_in_and_the_large_one_is_named_and_absent(new_pod, store):
    pod = new_pod()
    pod.write("a-trace.bin", bytes(40 * MIB))
    agent, in_flight, left = (
        Agent(replace(pod.settings, flush_seconds=0.1)),
        threading.Event(),
        threading.Event(),
    )

    def slow_when_large(key, file, size, check, **options):
        def stall():
            in_flight.set()
            while "r1/rank-0/late.bin" not in store.objects():
                time.sleep(0.05)
            agent.give_up()
            check()

        if size < MIB:
            return store.real.upload(key, file, size, check=check, **options)
        try:
            return store.real.upload(key, file, size, check=stall, **options)
        finally:
            left.set()

    store.instead["upload"] = slow_when_large
    agent.start()
    in_flight.wait()
    pod.write("late.bin", b"late")
    record = agent.drain()
    left.wait()

    assert store.objects() == {"r1/rank-0/late.bin": b"late"}
    assert "a-trace.bin" in record.sinks["artifacts"].pending_examples


def grow(pod, name, times):
    whole = b""
    for step in range(times):
        line = b"%d,%s\n" % (step, b"0" * 300)
        whole += line
        pod.write(name, line, "ab")
        pod.flush() if kind_of(name) != "artifact" else pod.settle()
    return whole


@pytest.mark.parametrize("name", ["metrics.csv", "logs/train.jsonl"])
def test_a_growing_file_is_up_to_date_and_each_byte_is_sent_once(new_pod, store, name):
    pod = new_pod()
    whole = grow(pod, name, 20)
    pod.write(name, b"half a li", "ab")
    pod.flush()
    assert store.objects() == {f"r1/rank-0/{name}": whole}

    pod.restart()
    pod.write(name, b"ne", "ab")
    record = pod.finish()
    assert store.objects() == {f"r1/rank-0/{name}": whole + b"half a line"}
    assert record.whole and record.sent_bytes == len(whole + b"half a line")
    assert [call[0] for call in store.calls].count("upload") == 1
    assert not [staged for staged in store.real.list("_runtelemetry/stage/") if staged.size > MIB]


def test_a_growing_file_of_any_kind_is_appended_to(new_pod, store):
    pod = new_pod()
    whole = grow(pod, "samples.dat", 12)

    assert store.objects() == {"r1/rank-0/samples.dat": whole}
    assert pod.settle().sent_bytes < 1.1 * len(whole)


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_a_file_that_has_stopped_growing_leaves_no_staging(new_pod, store):
    pod = new_pod()
    grow(pod, "train.log", 16)
    assert list(store.real.list("_runtelemetry/stage/"))
    pod.flush(600)

    assert not list(store.real.list("_runtelemetry/stage/"))


def test_a_longer_file_with_a_changed_middle_is_not_taken_for_growth(new_pod, store):
    pod = new_pod()
    pod.write("metrics.csv", first := b"a" * 9000 + b"b" + b"a" * 9000 + b"\n")
    pod.settle()
    pod.write("metrics.csv", rewritten := b"a" * 18_001 + b"\nmore\n")
    pod.settle()

    assert list(store.objects().values()) == [rewritten, first]


@pytest.mark.parametrize("place", ["file"], indirect=True)
def test_without_appends_a_growing_file_still_costs_linear_bytes(new_pod, store):
    def unsupported(*_):
        raise UnsupportedError("no part copy")

    store.instead["append"] = unsupported
    pod = new_pod()
    whole = grow(pod, "train.log", 300)
    assert len(store.objects()["r1/rank-0/train.log"]) >= len(whole) / (1 + sink.SHARE_IF_SENT_WHOLE)
    record = pod.finish()

    assert store.objects() == {"r1/rank-0/train.log": whole}
    assert record.sent_bytes <= 4.5 * len(whole)
    assert "does not let us append" in record.notes[0]


@pytest.mark.parametrize("place", ["file"], indirect=True)
def test_where_overwritten_versions_are_kept_a_growing_file_retains_linear_bytes(new_pod, store):
    store.instead["keeps_overwritten"] = lambda: True
    pod = new_pod()
    whole = grow(pod, "train.log", 300)
    pod.finish()

    assert store.objects() == {"r1/rank-0/train.log": whole}
    assert sum(call[1].size for call in store.calls if call[0] == "append") <= 32 * len(whole)
