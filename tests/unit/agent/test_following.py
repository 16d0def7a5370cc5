"""The ways in which writers, sync tools and network file systems leave an event file."""

import pytest
from tensorboard.compat.proto.event_pb2 import Event

from runtelemetry.agent.pipeline.follower import PATIENCE_SECONDS
from runtelemetry.agent.pipeline.runner import Runner
from runtelemetry.agent.process.registry import SinkType
from runtelemetry.agent.sources.events import EventSource
from runtelemetry.contract.settings import Identity, Settings
from runtelemetry.errors import ServiceError
from testkit.event_files import NAME, header, point, write
from testkit.pod import Receiver, SinkPod


class Follower(SinkPod):
    def __init__(self, folder):
        self.path, self.receiver = folder / "logs" / NAME, Receiver([])
        settings = Settings(Identity("n", "r"), (str(folder / "logs"),), state_dir=str(folder / "state"))
        sink = SinkType(
            lambda _: True, lambda _: True, lambda context: Runner(context, EventSource(), self.receiver)
        )
        super().__init__(settings, "vertex", sink_types={"vertex": sink})

    def steps(self, seconds=30):
        """Those that are new since the last call."""
        self.flush(seconds)
        events = map(Event.FromString, self.receiver.received.copy())
        self.receiver.received.clear()
        return [event.step for event in events if event.HasField("summary")]

    def see_without_sending(self):
        self.receiver.refusal = ServiceError("an outage")
        assert self.flush(30).pending_bytes
        self.receiver.refusal = None

    def lost(self):
        return {each.reason: each.bytes for each in self.record().dropped}


@pytest.fixture
def follower(tmp_path):
    follower = Follower(tmp_path)
    write(follower.path, header(), points(0, 3))
    assert follower.steps() == [0, 1, 2]
    yield follower
    follower.kill()


def points(start, stop):
    return b"".join(map(point, range(start, stop)))


def test_a_torn_tail_is_pending_until_it_is_completed(follower):
    write(follower.path, point(3), point(4)[:20])
    assert follower.steps() == [3]
    assert follower.record().pending_bytes == 20
    write(follower.path, point(4)[20:])
    assert follower.steps() == [4]
    assert follower.record().whole


def test_a_tail_that_stays_torn_is_a_loss_unless_the_rest_comes(follower):
    write(follower.path, point(3)[:20])
    follower.end()
    assert (follower.steps(), follower.lost()) == ([], {"torn": 20})
    follower.restart()
    write(follower.path, point(3)[20:])
    assert (follower.steps(), follower.lost()) == ([3], {})


def test_a_writer_that_appends_after_a_torn_tail_is_heard(follower):
    write(follower.path, point(3, bulk=1000)[:30], points(4, 6))
    follower.end()
    assert (follower.steps(), follower.lost()) == ([4, 5], {"damaged": 30})


def test_a_hole_is_waited_for(follower):
    before = follower.path.read_bytes()
    write(follower.path, bytes(len(point(3))), point(4))
    assert follower.steps() == []
    with follower.path.open("r+b") as file:
        file.write(before + point(3))
    assert (follower.steps(), follower.lost()) == ([3, 4], {})


def test_patience_ends_for_an_old_hole_but_not_for_a_new_one(follower):
    write(follower.path, bytes(100), point(4))
    assert follower.steps() == []
    write(follower.path, bytes(50), point(6))
    assert (follower.steps(PATIENCE_SECONDS), follower.lost()) == ([4], {"damaged": 100})
    assert (follower.steps(PATIENCE_SECONDS), follower.lost()) == ([6], {"damaged": 150})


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
    follower.see_without_sending()
    follower.path.unlink()
    follower.restart()
    assert (follower.steps(), follower.lost()) == ([], {"vanished": len(point(3))})
    follower.path.write_bytes(whole)
    assert (follower.steps(), follower.lost()) == ([3], {})


def test_unsent_records_that_are_cut_off_are_a_loss(follower):
    sent = follower.path.read_bytes()
    write(follower.path, points(3, 5))
    follower.see_without_sending()
    follower.path.write_bytes(sent + point(3))
    assert (follower.steps(), follower.lost()) == ([3], {"truncated": len(point(4))})


def test_renames_repeat_nothing_even_across_a_restart(follower):
    path = follower.path
    for step, ending in enumerate([".b", ".a", "", ".c"], start=3):
        path = path.rename(follower.path.with_name(NAME + ending))
        write(path, point(step))
        follower.restart()
        assert (follower.steps(), follower.lost()) == ([step], {})


def test_files_that_begin_alike_under_a_frozen_clock_stay_apart(follower):
    write(follower.path.with_name(f"{NAME}.2"), header(), points(3, 9))
    assert follower.steps() == [3, 4, 5, 6, 7, 8]


def test_a_copy_in_another_folder_is_another_run(follower):
    write(follower.path.parent / "copy" / NAME, follower.path.read_bytes())
    assert follower.steps() == [0, 1, 2]


def test_what_was_not_committed_is_read_again(follower):
    write(follower.path, point(3))
    follower.see_without_sending()
    assert follower.steps() == [3]


def test_a_copy_of_a_file_with_unsent_records_repeats_none(follower):
    write(follower.path, points(3, 5))
    write(follower.path.with_name(f"{NAME}.copy"), follower.path.read_bytes())
    assert follower.steps() == [3, 4]
    assert follower.record().whole


def test_a_later_file_does_not_overtake_one_that_waits_at_damage(follower):
    write(follower.path, b"\xff" * 40, point(3))
    write(follower.path.with_name(f"{NAME}.later"), header(9), point(10))
    assert follower.steps() == []
    assert follower.steps(PATIENCE_SECONDS) == [3, 10]


def test_other_records_under_the_same_header_and_last_record_are_all_sent(follower):
    follower.path.write_bytes(header() + point(0) + point(1, "eval") + points(2, 4))
    assert follower.steps() == [0, 1, 2, 3]


def test_a_folder_that_is_moved_while_no_agent_runs_is_no_loss(follower):
    write(follower.path, point(3))
    follower.see_without_sending()
    (follower.path.parent / "moved").mkdir()
    follower.path.rename(follower.path.parent / "moved" / NAME)
    follower.restart()
    assert follower.steps() == [0, 1, 2, 3]
    assert follower.finish().whole
