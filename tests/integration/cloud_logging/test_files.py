import json
import logging.handlers
import os
import shutil
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from google.cloud.logging_v2 import ASCENDING, Resource

from runtelemetry.contract.settings import Interval
from runtelemetry.relay import files as relay_files
from testkit.fakes.cloud_logging import sdk_client

SAVE = {"step": 100, "event_type": "save", "directory": "gs://b/ckpt", "wait_for_prev_start_time": None}


def numbered(numbers):
    return [{"n": number} for number in numbers]


def arrived(fake):
    assert fake.received == len(fake.entries()), "an entry was sent twice"
    return sorted(payload["n"] for payload in fake.payloads())


def test_an_entry_names_its_log_its_container_and_its_run(new_pod, fake):
    pod = new_pod()
    pod.write([{"step": 7, "loss": 0.5, "level": "warn"}], "logs/eval/val set.jsonl")
    record = pod.flush()

    [entry] = fake.entries("severity=WARNING")
    assert entry.log_name == "projects/proj/logs/val_set"
    assert entry.resource.type == "k8s_container"
    assert entry.resource.labels == {
        "project_id": "proj",
        "location": "us-east5",
        "cluster_name": "c1",
        "namespace_name": "research",
        "pod_name": "pod-0",
        "container_name": "trainer",
    }
    assert entry.labels == {"run_name": "llama", "rank": "0", "attempt": "0"}
    assert (record.state, record.sent_items, record.last_step, record.whole) == ("ok", 1, 7, True)
    pod.flush()
    assert fake.writes == 1


def test_outside_a_cluster_the_resource_is_a_task(new_pod, fake):
    pod = new_pod(container="", log_name="runs/{run_name}")
    pod.write(numbered([1]))
    pod.flush()

    [entry] = fake.entries()
    assert (entry.resource.type, entry.resource.labels["job"]) == ("generic_task", "llama")
    assert entry.log_name == "projects/proj/logs/runs%2Fllama"


def test_checkpoint_records_pass_the_goodput_librarys_query_through_googles_client(new_pod, fake):
    pod = new_pod(interval=Interval(steps=1000))
    spool = Path(pod.settings.console_dir, "worker")
    saves = [SAVE | {"step": step} for step in (100, 200, 300)]
    pod.write(saves, spool / relay_files.CHECKPOINTS)
    relay_files.write_counts(str(spool), 0, lost_checkpoints=2)
    pod.flush()

    now = datetime.fromtimestamp(pod.clock.wall(), UTC)
    since = (now - timedelta(minutes=5)).isoformat()
    query = (
        'logName="projects/proj/logs/goodput_llama" AND severity=INFO AND jsonPayload.job_name="llama"'
        f' AND timestamp<="{now.isoformat()}"'
        f' AND (timestamp > "{since}" OR (timestamp = "{since}" AND insertId > "x"))'
        " AND (jsonPayload.event_type=save OR jsonPayload.event_type=restore)"
    )
    logger = sdk_client(fake.endpoint, "proj").logger("goodput_llama", resource=Resource("global", {}))
    found = list(logger.list_entries(filter_=query, order_by=ASCENDING))
    assert [entry.payload for entry in found] == [save | {"job_name": "llama"} for save in saves]
    assert found[0].resource.labels["container_name"] == "worker"
    assert not list(logger.list_entries(filter_=query.replace('"llama"', '"other"')))
    assert [(lost.reason, lost.count) for lost in pod.flush().dropped] == [("no-room", 2)]


@pytest.mark.parametrize(
    "saved",
    [
        b'{"n": 1}\n{"n": 2}\n',
        b'\xef\xbb\xbf{"n": 1}\r\n{"n": 2}\r\n',
        b'\n\n  {"n": 1}  \n \t\r\n{"n": 2}\n\n',
        b'{"n": 1}\n{"n": 2}',
    ],
)
def test_files_as_people_save_them_give_the_same_entries_even_a_byte_at_a_time(new_pod, fake, saved):
    pod = new_pod()
    for position in range(len(saved)):
        pod.write(saved[position : position + 1])
        record = pod.flush()

    assert arrived(fake) == [1, 2]
    assert record.whole and not record.notes


def test_half_a_line_is_pending_until_the_last_flush(new_pod, fake):
    pod = new_pod()
    pod.write(b'{"n": 1}\n{"n": ')

    assert pod.flush().pending_bytes == 6
    assert pod.finish().whole
    assert fake.payloads('textPayload="{\\"n\\":"') == ['{"n":']


def test_no_bad_line_costs_another(new_pod, fake):
    pod = new_pod()
    texts = [b"Traceback:", b"[1, 2]", b'{"a":' * 5000 + b"1" + b"}" * 5000, b'{"\\ud800": 1}', b"\xff\x00"]
    huge = json.dumps({"level": "error", "text": "é" * 100_000 + "x" * 100_000}).encode()
    for number, line in enumerate([*texts, huge, b"x" * 5_000_000]):
        pod.write(line + b'\n{"n": %d}\n' % number)
    record = pod.flush()

    assert [payload["n"] for payload in fake.payloads() if isinstance(payload, dict)] == list(range(7))
    assert (len(fake.entries()), fake.refused_writes) == (14, 0)
    assert fake.payloads("severity=ERROR")[0].startswith('{"level": "error"')
    [lost] = record.dropped
    assert (lost.reason, lost.count) == ("too-large", 2) and lost.bytes > 5_000_000
    assert "logs/train.jsonl at byte 0" in record.notes[0]


def test_a_file_older_than_the_retention_is_still_stored(new_pod, fake):
    pod = new_pod()
    long_ago = time.time() - 90 * 86_400
    os.utime(pod.write([{"n": 1, "time": long_ago}]), (long_ago, long_ago))

    assert "30 days" in pod.flush().notes[0]
    assert arrived(fake) == [1]


@pytest.mark.parametrize("lines_between_flushes", [1, 7, 25])
def test_pythons_rotating_handler_loses_and_repeats_nothing(new_pod, fake, lines_between_flushes):
    pod = new_pod()
    handler = logging.handlers.RotatingFileHandler(
        pod.folder / "logs/train.jsonl", maxBytes=100, backupCount=5
    )
    for number in range(100):
        handler.emit(logging.makeLogRecord({"msg": json.dumps({"n": number})}))
        if number % lines_between_flushes == 0:
            pod.flush()
    handler.close()

    assert pod.finish().whole
    assert arrived(fake) == list(range(100))
    assert {entry.log_name for entry in fake.entries()} == {"projects/proj/logs/train"}


def test_a_log_is_followed_through_a_copy_a_rename_and_a_rewrite(new_pod, fake):
    pod = new_pod()
    live = pod.write(numbered(range(3)))
    pod.flush()
    pod.write(numbered([3]))
    shutil.copy(live, f"{live}.1")
    pod.write(numbered([4]), mode="wb")
    pod.flush()
    pod.write(numbered([5]))
    renamed = live.rename(live.with_name("train.2027-01-02.jsonl"))
    pod.write(numbered([6]))
    pod.flush()
    pod.write(numbered([6, 7]), "draft").replace(live)
    pod.restart()

    assert not pod.flush().dropped
    assert arrived(fake) == list(range(8))
    pod.write(numbered(range(8, 20)), renamed, "wb")
    assert "truncated" in pod.flush().notes[0]
    assert arrived(fake) == list(range(20))


def test_files_that_begin_alike_are_both_read(new_pod, fake):
    pod = new_pod()
    for name in ("logs/a.jsonl", "logs/b.jsonl"):
        pod.write(numbered([0]), name)
        pod.flush()

    assert arrived(fake) == [0, 0]


def test_a_replacement_pod_starts_where_the_first_one_stopped(new_pod, fake):
    first, second = new_pod("first"), new_pod("second")
    first.write(numbered(range(3)))
    first.flush()
    first.write(numbered([3]))
    reached = first.agent.contexts["cloudLogging"].queue.entry("logs/train.jsonl").position
    second.agent.contexts["cloudLogging"].queue.inherited.put("logs/train.jsonl", reached)
    second.flush()

    assert arrived(fake) == [0, 1, 2, 3]


def test_the_interval_thins_each_series_and_only_per_step_metrics(new_pod, fake):
    pod = new_pod(interval=Interval(steps=10))
    for step in range(1, 26):
        loss = float("nan") if step == 15 else 1 / step
        pod.write([{"step": step, "split": split, "loss": loss} for split in ("train", "eval")])
        pod.write([{"step": step, "message": "hello"}, {"step": step, "level": "error", "lr": 0.1}])
        pod.write([{"job_name": "llama", "step_count": step, "step": step, "step_start_time": 1.5}])
    pod.write([{"step": 26, "split": "eval", "loss": 0.1}])
    pod.flush()
    pod.restart()
    thinned = pod.finish().skipped[0].count

    def steps(query):
        return sorted(payload["step"] for payload in fake.payloads(query))

    assert steps("jsonPayload.split=train") == [1, 11, 15, 16, 25]
    assert steps("jsonPayload.split=eval") == [1, 11, 15, 16, 26]
    for query in ("jsonPayload.message=hello", "severity=ERROR", "jsonPayload.job_name=llama"):
        assert steps(query) == list(range(1, 26))
    assert thinned == 51 - 10
