import os
import shutil
import stat
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtelemetry.agent.sources import files, tree
from runtelemetry.agent.sources.feed import Feed
from runtelemetry.agent.discovery.files import Root, kind_of
from runtelemetry.agent.discovery.mounts import Mount, mount_in
from runtelemetry.agent.discovery.scan import Scan
from runtelemetry.contract.record import SinkRecord
from runtelemetry.contract.settings import Identity, Settings, Storage
from testkit.event_files import NAME, write


@pytest.fixture
def scanned():
    scans = []

    def start(*paths, **settings):
        feed = Feed(lambda _: True)
        scans.append(Scan(Settings(Identity("n", "r"), tuple(map(str, paths)), **settings), feed))
        scans[-1].update()
        return scans[-1], feed

    yield start
    for scan in scans:
        scan.close()


def names(feed):
    return [file.name for file in feed.changed()]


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
        ("data/b.jsonl", "artifact"),
    ],
)
def test_kinds(relative, kind):
    assert kind_of(relative) == kind


def test_what_is_left_out_is_named(tmp_path, scanned):
    for name in ("secret", "in/kept", "in/model.ckpt", "in/checkpoints/1/shard"):
        write(tmp_path / name, b"x")
    (tmp_path / "in/file-link").symlink_to(tmp_path / "secret")
    (tmp_path / "in/folder-link").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "in" / NAME)
    scan, feed = scanned(tmp_path / "in", exclude=("*.ckpt", "checkpoints"))
    assert names(feed) == ["kept"]
    assert examples(scan.skipped) == {
        "excluded": ["checkpoints", "model.ckpt"],
        "link": ["file-link", "folder-link"],
        "special file": [NAME],
    }


@pytest.mark.parametrize("swap", ["folder for a link", "file for a link", "file for a FIFO"])
def test_a_swap_after_the_scan_is_not_opened(tmp_path, scanned, swap):
    write(tmp_path / "in/a/f", b"ours")
    write(tmp_path / "out/f", b"secret")
    _, feed = scanned(tmp_path / "in")
    (tmp_path / "in/a/f").unlink()
    if swap == "folder for a link":
        (tmp_path / "in/a").rmdir()
        (tmp_path / "in/a").symlink_to(tmp_path / "out")
    elif swap == "file for a link":
        (tmp_path / "in/a/f").symlink_to(tmp_path / "out/f")
    else:
        os.mkfifo(tmp_path / "in/a/f")
    assert feed.open(*feed.changed()) is None


def test_unreadable_paths_are_losses_until_they_can_be_read(tmp_path, scanned, monkeypatch):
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
        scan, feed = scanned(tmp_path)
        assert feed.open(feed.changed()[0]) is None
    assert names(feed) == ["public"]
    assert examples(scan.dropped) == {"unreadable": ["closed"]}
    assert examples(feed.added_to(SinkRecord()).dropped) == {"unreadable": ["private"]}
    scan.update(everything=True)
    assert "closed/inner" in names(feed) and not scan.dropped


def test_several_paths_give_distinct_names_and_no_file_twice(tmp_path, scanned):
    for name in ("one/f", "one/nested/f", "two/f"):
        write(tmp_path / name, b"x")
    _, feed = scanned(tmp_path / "one", tmp_path / "two", tmp_path / "one/nested")
    assert len(set(names(feed))) == 3 == len({file.path for file in feed.changed()})


def test_the_agents_own_output_does_not_come_back_in(tmp_path, scanned):
    for name in ("state/cursor", "bucket/object", "trace"):
        write(tmp_path / name, b"x")
    storage = Storage(f"file://{tmp_path}/bucket/{{namespace}}", "")
    assert names(scanned(tmp_path, state_dir=str(tmp_path / "state"), storage=storage)[1]) == ["trace"]


def test_a_path_may_appear_later(tmp_path, scanned):
    scan, feed = scanned(tmp_path / "later")
    assert not scan.found_anything
    write(tmp_path / "later/f", b"x")
    scan.update()
    assert names(feed) == ["f"]


def test_past_the_limit_files_are_refused_but_events_still_arrive(tmp_path, scanned, monkeypatch):
    monkeypatch.setattr(tree, "MAX_ENTRIES", 5)
    scan, feed = scanned(tmp_path)
    for number in range(20):
        write(tmp_path / "many" / str(number), b"x")
    scan.update()
    write(tmp_path / "eval" / NAME, b"x")
    scan.update(everything=True)
    assert len(names(feed)) <= 5 and f"eval/{NAME}" in names(feed)
    assert examples(scan.dropped) == {"too many files": ["many"]}


def test_a_renamed_file_is_no_loss_and_a_scratch_file_is_only_skipped(tmp_path, scanned):
    write(tmp_path / "draft", b"x")
    write(tmp_path / "scratch", b"x")
    scan, feed = scanned(tmp_path)
    (tmp_path / "draft").rename(tmp_path / "final")
    (tmp_path / "scratch").unlink()
    scan.update()
    record = feed.added_to(SinkRecord())
    assert (names(feed), record.dropped, examples(record.skipped)) == (
        ["final"],
        (),
        {"short-lived": ["scratch"]},
    )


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
        closing(tree.Tree(Root(folder), lambda _: False, set())) as watched,
        pytest.MonkeyPatch.context() as patch,
    ):
        watched.mount = Mount(file_system)
        if file_system == "nfs":
            patch.setattr(watched._notifier, "changes", set)
        for batch in rounds:
            for each in batch:
                edit(Path(folder), *each)
            watched.update(sweep=0)
            found = {str(path.relative_to(folder)): path.lstat() for path in Path(folder).rglob("*")}
            walked = {name: status.st_size for name, status in found.items() if stat.S_ISREG(status.st_mode)}
            assert {name: file.size for name, file in watched.files.items()} == walked
            assert set(watched.left_out) == {name for name in found if stat.S_ISLNK(found[name].st_mode)}


def test_the_sweep_finds_what_nothing_announced(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "_HOT_FILES", 0)
    for number in range(30):
        write(tmp_path / str(number), b"x")
    with closing(tree.Tree(Root(str(tmp_path)), lambda _: False, set())) as watched:
        watched.update(sweep=None)
        monkeypatch.setattr(watched._notifier, "changes", set)
        write(tmp_path / "7", b"y")
        assert [file.relative for _ in range(4) for file in watched.update(sweep=10).changed] == ["7"]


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
    (note,) = scanned(tmp_path)[0].notes
    assert str(tmp_path) in note and "FUSE" in note
