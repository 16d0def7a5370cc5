import math
from collections import defaultdict
from random import Random

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.util.tensor_util import make_ndarray, make_tensor_proto

from runtelemetry.agent.sources.records import frame
from runtelemetry.agent.sources.scalars import points_in
from runtelemetry.reading import columns, scalars
from runtelemetry.reading.files import RunFiles
from runtelemetry.reading.scalars import latest_values, read_curves
from testkit.event_files import bulky_record, header
from testkit.run_folders import EVENTS, points

TAGS = [
    "loss",
    "lr",
    "acc1",
    "train/loss",
    "train/grad",
    "é/ü",
    "a-tag-that-is-longer/0",
    "a-tag-that-is-longer/1",
]


def read(store, **options):
    warnings = []
    found = read_curves(RunFiles(store), warnings.append, **options)
    return {tag: list(zip(*map(np.ndarray.tolist, curve), strict=True)) for _, tag, curve in found}, warnings


def steps_of(store, **options):
    curves, warnings = read(store, **options)
    return [step for step, *_ in curves["loss"]], warnings


def random_event(random, kinds):
    step = random.choice([0, -3, 2**40, *[random.randrange(300)] * 12])
    event = Event(step=step, wall_time=random.choice([0, *[random.uniform(1e9, 2e9)] * 9]))
    for _ in range(random.choice([1, 1, 1, 3])):
        value, kind = event.summary.value.add(tag=random.choice(TAGS)), random.choice(kinds)
        number = random.choice([0, math.nan, -math.inf, *[random.gauss(0, 100)] * 9])
        if kind == "simple":
            value.simple_value = number
        elif kind == "image":  # It holds what looks like records.
            value.tag, value.image.encoded_image_string = "image", points(range(random.randrange(3)))
        else:
            number = random.randrange(-5, 500) if "int" in kind else number
            value.tensor.CopyFrom(make_tensor_proto(np.array(number, kind)))
            value.metadata.plugin_data.plugin_name = "scalars"
    return frame(event.SerializeToString())


def tensorboards(path):
    curves = defaultdict(list)
    for event in EventFileLoader(str(path)).Load():
        for value in event.summary.value:
            if value.tag != "image":
                curves[value.tag].append((event.step, event.wall_time, float(make_ndarray(value.tensor))))
    return dict(sorted(curves.items()))


@pytest.mark.parametrize("seed", range(12))
def test_it_reads_what_tensorboard_reads(store, tmp_path, monkeypatch, seed):
    random = Random(seed)
    kinds = random.sample(["simple", "image", "float32", "float64", "float16", "int32", "int64"], 2)
    records = [random_event(random, kinds) for _ in range(700)]
    store.put(EVENTS, b"".join([header(), *records]))
    monkeypatch.setattr(scalars, "BLOCK_BYTES", random.choice([40, 9000, 2**20]))
    monkeypatch.setattr(columns, "_FEW_ROWS", random.choice([0, 8]))
    if seed % 3 == 0:
        monkeypatch.setattr(columns, "_MIXER", np.uint64(0))  # Every tag has the same hash.
    expected = tensorboards(tmp_path / "llama" / EVENTS)
    assert repr(read(store, all_attempts=True)) == repr((expected, []))

    for tag, curve in expected.items():
        expected[tag] = []
        for point in curve:
            expected[tag] = [*(each for each in expected[tag] if each[0] < point[0]), point]
    assert repr(read(store)[0]) == repr(expected)


@pytest.mark.parametrize("seed", range(40))
def test_damage_costs_only_its_own_records_and_is_counted(store, monkeypatch, seed):
    random = Random(seed)
    records = [points([step]) for step in range(200)]
    harmed = random.sample(range(200), random.choice([1, 1, 5]))
    for step in harmed:
        record, at = records[step], random.randrange(1, len(records[step]) - 1)
        flipped = record[:at] + bytes([record[at] ^ 1 << random.randrange(8)]) + record[at + 1 :]
        records[step] = random.choice([flipped, flipped, record[:at], bytes(random.randrange(1, 40_000))])
    store.put(EVENTS, b"".join(records))
    monkeypatch.setattr(scalars, "BLOCK_BYTES", random.choice([300, 1000, 2**20]))
    steps, (warning,) = steps_of(store)
    assert steps == [step for step in range(200) if step not in harmed]
    assert f"skipped {sum(len(records[step]) for step in harmed):,} bytes of file://" in warning


@pytest.mark.parametrize("seed", range(10))
def test_nonsense_with_sound_checksums_reads_as_in_the_agent(store, seed):
    random, payloads = Random(seed), []
    for _ in range(60):
        payload = bytearray(random_event(random, ["simple", "float16", "int64"])[12:-4])
        payload[random.randrange(len(payload))] = random.randrange(256)
        payloads += [bytes(payload)] * 10
    store.put(EVENTS, b"".join(map(frame, payloads)))
    expected = defaultdict(list)
    for tag, *point in (each for payload in payloads for each in points_in(payload)):
        expected[tag].append(tuple(point))
    assert repr(read(store, all_attempts=True)) == repr((dict(sorted(expected.items())), []))


@pytest.mark.parametrize("size", [1, 11, 12, 20])
def test_a_torn_end_is_reported(store, size):
    store.put(EVENTS, points(range(50)) + points([50])[:size])
    steps, (warning,) = steps_of(store)
    assert steps == list(range(50))
    assert f"skipped {size} bytes" in warning


def test_large_records_are_passed_and_oversized_ones_are_not_fetched(store, monkeypatch):
    oversized = bulky_record(2, 200_000)
    store.put(EVENTS, points([0]) + bulky_record(1, 70_000) + points([1]) + oversized + points([2]))
    assert steps_of(store) == ([0, 1, 2], [])
    monkeypatch.setattr(scalars, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(scalars, "MAX_RECORD_BYTES", 100_000)
    steps, (warning,) = steps_of(store)
    assert steps == [0, 1, 2]
    assert f"skipped {len(oversized):,} bytes" in warning


def test_a_resume_in_a_later_object_replaces_the_abandoned_steps(store):
    store.put(EVENTS, points(range(1, 11)) + points([9], "eval"))
    store.put(EVENTS[:-1] + "1", points([6, 7], value=0.5))
    assert steps_of(store) == ([1, 2, 3, 4, 5, 6, 7], [])
    assert len(steps_of(store, all_attempts=True)[0]) == 12
    assert latest_values(store) == (9, {"eval": 9, "loss": 0.5})


def test_tags_are_names_or_globs(store):
    store.put(EVENTS, b"".join(points([1], tag) for tag in ("acc[1]", "train/a/loss", "lr")))
    assert list(read(store, tags=["acc[1]", "*loss"])[0]) == ["acc[1]", "train/a/loss"]


def test_the_first_rank_and_folder_speak_for_a_tag(store):
    assert latest_values(store) == (None, {})
    for folder, value in (("rank-0/train", 1), ("rank-0/validation", 2), ("rank-1/train", 3)):
        store.put(f"{folder}/{EVENTS}", points([5], value=value))
    assert latest_values(store) == (5, {"loss": 1, "train/loss": 1, "validation/loss": 2})
