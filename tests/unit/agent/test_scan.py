import os
import shutil
import stat
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtelemetry.agent.discovery import files, open_files, tree
from runtelemetry.agent.discovery.exclusions import Exclusions
from runtelemetry.agent.discovery.files import Root, kind_of
from runtelemetry.agent.discovery.mounts import Mount, mount_in
from runtelemetry.agent.discovery.open_files import OpenFiles
from runtelemetry.agent.discovery.scan import Scan
from runtelemetry.contract.exclusions import DEFAULT_EXCLUSIONS
from runtelemetry.contract.settings import Identity, Settings, Storage
from runtelemetry.stores.folder import FolderStore
from testkit.event_files import NAME, write
from testkit.pod import FakeClock, SinkPod


@pytest.fixture
def scanned():
    scans = []

    def start(*paths, **settings):
        scans.append(
            Scan(Settings(Identity("n", "r"), tuple(map(str, paths)), **settings), FakeClock(), lambda: None)
        )
        scans[-1].update()
        return scans[-1]

    yield start
    for scan in scans:
        scan.close()


@pytest.fixture
def pod(tmp_path_factory, tmp_path):
    home = tmp_path_factory.mktemp("pod")
    storage = Storage(f"file://{home}/bucket", "pod")
    return SinkPod(
        Settings(Identity("n", "r"), (str(tmp_path),), storage=storage, state_dir=str(home / "state")),
        "artifacts",
    )


def bare_tree(folder):
    return tree.Tree(
        Root(str(folder)),
        Exclusions(Settings(Identity("n", "r"), ()), str(folder), set()),
        OpenFiles(),
        lambda: None,
    )


def update(watched, sweep):
    watched.update(sweep, changes := tree.Changes())
    return changes


def names(scan):
    return sorted(file.name for file in scan.files())


def examples(omissions):
    return {each.reason: sorted(each.examples) for each in omissions}


@pytest.mark.parametrize(
    ("relative", "kind"),
    [
        (f"a/{NAME}", "events"),
        (f"a/{NAME}.json", "artifact"),
        ("tfevents/trace", "artifact"),
        ("logs/a/b.jsonl", "log"),
        ("logs/b.jsonl.1", "log"),
        ("logs/b.jsonl.1.gz", "artifact"),
        ("data/b.jsonl", "text"),
        ("TRAIN.LOG.2027-01-02", "text"),
    ],
)
def test_kinds(relative, kind):
    assert kind_of(relative) == kind


def test_what_is_left_out_is_named(tmp_path, scanned):
    for name in ("secret", "in/kept", "in/model.ckpt", "in/checkpoints/1/shard"):
        write(tmp_path / name, b"x")
    (tmp_path / "in/file-link").symlink_to(tmp_path / "secret")
    (tmp_path / "in/folder-link").symlink_to(tmp_path / "empty")
    os.mkfifo(tmp_path / "in" / NAME)
    scan = scanned(tmp_path / "in", exclude=("*.ckpt", "checkpoints"))
    assert names(scan) == ["kept"]
    assert examples(scan.left_out.skipped) == {
        "excluded": ["checkpoints", "model.ckpt"],
        "link": ["file-link", "folder-link"],
        "special file": [NAME],
    }


@pytest.mark.parametrize("swap", ["folder for a link", "file for a link", "file for a FIFO"])
def test_a_swap_after_the_scan_is_not_opened(tmp_path, scanned, swap):
    write(tmp_path / "in/a/f", b"ours")
    write(tmp_path / "out/f", b"secret")
    scan = scanned(tmp_path / "in")
    (tmp_path / "in/a/f").unlink()
    if swap == "folder for a link":
        (tmp_path / "in/a").rmdir()
        (tmp_path / "in/a").symlink_to(tmp_path / "out")
    elif swap == "file for a link":
        (tmp_path / "in/a/f").symlink_to(tmp_path / "out/f")
    else:
        os.mkfifo(tmp_path / "in/a/f")
    with pytest.raises(OSError, match=r"regular file|Not a directory|symbolic"):
        scan.find("a/f").open()


def test_unreadable_paths_are_losses_until_they_can_be_read(tmp_path, pod, monkeypatch):
    """By stand-ins, since no mode keeps root out."""

    def refusing(function, word):
        def call(*arguments):
            if word in str(arguments):
                raise PermissionError
            return function(*arguments)

        return call

    for name in ("closed/inner", "private", "public"):
        write(tmp_path / name, b"x")
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refusing(os.scandir, "/closed"))
        patch.setattr(files, "open_below", refusing(files.open_below, "'private'"))
        pod.flush()
        record = pod.flush()
    assert (record.sent_items, examples(record.dropped)) == (1, {"unreadable": ["closed", "private"]})
    (tmp_path / "private").chmod(0o644)
    record = pod.finish()
    assert (record.sent_items, record.whole) == (3, True)


def test_several_paths_give_distinct_names_and_no_file_twice(tmp_path, scanned):
    for name in ("one/f", "one/nested/f", "two/f"):
        write(tmp_path / name, b"x")
    scan = scanned(tmp_path / "one", tmp_path / "two", tmp_path / "one/nested")
    assert len(set(names(scan))) == 3 == len({file.path for file in scan.files()})


def test_the_agents_own_output_does_not_come_back_in(tmp_path, scanned):
    for name in ("state/cursor", "bucket/object", "trace"):
        write(tmp_path / name, b"x")
    storage = Storage(f"file://{tmp_path}/bucket/{{namespace}}", "")
    assert names(scanned(tmp_path, state_dir=str(tmp_path / "state"), storage=storage)) == ["trace"]


def test_a_path_may_appear_later(tmp_path, scanned):
    scan = scanned(tmp_path / "later")
    assert not scan.found_anything
    write(tmp_path / "later/f", b"x")
    scan.update()
    assert names(scan) == ["f"]


def test_past_the_limit_files_are_refused_but_events_still_arrive(tmp_path, scanned, monkeypatch):
    monkeypatch.setattr(tree, "MAX_ENTRIES", 5)
    scan = scanned(tmp_path)
    for number in range(20):
        write(tmp_path / "many" / str(number), b"x")
    scan.update()
    write(tmp_path / "eval" / NAME, b"x")
    scan.update(everything=True)
    assert len(names(scan)) <= 5 and f"eval/{NAME}" in names(scan)
    assert examples(scan.left_out.dropped) == {"too many files": ["many"]}


def test_a_renamed_file_is_no_loss_and_a_scratch_file_is_only_skipped(tmp_path, pod):
    write(tmp_path / "draft", b"x")
    write(tmp_path / "scratch", b"x")
    pod.flush()
    (tmp_path / "draft").rename(tmp_path / "final")
    (tmp_path / "scratch").unlink()
    record = pod.finish()
    assert (record.sent_items, record.whole, examples(record.skipped)) == (
        1,
        True,
        {"short-lived": ["scratch"]},
    )


CHECKPOINTS = """model.weights.h5 best.keras ckpt-5.data-00000-of-00001 ckpt-5.index checkpoint_100/checkpoint
100/items/d/0a1b 100/default/ocdbt.process_0/d/1 gpt.nemo model_best.pth.tar adapter_model.bin optimizer.bin
pytorch_model-00001-of-00002.bin flax_model.msgpack global_step20/mp_rank_00
iter_0000500/metadata.json core.1234"""


def test_checkpoints_of_the_common_frameworks_are_left_out_and_their_neighbours_are_not(tmp_path, scanned):
    wanted = ["100/trace.json", "config.json", "core.py", "history.bin", "items/a.txt", "model_card.md"]
    for name in (*CHECKPOINTS.split(), *wanted):
        write(tmp_path / "out" / name, b"x")
    assert names(scanned(tmp_path, exclude=DEFAULT_EXCLUSIONS)) == [f"out/{name}" for name in wanted]


@pytest.mark.parametrize(
    "folder", ["checkpoints/exp1/tensorboard", "checkpoint-500/runs", "run.tmp", "a.ckpt/b"]
)
def test_a_default_exclusion_hides_no_event_file_even_one_that_comes_later(tmp_path, scanned, folder):
    write(tmp_path / folder / "weights", b"x")
    scan = scanned(tmp_path, exclude=(*DEFAULT_EXCLUSIONS, "private"))
    for name in (f"{folder}/{NAME}", f"private/{NAME}", f"{folder}/more-weights"):
        write(tmp_path / name, b"x")
    scan.update()
    assert names(scan) == [f"{folder}/{NAME}"]
    assert examples(scan.left_out.skipped) == {"excluded": sorted([folder.split("/")[0], "private"])}


def test_an_event_file_with_a_temporary_name_gets_until_the_last_scan_to_be_renamed(tmp_path, scanned):
    write(tmp_path / f"{NAME}.partial", b"x")
    scan = scanned(tmp_path, exclude=DEFAULT_EXCLUSIONS)
    assert names(scan) == []
    scan.update(everything=True, last=True)
    assert names(scan) == [f"{NAME}.partial"]


def test_a_link_is_a_loss_only_if_it_hides_event_files(tmp_path, scanned):
    for name in (f"in/run/{NAME}", f"elsewhere/deep/{NAME}", "data/shard"):
        write(tmp_path / name, b"x")
    links = {"latest": "in/run", "other": "elsewhere", "data": "data", f"{NAME}.2": f"elsewhere/deep/{NAME}"}
    for link, target in links.items():
        (tmp_path / "in" / link).symlink_to(tmp_path / target)
    left_out = scanned(tmp_path / "in").left_out
    assert examples(left_out.dropped) == {"link": [f"{NAME}.2", "other"]}
    assert examples(left_out.skipped) == {"link": ["data", "latest"]}


def held_open(folder):
    targets = (str(link.resolve()) for link in Path("/proc/self/fd").iterdir())
    return [target for target in targets if target.startswith(str(folder))]


def test_a_large_file_that_is_deleted_in_an_outage_is_let_go_within_a_second(tmp_path, pod, monkeypatch):
    monkeypatch.setattr(FolderStore, "upload", lambda *_, **__: 1 / 0)
    write(tmp_path / "samples.csv", b"x\n" * (open_files.MOST_DELETED_BYTES // 2 + 1))
    pod.flush()
    assert held_open(tmp_path)
    (tmp_path / "samples.csv").unlink()
    pod.flush(0.5)
    record = pod.flush(0.5)
    assert not held_open(tmp_path)
    assert examples(pod.finish().dropped) == {"vanished": ["samples.csv"]} and not record.whole


def test_on_a_network_volume_no_file_is_held_open(tmp_path, scanned, monkeypatch):
    monkeypatch.setattr(tree, "mount_of", lambda _: Mount("nfs4"))
    write(tmp_path / NAME, b"x")
    assert names(scanned(tmp_path)) == [NAME] and not held_open(tmp_path)


paths = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)
edits = st.tuples(st.sampled_from(["append", "append", "remove", "rename", "link"]), paths, paths)


def edit(root, action, one, other):
    with suppress(OSError):
        if action == "append":
            write(root / one, b"x")
        elif action == "rename":
            (root / one).rename(root / other)
        elif action == "link":
            (root / one).symlink_to(root / "nowhere")
        elif (root / one).is_dir():
            shutil.rmtree(root / one)
        else:
            (root / one).unlink()


@pytest.mark.parametrize("file_system", ["ext4", "nfs"])
@given(rounds=st.lists(st.lists(edits, max_size=6), max_size=8))
def test_each_pass_matches_a_walk_with_no_help_from_the_sweep(file_system, rounds):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(bare_tree(folder)) as watched,
        pytest.MonkeyPatch.context() as patch,
    ):
        watched.mount = Mount(file_system)
        if file_system == "nfs":
            patch.setattr(watched._notifier, "changes", set)
        for batch in rounds:
            for each in batch:
                edit(Path(folder), *each)
            update(watched, sweep=0)
            found = {str(path.relative_to(folder)): path.lstat() for path in Path(folder).rglob("*")}
            walked = {name: status.st_size for name, status in found.items() if stat.S_ISREG(status.st_mode)}
            assert {name: file.size for name, file in watched.files.items()} == walked
            assert set(watched.left_out) == {name for name in found if stat.S_ISLNK(found[name].st_mode)}


def test_the_sweep_finds_what_nothing_announced(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "_RECENT_FILES", 0)
    for number in range(30):
        write(tmp_path / str(number), b"x")
    with closing(bare_tree(tmp_path)) as watched:
        update(watched, sweep=None)
        monkeypatch.setattr(watched._notifier, "changes", set)
        write(tmp_path / "7", b"y")
        assert [file.relative for _ in range(4) for file in update(watched, sweep=10).changed] == ["7"]


MOUNTS = r"""21 1 8:1 / / rw - overlay overlay rw
22 21 0:40 /team\040a /mnt/shared\040disk rw shared:1 - nfs4 10.0.0.7:/export rw
23 21 0:41 / /mnt/bucket rw - fuse.gcsfuse runs rw
"""


@pytest.mark.parametrize(
    ("path", "mount"),
    [
        ("/mnt/shared disk/run", Mount("nfs4", "/export/team a/run")),
        ("/mnt/bucket", Mount("fuse.gcsfuse", "runs")),
        ("/mnt/bucket2", Mount("overlay", "overlay/mnt/bucket2")),
    ],
)
def test_mounts(path, mount):
    assert mount_in(MOUNTS, Path(path)) == mount


def test_a_path_on_fuse_gets_a_warning(tmp_path, scanned, monkeypatch):
    monkeypatch.setattr(tree, "mount_of", lambda _: mount_in(MOUNTS, Path("/mnt/bucket")))
    (note,) = scanned(tmp_path).notes
    assert str(tmp_path) in note and "FUSE" in note
