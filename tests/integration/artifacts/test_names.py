import os
import re

import pytest
from msgspec.structs import replace

from runtelemetry.errors import DeniedError

FLAT = [("**/*.pickle", "{run_name}/mem")]


def deny(*_, **__):
    raise DeniedError("write-only")


def test_composers_default_memory_snapshots_land_under_the_names_asked_for(new_pod, store):
    pod = new_pod(
        rank=3,
        rules=[
            ("**/*.memory_snapshot.pickle", "{run_name}/memory/rank{rank}/{file_name}"),
            ("rank{rank}.{batch}.memory_snapshot.html", "{run_name}/plots/{batch:06d}/gpu{rank}.html"),
        ],
    )
    pod.write("r1/torch_traces/rank24.4.memory_snapshot.pickle", b"snapshot")
    pod.write("r1/torch_traces/rank24.4.memory_snapshot.html", b"plot")

    assert pod.settle().whole
    assert store.objects() == {
        "r1/memory/rank3/rank24.4.memory_snapshot.pickle": b"snapshot",
        "r1/plots/000004/gpu24.html": b"plot",
    }


def test_odd_file_names_stay_text_and_never_look_like_events(new_pod, store):
    pod = new_pod()
    for name in ["{rank} #1?.bin", "two\nlines", os.fsdecode(b"\xff.bin"), "events.out.tfevents.1.gz"]:
        pod.write(name, b"x")

    assert pod.settle().whole
    assert set(store.objects()) == {
        f"r1/rank-0/{name}"
        for name in ["{rank} #1?.bin", "two%0Alines", "%FF.bin", "events.out.tf-events.1.gz"]
    }


def test_a_name_too_long_for_any_store_is_counted_and_costs_no_other_file(new_pod, store):
    pod = new_pod()
    pod.write("/".join(["d" * 200] * 6), b"deep")
    pod.write("plain", b"plain")

    assert [(lost.reason, lost.count) for lost in pod.settle().dropped] == [("name-too-long", 1)]
    assert store.objects() == {"r1/rank-0/plain": b"plain"}


def test_files_that_render_to_one_name_are_all_kept_and_each_rewrites_only_its_own(new_pod, store):
    pod = new_pod(rules=FLAT)
    for step in range(10):
        pod.write(f"step_{step}/snapshot.pickle", b"first %d" % step)
    record = pod.settle()
    before = store.objects()
    pod.write("step_4/snapshot.pickle", b"second 4")
    pod.settle()

    assert sorted(before.values()) == [b"first %d" % step for step in range(10)]
    assert store.objects() == {key: data.replace(b"first 4", b"second 4") for key, data in before.items()}
    assert "r1/mem/snapshot.pickle" in before
    assert len(record.notes) == 1 and "r1/mem/snapshot~" in record.notes[0]


@pytest.mark.parametrize("write_only", [False, True])
@pytest.mark.parametrize("other", [{"rank": 1}, {"attempt": 1}])
def test_another_pods_object_is_never_overwritten(new_pod, store, other, write_only):
    if write_only:
        store.instead["head"] = deny
    first, second = new_pod("a", FLAT), new_pod("b", FLAT, **other)
    first.write("snapshot.pickle", b"of a")
    second.write("snapshot.pickle", b"of b")
    first.settle()
    second.settle()
    second.write("snapshot.pickle", b"of b, again")

    assert second.settle().whole
    assert list(store.objects().values()) == [b"of a", b"of b, again"]
    assert store.objects()["r1/mem/snapshot.pickle"] == b"of a"


def test_a_retried_pods_traces_keep_the_folder_and_endings_that_the_profile_tab_looks_for(new_pod, store):
    for attempt in range(2):
        pod = new_pod(f"pod-{attempt}", attempt=attempt)
        pod.write("plugins/profile/warmup/host.xplane.pb", b"%d" % attempt)
        pod.settle()

    first, second = store.objects()
    assert first == "r1/rank-0/plugins/profile/warmup/host.xplane.pb"
    assert re.fullmatch(r"r1/rank-0/plugins/profile/warmup/host~\w{10}\.xplane\.pb", second)


def test_a_replacement_pod_on_the_same_volume_copies_nothing_and_keeps_the_earlier_version(new_pod, store):
    first, second = new_pod("a"), new_pod("b", attempt=1)
    first.write("config.yaml", b"one")
    first.settle()
    second.restart(paths=first.settings.paths)

    assert second.settle().sent_bytes == 0
    assert list(store.objects().values()) == [b"one"]
    first.write("config.yaml", b"two")
    second.settle()
    assert list(store.objects().values()) == [b"one", b"two"]


def test_a_requeued_process_with_the_same_ledger_keeps_the_earlier_attempts_object(new_pod, store):
    pod = new_pod()
    pod.write("snapshot.pickle", b"first")
    pod.settle()
    pod.restart(identity=replace(pod.settings.identity, attempt=1))
    pod.write("snapshot.pickle", b"second")
    pod.settle()

    assert list(store.objects().values()) == [b"first", b"second"]


def test_with_no_right_to_replace_each_version_gets_a_name(new_pod, store):
    def create_only(*arguments, **options):
        return store.real.upload(*arguments, **options) if options["create_only"] else deny()

    store.instead = {"upload": create_only, "head": deny, "append": deny}
    pod = new_pod()
    for version in (b"a", b"b", b"c"):
        pod.write("snapshot.pickle", version)
        record = pod.settle()

    assert record.whole
    assert sorted(store.objects().values()) == [b"a", b"b", b"c"]
