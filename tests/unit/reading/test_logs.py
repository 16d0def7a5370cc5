from datetime import UTC, datetime
from random import Random

import pytest

from runtelemetry.api.status import Attempt, Failure
from runtelemetry.cli.logs import log
from runtelemetry.contract.reasons import Reason
from runtelemetry.contract.record import Omission, SinkRecord, TrainerExit
from runtelemetry.errors import ServiceError
from runtelemetry.reading import console
from runtelemetry.reading.console import Archive
from runtelemetry.relay.notices import notice
from runtelemetry.stores.folder import FolderStore
from testkit.run_folders import put_pod, summary


def ends(*offsets):
    return tuple(TrainerExit(1, 5.0, console_end=offset) for offset in offsets)


@pytest.fixture
def logs(store, cli, found):
    found.append(summary(store))
    return lambda *flags, code=0: cli("logs", "llama", *flags, code=code)


@pytest.fixture
def retried(store):
    """The first pod's trainer is restarted in place, and then another pod takes over."""
    consoles = {"proxy": [b"up\n"], "train": [b"a1\na", b"2\nb1\n"]}
    put_pod(
        store, "rank-0", "z", 1, consoles=consoles, container="train", earlier_exits=ends(6), earlier_lives=1
    )
    put_pod(store, "rank-0", "a", 2, consoles={"train": [b"c1\nc2"]}, container="train")
    put_pod(store, "rank-1", "b", 1, rank=1, consoles={"train": [b"other\n"]})


def test_attempts_count_over_pods_and_restarts(logs, retried):
    result = logs()
    assert result.stdout == "a1\na2\nb1\nc1\nc2\n"
    assert result.stderr.splitlines()[1:] == [
        "==> rank 0, attempt 1, pod z <==",
        "==> rank 0, attempt 2, pod a <==",
    ]
    assert [logs("--attempt", n).stdout for n in range(3)] == ["a1\na2\n", "b1\n", "c1\nc2\n"]
    assert [logs("--tail", n).stdout for n in (0, 1, 4)] == ["", "c2\n", "a2\nb1\nc1\nc2\n"]
    assert logs("--attempt", 0, "--tail", 1).stdout == "a2\n"
    assert logs("-c", "proxy", "--attempt", 1).stdout == "up\n"


def test_the_rank_that_failed_is_the_default(logs, retried, store, found):
    found[0] = summary(store, failure=Failure(rank="1", pod="b", at=datetime.now(UTC)))
    assert (logs().stdout, logs("--rank", 0, "--tail", 1).stdout) == ("other\n", "c2\n")


def test_an_attempt_brings_the_rank_that_failed_in_it(logs, retried, store, found):
    failure = Failure(rank="1", pod="b", at=datetime.now(UTC))
    found[0] = summary(
        store, history=[Attempt(number=0, state="Failed", started_at=failure.at, failure=failure)]
    )
    assert (logs("--attempt", 0).stdout, logs("--attempt", 1).stdout) == ("other\n", "b1\n")


def test_pods_that_have_no_rank_count_as_their_job_does(logs, store):
    for attempt, pod in enumerate("ba"):
        put_pod(store, f"rank-{pod}", pod, rank=pod, attempt=attempt, consoles={"t": [pod.encode()]})
    assert [logs("--attempt", n).stdout for n in range(2)] == ["b\n", "a\n"]


def test_mistakes_get_the_choices(logs, retried, store, found):
    assert "--rank one of 0, 1" in logs("--rank", 7, code=1).stderr
    assert "attempts 0 to 2" in logs("--attempt", 3, code=1).stderr
    assert "--container one of proxy, train" in logs("-c", "x", code=1).stderr
    found.append(summary(store, "other"))
    assert "choose one of llama, other" in logs(code=1).stderr


def test_a_run_without_an_archive_says_what_that_takes(logs):
    assert "console settings" in logs(code=1).stderr


def test_lives_whose_ends_are_forgotten_come_together(logs, store):
    put_pod(store, "", "a", consoles={"t": [b"0\n1\n2\n3\n4\n"]}, earlier_exits=ends(6, 8), earlier_lives=4)
    result = logs("--attempt", 1)
    assert (result.stdout, "attempts 0 to 2 together" in result.stderr) == ("0\n1\n2\n", True)
    assert [logs("--attempt", n).stdout for n in (3, 4)] == ["3\n", "4\n"]


@pytest.mark.parametrize("block_bytes", [7, 2**20])
def test_a_gap_in_the_archive_does_not_move_the_borders(logs, store, monkeypatch, block_bytes):
    monkeypatch.setattr(console, "BLOCK_BYTES", block_bytes)
    gap = b"\n" + notice("5000 bytes of the console are missing here")
    sinks = {"console": SinkRecord(dropped=(Omission(Reason.SPOOL_FULL, 1, 5000),))}
    archive = {"t": [b"a\nb" + gap + b"c\nd\n"]}
    put_pod(store, "", "a", consoles=archive, sinks=sinks, earlier_exits=ends(2, 900, 5005), earlier_lives=3)
    assert [logs("--attempt", n).stdout.encode() for n in range(4)] == [b"a\n", b"b" + gap, b"c\n", b"d\n"]


def test_nothing_can_drive_a_terminal(logs, store):
    printed = "\x1b[31m 1%\r 99%\r\n\x1b]0;title\x07\x9b2J\tend\x08\n".encode() + b"\xff\n"
    put_pod(store, "", "a", consoles={"t": [printed]})
    assert logs().stdout == " 99%\n]0;title2J\tend\n\ufffd\n"


def test_the_tail_reads_only_the_end(logs, store, fetched):
    put_pod(store, "", "a", consoles={"t": [b"old\n" * 100_000, b"line\n" * 100_000 + b"last\n"]})
    assert logs("--tail", 2).stdout == "line\nlast\n"
    assert sum(size for _, size in fetched) < 10_000


@pytest.mark.parametrize("seed", range(15))
def test_any_pieces_give_the_same_lines(store, monkeypatch, seed):
    random = Random(seed)
    monkeypatch.setattr(console, "BLOCK_BYTES", random.randrange(20, 500))
    monkeypatch.setattr(console, "_FIRST_TAIL_BYTES", random.randrange(1, 50))
    lines = ["é" * random.randrange(30) for _ in range(40)]
    data = "".join(f"{line}\n" for line in lines).encode()
    cuts = sorted(random.choices(range(len(data)), k=random.randrange(40)))
    for number, span in enumerate(zip([0, *cuts], [*cuts, None], strict=True)):
        store.put(f"t/{number:010d}.log", data[slice(*span)])
    archive, count = Archive(store, list(store.list())), random.randrange(1, 50)
    assert [line for some in archive.lines(0, archive.size) for line in some] == lines
    assert archive.tail(0, archive.size, count) == lines[-count:]
    end = len("\n".join(lines[:30]).encode()) + 1
    assert archive.tail(0, end, 5) == lines[25:30]


def test_following_outlasts_an_outage_and_a_retry_and_ends_with_the_run(logs, store, found, monkeypatch):
    def outage(*_):
        raise ServiceError("down")

    def end():
        put_pod(store, "rank-0", "b", 2, consoles={"t": [b"3\n"]})
        found[0] = summary(store, state="Succeeded", delivery="Complete")

    listing = FolderStore.list
    story = [
        lambda: put_pod(store, "rank-0", "a", consoles={"t": [b"1\n"]}),
        lambda: monkeypatch.setattr(FolderStore, "list", outage),
        lambda: put_pod(store, "rank-0", "a", consoles={"t": [b"1\n2\n"]}),
        lambda: monkeypatch.setattr(FolderStore, "list", listing),
        end,
    ]
    monkeypatch.setattr(log.time, "sleep", lambda _: story.pop(0)())
    result = logs("--follow")
    assert (result.stdout, result.stderr.count("warning: down")) == ("1\n2\n3\n", 1)
    assert logs("--follow", "--tail", 1).stdout == "3\n"
