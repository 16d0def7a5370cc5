import math

import numpy as np
import pytest
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.tensor_pb2 import TensorProto

from runtelemetry.agent.sinks.vertex import batch
from runtelemetry.contract.settings import Interval
from testkit import event_logs
from testkit.event_logs import PNG, SESSION, append, image, record, scalars, tensor, write_profile

WRITE = "WriteTensorboardExperimentData"


def counts(omissions):
    return {each.reason: each.count for each in omissions}


def blobs_of(series, step, fake, gcs):
    objects = gcs.buckets[fake.tensorboard.blob_prefix].objects
    return [objects[f"{series.blob_folder}/{blob.id}"].data for blob in series.points[step].blobs.values]


def test_every_kind_arrives(fake, gcs, logs, start_pod):
    event_logs.write_every_kind(logs)
    result = start_pod().finish()

    held = {(each.run, each.tag): each for each in fake.series()}
    plugins = {each.resource.plugin_name for each in held.values()}
    assert plugins == {"scalars", "histograms", "text", "hparams", "images", "graphs", "profile"}
    assert fake.scalars()["eval", "accuracy"] == {7: 0.5, 8: 0.75}
    assert fake.scalars()["eval", "tokens"] == {9: 2**40}
    assert held["eval", "accuracy"].points[7].wall_time.ToMilliseconds() == 1_700_000_007_250
    text = TensorProto.FromString(held["default", "sample/text_summary"].points[3].tensor.value)
    assert text.string_val == [b"text 3"]
    assert blobs_of(held["eval", "sample"], 1, fake, gcs) == [b"3", b"2", PNG]
    assert blobs_of(held["profile", SESSION], 0, fake, gcs) == [b"trace", b"planes"]
    (graph,) = blobs_of(held["eval", "__run_graph__"], 0, fake, gcs)
    assert list(GraphDef.FromString(graph).node[0].attr) == ["_too_large_attrs"]
    assert result.whole
    assert counts(result.skipped) == {"unsupported-kind": 1}
    assert result.location.startswith("https://us-central1.tensorboard.googleusercontent.com/experiment/")
    assert result.location.endswith("+experiments+llama")


def test_requests_are_full_and_an_idle_sink_makes_none(fake, logs, start_pod):
    pod = start_pod()
    pod.flush(), pod.flush()
    assert fake.calls == {"GetTensorboard": 1}  # Rank 0 asks once whether it will be let in.
    assert pod.record().state == "waiting"

    append(logs, scalars(range(500), [f"tag{n}" for n in range(30)]))
    pod.flush()
    assert (fake.calls[WRITE], fake.calls["BatchCreateTensorboardTimeSeries"]) == (3, 1)
    assert (pod.record().state, pod.record().sent_items, pod.record().last_step) == ("ok", 15_000, 499)

    fake.calls.clear()
    pod.flush()
    assert not fake.calls


def test_a_wide_record_overflows_into_more_batches_and_requests(fake, logs, start_pod):
    append(logs, scalars(range(4999)))
    append(logs, record(1, *({"tag": f"tag{n}", "simple_value": n} for n in range(1100))))
    assert start_pod().finish().whole
    assert fake.tensorboard.received == 6099
    assert (fake.calls[WRITE], fake.calls["BatchCreateTensorboardTimeSeries"]) == (2, 2)


def test_names_are_valid_and_distinct_across_folders_ranks_and_jobs(fake, logs, start_pod):
    folders = ["", "default", "a_b", "a.b", "a/b", "a-b", "Llama_3.1/FT", "x" * 200, "损失"]
    for number, folder in enumerate(folders):
        append(logs / folder, scalars([number]))
    for rank in (0, 1, "workers-3"):
        assert start_pod(f"rank-{rank}", rank=rank, run_name="Llama_3.1").finish().whole
    for job in ("one", "two"):
        assert start_pod(job, run_name=job, experiment="shared").finish().whole

    assert len(fake.scalars("Llama_3.1")) == 3 * len(folders)
    assert len(fake.scalars("shared")) == 2 * len(folders)
    assert fake.scalars("Llama_3.1")["Llama_3.1/FT", "loss"] == {6: 6}
    assert fake.scalars("Llama_3.1")["a.b (rank 1)", "loss"] == {3: 3}
    assert fake.scalars("shared")["two/a_b", "loss"] == {2: 2}


def test_a_replacement_pod_adopts_runs_and_series(fake, logs, start_pod):
    append(logs, scalars(range(3)))
    start_pod("first").finish()
    append(logs, scalars(range(3, 5), ["loss", "new"]))
    append(logs / "eval", scalars([0]))
    assert start_pod("second").finish().whole
    assert {key: len(points) for key, points in fake.scalars().items()} == {
        ("default", "loss"): 5,
        ("default", "new"): 2,
        ("eval", "loss"): 1,
    }


def test_a_tag_is_still_known_after_a_restart_though_its_writer_does_not_repeat_the_plugin(
    fake, logs, start_pod
):
    append(logs, record(1, tensor("loss", "scalars", np.float32(1)), tensor("note", "text", "one")))
    start_pod().flush()
    append(logs, record(2, tensor("loss", "", np.float32(2)), tensor("note", "", "two")))
    assert start_pod().finish().whole
    assert [list(each.points) for each in fake.series()] == [[1, 2], [1, 2]]


def test_the_interval_keeps_the_first_and_last_points_across_a_restart(fake, logs, start_pod):
    append(logs, scalars(range(1, 26)))
    start_pod(interval=Interval(steps=10)).flush()
    assert list(fake.scalars()["default", "loss"]) == [1, 11, 21]
    assert start_pod(interval=Interval(steps=10)).finish().whole
    assert list(fake.scalars()["default", "loss"]) == [1, 11, 21, 25]


def test_thinned_points_are_counted(fake, logs, start_pod):
    append(logs, scalars(range(100)))
    result = start_pod(interval=Interval(steps=10)).finish()
    assert (result.sent_items, counts(result.skipped)) == (11, {"interval": 89})


def test_what_cannot_be_sent_is_counted_and_costs_nothing_else(fake, logs, start_pod, monkeypatch):
    monkeypatch.setattr(batch, "MAX_TAGS", 5)
    append(logs, scalars([1], ["loss", ""]) + record(2, tensor("loss", "text", "not a number")))
    append(logs, record(3, tensor("wide", "scalars", np.zeros(3))) + event_logs.frame(b"\xff\xff"))
    start_pod().flush()
    append(logs, scalars([4], ["a", "b", "c", "d", "loss"], value=lambda _: math.inf))
    append(logs, record(5, tensor("essay", "text", "x" * batch.MAX_RECORD_BYTES)))
    result = start_pod().finish()
    assert counts(result.dropped) == {
        "oversized": 1,
        "rejected": 1,
        "conflicting-kind": 1,
        "malformed": 1,
        "damaged": 1,
        "too-many-tags": 2,
    }
    assert fake.scalars()["default", "loss"] == {1: 1, 4: math.inf}
    assert any("5 tags" in note for note in result.notes)


def test_a_profile_that_gains_a_file_names_both(fake, gcs, logs, start_pod):
    write_profile(logs / "train", "a.xplane.pb", b"a")
    start_pod().finish()
    write_profile(logs / "train", "b.xplane.pb", b"b")
    assert start_pod().finish().whole
    (series,) = fake.series()
    assert (series.run, blobs_of(series, 0, fake, gcs)) == ("train", [b"a", b"b"])


def test_a_denied_blob_bucket_costs_only_the_blobs(fake, gcs, logs, start_pod):
    gcs.buckets[fake.tensorboard.blob_prefix].permissions = frozenset()
    append(logs, image(0) + scalars(range(3)))
    result = start_pod().finish()
    assert len(fake.scalars()["default", "loss"]) == 3
    assert counts(result.dropped) == {"no-blob-bucket": 1}
    assert "roles/storage.objectUser" in result.notes[0]


@pytest.mark.parametrize("requests_per_minute", [60, 600])
def test_the_rate_limit_makes_points_wait(fake, logs, start_pod, requests_per_minute):
    pod = start_pod(requests_per_minute=requests_per_minute, settings={"flush_seconds": 0.01})
    began = pod.clock.now()
    for step in range(150):
        append(logs, scalars([step]))
        while not pod.flush(0.02).whole:
            pass
    assert len(fake.scalars()["default", "loss"]) == 150
    assert fake.calls[WRITE] <= requests_per_minute * ((pod.clock.now() - began) / 60 + 0.25) + 1


def test_a_folder_whose_name_is_not_unicode_is_sent_across_a_restart(fake, logs, start_pod):
    for step in range(2):
        append(logs / "caf\udce9", scalars([step]))
        assert start_pod(interval=Interval(steps=1)).finish().whole
    assert fake.scalars() == {("caf\\udce9", "loss"): {0: 0, 1: 1}}


def test_the_last_step_is_the_highest_though_a_profile_and_an_epoch_come_later(fake, gcs, logs, start_pod):
    append(logs, scalars(range(1000)) + scalars([3], ["epoch"]))
    write_profile(logs, "host.xplane.pb", b"planes")
    assert start_pod().finish().last_step == 999
