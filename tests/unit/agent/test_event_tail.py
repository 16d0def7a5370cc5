"""The ways in which writers, sync tools and network file systems leave an event file."""

import pytest
from tensorboard.compat.proto.event_pb2 import Event

from runtelemetry.agent.sources import event_tail
from runtelemetry.agent.sources.event_tail import EventTail
from runtelemetry.contract.settings import Identity, Settings
from testkit.event_files import NAME, header, point, write
from testkit.fakes.agent import Surroundings


class Follower:
    def __init__(self, folder):
        self.path = folder / NAME
        self.around = Surroundings(Settings(Identity("n", "r"), (str(folder),)), "events")
        self.tail = EventTail(self.around.context)

    def steps(self):
        """Those that are new since the last call."""
        self.around.rescan()
        payloads = []
        for file in self.around.context.feed.changed():
            for batch in self.tail.batches(file):
                payloads += batch.stretch.payloads
                self.tail.commit(batch)
        return [event.step for event in map(Event.FromString, payloads) if event.HasField("summary")]

    def lost(self):
        return {each.reason: each.bytes for each in self.around.record().dropped}


@pytest.fixture
def follower(tmp_path):
    follower = Follower(tmp_path)
    write(follower.path, header(), points(0, 3))
    assert follower.steps() == [0, 1, 2]
    yield follower
    follower.around.scan.close()


def points(start, stop):
    return b"".join(map(point, range(start, stop)))


def test_a_torn_tail_is_pending_until_it_is_completed(follower):
    write(follower.path, point(3), point(4)[:20])
    assert follower.steps() == [3]
    assert follower.around.record().pending_bytes == 20
    write(follower.path, point(4)[20:])
    assert follower.steps() == [4]
    assert follower.around.record().whole


def test_a_tail_that_stays_torn_is_a_loss_unless_the_rest_comes(follower):
    write(follower.path, point(3)[:20])
    follower.around.drain()
    assert (follower.steps(), follower.lost()) == ([], {"torn": 20})
    write(follower.path, point(3)[20:])
    assert (follower.steps(), follower.lost()) == ([3], {})


def test_a_writer_that_appends_after_a_torn_tail_is_heard(follower):
    write(follower.path, point(3, bulk=1000)[:30], points(4, 6))
    follower.around.drain()
    assert (follower.steps(), follower.lost()) == ([4, 5], {"damaged": 30})


def test_a_hole_is_waited_for(follower):
    before = follower.path.read_bytes()
    write(follower.path, bytes(len(point(3))), point(4))
    assert follower.steps() == []
    with follower.path.open("r+b") as file:
        file.write(before + point(3))
    assert (follower.steps(), follower.lost()) == ([3, 4], {})


def test_patience_ends_for_an_old_hole_but_not_for_a_new_one(follower, monkeypatch):
    monkeypatch.setattr(event_tail, "PATIENCE_SECONDS", 0)
    write(follower.path, bytes(100), point(4))
    assert follower.steps() == []
    write(follower.path, bytes(50), point(6))
    assert (follower.steps(), follower.lost()) == ([4], {"damaged": 100})
    assert (follower.steps(), follower.lost()) == ([6], {"damaged": 150})


@pytest.mark.parametrize("kept", [0, 5, 24, 70])
@pytest.mark.parametrize("preallocated", [False, True])
def test_a_file_copied_again_in_place_repeats_nothing(follower, kept, preallocated):
    whole = header() + points(0, 5)
    follower.path.write_bytes(whole[:kept].ljust(len(whole) * preallocated, b"\0"))
    assert follower.steps() == []
    follower.path.write_bytes(whole)
    assert (follower.steps(), follower.lost()) == ([3, 4], {})


def test_a_writer_that_goes_back_and_carries_on_is_heard(follower):
    follower.path.write_bytes(header() + point(0) + point(10))
    assert follower.steps() == [10]


@pytest.mark.parametrize(
    ("content", "new"),
    [(header() + points(0, 5), [3, 4]), (header(at=0.5) + points(0, 2), [0, 1])],
    ids=["the same", "another"],
)
def test_a_file_replaced_by_rename(follower, content, new):
    draft = follower.path.with_name(f".{NAME}.Ab12Cd")
    draft.write_bytes(content)
    assert follower.steps() == []
    draft.replace(follower.path)
    assert follower.steps() == new


def test_a_file_that_vanishes_is_a_loss_until_it_returns(follower):
    write(follower.path, point(3))
    whole = follower.path.read_bytes()
    follower.around.rescan()
    follower.path.unlink()
    assert (follower.steps(), follower.lost()) == ([], {"vanished": len(point(3))})
    follower.path.write_bytes(whole)
    assert (follower.steps(), follower.lost()) == ([3], {})


def test_unsent_records_that_are_cut_off_are_a_loss(follower):
    sent = follower.path.read_bytes()
    write(follower.path, points(3, 5))
    follower.around.rescan()
    follower.path.write_bytes(sent + point(3))
    assert (follower.steps(), follower.lost()) == ([3], {"truncated": len(point(4))})


def test_renames_repeat_nothing_even_across_a_restart(follower):
    path = follower.path
    for step, ending in enumerate([".b", ".a", "", ".c"], start=3):
        path = path.rename(follower.path.with_name(NAME + ending))
        write(path, point(step))
        follower.tail = EventTail(follower.around.context, dict(follower.tail.cursors))
        assert (follower.steps(), follower.lost()) == ([step], {})


def test_files_that_begin_alike_under_a_frozen_clock_stay_apart(follower):
    write(follower.path.with_name(f"{NAME}.2"), header(), points(3, 9))
    assert follower.steps() == [3, 4, 5, 6, 7, 8]


def test_a_copy_in_another_folder_is_another_run(follower):
    write(follower.path.parent / "copy" / NAME, follower.path.read_bytes())
    assert follower.steps() == [0, 1, 2]


def test_what_was_not_committed_is_read_again(follower):
    write(follower.path, point(3))
    follower.around.rescan()
    assert list(follower.tail.batches(*follower.around.context.feed.changed()))
    assert follower.steps() == [3]
