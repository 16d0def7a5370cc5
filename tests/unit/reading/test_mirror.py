"""The follower, the mirrors and the cache, with no TensorBoard on top."""

import os
from contextlib import ExitStack

import pytest

from runtelemetry.cli.open.follower import Follower
from runtelemetry.errors import LookupFailedError
from runtelemetry.reading import cache as cache_module
from runtelemetry.reading.cache import Cache
from runtelemetry.reading.choice import choose
from runtelemetry.reading.lookup import Where
from runtelemetry.reading.mirror import Selection
from runtelemetry.stores import Stored, open_store
from runtelemetry.stores.folder import FolderStore
from testkit.run_folders import EVENTS, points, put_pod, summary

KEY = f"rank-0/{EVENTS}"
CONFIG = b"""
embeddings { tensor_name: "words" tensor_path: "0/words/tensors.tsv" metadata_path: "0/words/metadata.tsv" }
embeddings { tensor_name: "large" tensor_path: "large.tsv" }
embeddings { tensor_name: "outside" tensor_path: "/etc/hostname" }
"""


@pytest.fixture
def view(tmp_path, store, found):
    found.append(summary(store))
    with ExitStack() as stack:

        def start(name="llama", room=2**30, all_files=False):
            cache = Cache(tmp_path / "cache", room)
            stack.callback(cache.close)
            follower = Follower([name], Where(), cache, Selection(1000, all_files))
            follower.fetch(choose([name], Where(), pytest.fail))
            follower.close = cache.close
            return follower

        yield start


def shown(follower):
    """The content of each file. A folder's event files are joined, as TensorBoard reads them."""
    files = {}
    for path in sorted(filter(os.path.isfile, follower.logdir.rglob("*"))):
        name = str(path.relative_to(follower.logdir)).partition(".out.tfevents.")[0]
        files[name] = files.get(name, b"") + path.read_bytes()
    return files


def other_run(tmp_path, name, size=1000, **fields):
    store = open_store(f"file://{tmp_path}/{name}")
    store.put(KEY, bytes(size))
    return summary(store, name, **fields)


def test_only_new_bytes_are_fetched_and_viewers_share_them(view, store, fetched, monkeypatch):
    monkeypatch.setattr(cache_module, "BLOCK_BYTES", 1000)
    store.put(KEY, points(range(100)))
    first = view()
    fetched.clear()
    second = view()
    assert fetched == []
    (link,) = second.logdir.glob("rank-0/*")
    with link.open("rb") as as_tensorboard_holds_it:
        store.put(KEY, points(range(200)))
        store.put(KEY[:-1] + "1", points([200]))
        first.poll(False)
        first.close()
        second.poll(False)
        assert as_tensorboard_holds_it.read() == points(range(200))
    assert shown(second) == {"rank-0/events": points(range(201))}
    assert sum(size for _, size in fetched) == len(points(range(100, 201))) + 256


def test_a_stream_that_is_replaced_is_read_again_under_a_new_name(view, store):
    store.put(KEY, points(range(10)))
    viewer = view()
    names = set(viewer.logdir.glob("rank-0/*"))
    store.put(KEY, points(range(20), value=1))
    viewer.poll(False)
    assert shown(viewer) == {"rank-0/events": points(range(20), value=1)}
    assert not names & set(viewer.logdir.glob("rank-0/*"))


def test_the_attempts_of_a_rank_become_one_folder(view, store):
    for folder, start in (("b", 0), ("a", 5)):
        put_pod(store, folder, folder, start, rank=2)
        store.put(f"{folder}/eval/{EVENTS}", points([start]))
    assert shown(view()) == {"rank-2/eval/events": points([0, 5])}


def test_only_what_tensorboard_reads_is_fetched(view, store, capsys):
    read = ["0/words/tensors.tsv", "0/words/metadata.tsv", "plugins/profile/1/host.xplane.pb"]
    for key in (*read, "config.json"):
        store.put(f"rank-0/{key}", b"1")
    store.put("rank-0/large.tsv", bytes(2000))
    store.put("rank-0/projector_config.pbtxt", CONFIG)
    store.put("rank-1/projector_config.pbtxt", b"embeddings {")
    files = shown(view())
    config = files.pop("rank-0/projector_config.pbtxt")
    assert set(files) == {f"rank-0/{key}" for key in read}
    assert (config.count(b"embeddings"), b'"words"' in config) == (1, True)
    told = capsys.readouterr().err
    assert "1 file (2.0 kB) over --max-file-mib, such as rank-0/large.tsv" in told
    assert "does not read them: 2 files" in told
    assert "rank-1/projector_config.pbtxt is left out" in told
    files = shown(view(all_files=True))
    assert {"rank-0/config.json", "rank-0/large.tsv"} < set(files)
    assert files["rank-0/projector_config.pbtxt"].count(b"embeddings") == 2


def test_no_key_or_name_leads_out_of_the_logdir(view, store, found, tmp_path, monkeypatch, capsys):
    keys = [
        f"../../../../{EVENTS}",
        f"{tmp_path}/escaped",
        "rank-../../x",
        "a/..",
        "nul\0",
        "x" * 300,
        "f",
        "f/g",
    ]
    monkeypatch.setattr(FolderStore, "list", lambda *_: [Stored(key, 1, "tag") for key in keys])
    monkeypatch.setattr(FolderStore, "get", lambda *_: b"1")
    found[0] = summary(store, "../../..")
    viewer = view("*", all_files=True)
    assert len(shown(viewer)) == len(keys) - 1
    assert "is left out" in capsys.readouterr().err
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        is_ours = (
            path.name == "lock" or path.suffix == ".used" or path.parent.parent == tmp_path / "cache/runs"
        )
        assert is_ours or path.is_relative_to(viewer.logdir)


def test_a_glob_gains_and_loses_runs(view, store, found, tmp_path):
    store.put(KEY, b"1")
    viewer = view("sweep-*")
    found.append(other_run(tmp_path, "later", id="20270102-152351-7f3a"))
    viewer.poll(True)
    assert set(shown(viewer)) == {"llama/rank-0/events", "later/20270102-152351-7f3a/rank-0/events"}
    del found[0]
    viewer.poll(True)
    assert set(shown(viewer)) == {"later/20270102-152351-7f3a/rank-0/events"}


def test_ended_runs_take_turns_and_all_get_one(view, found, tmp_path):
    found[:] = [other_run(tmp_path, str(n), 1, state="Succeeded", delivery="Complete") for n in range(6)]
    viewer = view("*")
    for n in range(6):
        other_run(tmp_path, str(n), 2)
    for updated in (4, 6):
        viewer.poll(False)
        assert list(shown(viewer).values()).count(bytes(2)) == updated


def test_the_cache_drops_the_runs_that_were_used_longest_ago(view, found, tmp_path, fetched):
    runs = {name: other_run(tmp_path, name) for name in "abcd"}

    def fetches(name, stays_open=False):
        found[:] = [runs[name]]
        fetched.clear()
        viewer = view(room=3500)
        if not stays_open:
            viewer.close()
        for used in (tmp_path / "cache").glob("runs/*/used"):
            os.utime(used, (0, used.stat().st_mtime - 10))
        return bool(fetched)

    assert fetches("a", stays_open=True)
    assert [fetches(name) for name in "bcbdabc"] == [True, True, False, True, False, False, True]
    assert sum(path.stat().st_size for path in (tmp_path / "cache").glob("runs/*/*")) <= 3500


def test_a_run_that_does_not_fit_is_named(view, found, tmp_path, capsys):
    found[:] = [other_run(tmp_path, "older"), other_run(tmp_path, "newer")]
    with pytest.raises(LookupFailedError, match="raise --cache-gib"):
        view("*", room=500)
    assert set(shown(view("*", room=1500))) == {"newer/rank-0/events"}
    assert "no room for the new data of run older" in capsys.readouterr().err


def test_what_a_killed_viewer_left_is_removed(view, store, tmp_path):
    (left := tmp_path / "cache/viewers/killed/logdir").mkdir(parents=True)
    viewer = view()
    assert (left.parent.exists(), viewer.logdir.exists()) == (False, True)


def test_open_prints_the_vertex_link_and_names_mistakes(cli, store, found, tmp_path):
    link = "https://vertex.example/experiment"
    found.append(summary(store, location="", link=link))
    assert cli("open", "llama").stdout == f"{link}\n"
    found[0] = summary(store, location=f"file://{tmp_path}/absent", link=link)
    assert "warning: only Vertex" in cli("open", "llama").stderr
    found[0] = summary(store, location=f"file://{tmp_path}/absent")
    assert "mount that" in cli("open", "llama", code=1).stderr
    found[0] = summary(store, location="")
    assert "needs spec.storage or spec.vertex" in cli("open", "llama", code=1).stderr
    assert "name a run" in cli("open", "--", "--bind_all", code=2).stderr
