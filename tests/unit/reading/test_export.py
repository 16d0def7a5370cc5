import csv
import gzip
import io
import json
import math
import subprocess
import sys

import pytest

import runtelemetry
from runtelemetry.contract.record import SinkRecord
from runtelemetry.stores import open_store
from testkit.run_folders import EVENTS, points, put_pod, summary
from tests.integration.upgrade.sample import SAMPLES


def rows(result):
    return list(csv.reader(io.StringIO(result.stdout)))


@pytest.mark.filterwarnings("ignore:left out 2 points")
def test_the_table_has_a_row_for_each_point_that_was_kept(store, tmp_path, monkeypatch):
    store.put(f"rank-0/{EVENTS}", points([1, 2, 3]) + points([2], value=0.5))
    store.put(f"rank-1/eval/{EVENTS}", points([7], "top1"))
    monkeypatch.chdir(tmp_path)
    for name in (store.url(), tmp_path / "llama", "./llama", "llama"):
        assert {column: list(values) for column, values in runtelemetry.read_scalars(name).items()} == {
            "run": ["llama"] * 3,
            "rank": ["0", "0", "1"],
            "folder": ["", "", "eval"],
            "tag": ["loss", "loss", "top1"],
            "step": [1, 2, 7],
            "wall_time": [1_700_000_001.5, 1_700_000_002.5, 1_700_000_007.5],
            "value": [1, 0.5, 7],
        }
    assert list(runtelemetry.read_scalars("llama", tags="lo*", all_attempts=True)["step"]) == [1, 2, 3, 2]


def test_mistakes_are_named(store, tmp_path, cli, found):
    found.append(summary(store))
    store.put(EVENTS, points([1]))
    with pytest.warns(UserWarning, match="no scalars whose tag matches lsos"):
        assert len(runtelemetry.read_scalars("llama", tags=["lsos"])["run"]) == 0
    with pytest.raises(LookupError, match="is not a folder"):
        runtelemetry.read_scalars(tmp_path / "absent")
    with pytest.raises(TypeError, match="argument of its own"):
        runtelemetry.read_scalars(["a", "b"])
    found[0] = summary(store, location=f"file://{tmp_path}/absent")
    result = cli("export", "llama", code=1)
    assert (result.stdout, "mount that" in result.stderr) == ("", True)


def test_runs_of_one_name_get_different_labels(tmp_path, cli, found):
    for namespace, name, folder in (("a", "x", "1"), ("b", "x", "2"), ("b", "x", "3"), ("b", "y", "4")):
        store = open_store(f"file://{tmp_path}/{folder}")
        store.put(EVENTS, points([1]))
        found.append(summary(store, name, namespace=namespace))
    found += [found[0], summary(store, "only-vertex", location="")]
    result = cli("export", "*")
    assert [row[0] for row in rows(result)[1:]] == ["a/x", f"{tmp_path}/2", f"{tmp_path}/3", "y"]
    assert "only-vertex stores nothing in a bucket" in result.stderr


def test_a_tag_stays_text_and_nan_stays_valid(store, cli):
    tags = {" @x": math.inf, '=SUM(1,"2")': math.nan, "a[0]{é}\n\x1b[2J": -math.inf, "b;c": -0.5}
    store.put(EVENTS, b"".join(points([1], tag, value) for tag, value in tags.items()))
    header, *table = rows(cli("export", store.url()))
    assert header == ["run", "rank", "folder", "tag", "step", "wall_time", "value"]
    assert [row[3] for row in table] == ["' @x", '\'=SUM(1,"2")', "a[0]{é}  [2J", "b;c"]
    assert [row[4:] for row in table] == [
        ["1", "1700000001.5", value] for value in ("Infinity", "NaN", "-Infinity", "-0.5")
    ]
    lines = cli("export", store.url(), "--format", "jsonl").stdout.splitlines()
    objects = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    assert repr({each["tag"]: float(each["value"]) for each in objects}) == repr(tags)
    assert list(objects[0]) == header


def test_a_closed_pipe_is_quiet(store):
    store.put(EVENTS, points(range(1000)) * 100)
    command = [sys.executable, "-m", "runtelemetry", "export", store.url(), "--all-attempts"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"run,")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_only_what_is_needed_is_imported(store):
    store.put(EVENTS, points([1]))
    program = """
import sys, runtelemetry
assert "numpy" not in sys.modules
assert len(runtelemetry.read_scalars(sys.argv[1])["step"]) == 1
assert not {"kubernetes", "tensorboard", "typer"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program, store.url()], check=True)


@pytest.mark.parametrize("name", ["folder", "s3", "gcs", "shared", "write-only"])
def test_what_release_0_1_0_stored_is_exported(store, cli, name):
    sample = json.loads(gzip.decompress((SAMPLES / f"{name}.json.gz").read_bytes()))
    for key, (data, _) in sample["objects"].items():
        if key.startswith("default/llama/"):
            store.put(key.removeprefix("default/llama/"), data.encode("latin-1"))
    table = rows(cli("export", store.url()))[1:]
    assert sorted([tag, int(step)] for _, _, _, tag, step, *_ in table) == sorted(sample["points"])
    assert {row[1] for row in table} == {"0"}


def test_finding_a_run_without_an_index_reads_no_events(store, fetched):
    put_pod(store, "rank-0", "a")
    store.put(f"rank-0/{EVENTS}", points([1]))
    assert list(runtelemetry.read_scalars(store.url())["run"]) == ["llama"]
    assert [key for key, _ in fetched].count(f"rank-0/{EVENTS}") == 1


def test_a_printed_tag_gives_way_to_a_written_one(store, cli):
    store.put(f"rank-0/console/{EVENTS}", points([1, 1], value=9) + points([1], "lr"))
    store.put(f"rank-1/train/{EVENTS}", points([1]))
    result = cli("export", store.url())
    assert [row[2:4] for row in rows(result)[1:]] == [["train", "loss"], ["console", "lr"]]
    assert result.stderr == ""
    assert list(runtelemetry.read_scalars(store.url(), tags="loss", all_attempts=True)["value"]) == [1, 9, 9]


def test_replaced_points_are_counted_in_one_warning(store, cli):
    store.put(f"rank-0/{EVENTS}", points([1, 2, 3, 2]) + points([5, 5], "lr"))
    (warning,) = cli("export", store.url()).stderr.splitlines()
    assert warning.startswith("warning: left out 3 points of llama") and "--all-attempts" in warning
    assert cli("export", store.url(), "--all-attempts").stderr == ""
    with pytest.warns(UserWarning, match="left out 1 point of"):
        runtelemetry.read_scalars(store.url(), tags="lr")


def test_events_that_were_sent_and_are_gone_are_named(store, cli):
    for rank, sent in enumerate([50, 50, 0]):
        put_pod(store, f"rank-{rank}", f"p{rank}", rank=rank, sinks={"events": SinkRecord(sent_bytes=sent)})
    store.put(f"rank-0/{EVENTS}", points([1]))
    (warning,) = cli("export", store.url()).stderr.splitlines()
    assert "the events that rank 1 sent are missing" in warning
