from runtelemetry.reading.files import RunFiles, rank_order
from testkit.run_folders import EVENTS, put_pod


def streams(store, *keys, run_id=""):
    for key in keys:
        store.put(key, b"")
    found = RunFiles(store, run_id).streams()
    return [(*name, [each.key for each in stream]) for name, stream in found.items()]


def test_the_default_path_needs_no_record(store):
    keys = [f"rank-2/{EVENTS}", f"rank-2/eval/a/{EVENTS}", f"rank-10/{EVENTS}", f"rank-worker-1/{EVENTS}"]
    assert streams(store, *keys, "rank-2/config.json") == [
        ("2", "", keys[:1]),
        ("2", "eval/a", keys[1:2]),
        ("10", "", keys[2:3]),
        ("worker-1", "", keys[3:]),
    ]


def test_the_parts_of_a_rank_join_in_the_order_of_their_start(store):
    put_pod(store, "a", "a", started_at=9, rank=3)
    put_pod(store, "b", "b", started_at=1, rank=3)
    put_pod(store, "rank-004/try-10", "c", started_at=9, rank=4)
    put_pod(store, "rank-004/try-9", "d", started_at=1, rank=4)
    keys = [f"{folder}/{EVENTS}" for folder in ("b/eval", "a/eval", "rank-004/try-9", "rank-004/try-10")]
    assert streams(store, *keys) == [("3", "eval", keys[:2]), ("4", "", keys[2:])]


def test_a_ranks_own_folder_is_read_with_its_record(store):
    put_pod(store, "", "a", rank=5)
    assert streams(store, f"rank-1/{EVENTS}") == [("5", "rank-1", [f"rank-1/{EVENTS}"])]


def test_a_plain_folder_is_rank_0_and_is_read_in_the_order_of_names(store):
    keys = ["train/events.out.tfevents.1.host", "train/events.out.tfevents.2.host"]
    assert streams(store, *reversed(keys), "train/tfevents.tar") == [("0", "train", keys)]


def test_other_runs_and_working_objects_are_left_out(store):
    ours, theirs = (f"rank-0/20270102-152351-{end}/{EVENTS}" for end in ("7f3a", "91c0"))
    working = ["_runtelemetry/index/record.json", f"_runtelemetry/claims/{EVENTS}"]
    put_pod(store, "20270102-152351-91c0/rank-1", "other")
    found = streams(store, ours, theirs, *working, run_id="20270102-152351-7f3a")
    assert [keys for *_, keys in found] == [[ours]]
    assert RunFiles(store).ranks() == []


def test_a_pod_has_its_latest_record_and_survives_a_bad_one(store):
    put_pod(store, "rank-0", "a", started_at=5, consoles={"train": [b"x", b"y"]})
    store.put("rank-0/_runtelemetry/a/record~17.json", store.get("rank-0/_runtelemetry/a/record.json"))
    store.put("rank-0/_runtelemetry/a/record.json", b"old")
    store.put("rank-0/_runtelemetry/0/record.json", b"{")
    first, second = RunFiles(store).pods("0")
    assert (first.started_at, len(first.consoles["train"]), second.record) == (5, 2, None)


def test_ranks_sort_as_people_count():
    ranks = ["0", "2", "10", "launcher", "workers-2", "workers-10"]
    assert sorted(ranks[3:] + ranks[2::-1], key=rank_order) == ranks
