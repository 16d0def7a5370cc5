import math

from hypothesis import given
from hypothesis import strategies as st

from runtelemetry.agent.pipeline.context import Limits
from runtelemetry.agent.pipeline.position import Position
from runtelemetry.agent.sinks.bucket.bookmark import Bookmark, Growth, bookmark_in, pack, turn_page, unpack

FLUSHES_A_DAY = 8640

names = st.binary(min_size=1, max_size=20).map(lambda name: name.decode(errors="surrogateescape"))
positions = st.dictionaries(
    names, st.builds(Position, st.integers(0, 2**50), st.just(b"head")), max_size=8
).map(lambda by_name: {(name, at.head): at for name, at in by_name.items()})


def grow(tails, keeps_overwritten):
    """The number of objects, and the bytes of all their states and of the tails."""
    objects, kept, growth, size = 0, 0, Growth(sealed=True), 0
    for tail in tails:
        if growth.sealed:
            objects, growth, size = objects + 1, Growth(), 0
        size += tail
        kept += size + tail
        growth = growth.after(size, keeps_overwritten, last=False, limits=Limits())
    return objects, kept


@given(st.lists(st.tuples(st.integers(1, 2**24), st.integers(1, 200)), min_size=1))
def test_no_stream_retains_more_than_32_times_its_data(stretches):
    tails = [size for size, times in stretches for _ in range(times)]
    assert grow(tails, keeps_overwritten=True)[1] <= 32 * sum(tails)


@given(st.integers(1, 4 * 2**20), st.booleans())
def test_a_steady_day_makes_at_most_150_objects(tail, keeps_overwritten):
    assert grow([tail] * FLUSHES_A_DAY, keeps_overwritten)[0] <= 150


def test_a_week_of_small_flushes_makes_a_few_objects():
    assert grow([5000] * 20_160, keeps_overwritten=False)[0] == 4


@given(positions)
def test_a_bookmark_survives_as_metadata(some):
    bookmark = Bookmark(7, "id", Growth(2, 30), ("1-a",), pack(some))
    assert bookmark_in(bookmark.metadata()) == bookmark
    assert unpack(bookmark.recent) == some


@given(st.lists(positions.filter(bool), max_size=40))
def test_pages_hold_the_latest_positions_and_stay_few(turns):
    pages, latest = [], {}
    for number, recent in enumerate(turns):
        pages, latest = turn_page(pages, str(number), recent, lambda _: True), latest | recent
        assert {key: at for page in pages for key, at in page.positions.items()} == latest
        assert len(pages) <= math.log2(len(latest)) + 1


def test_pages_forget_the_files_that_are_gone():
    pages = turn_page([], "old", {(str(number), b""): Position(1) for number in range(1000)}, lambda _: True)
    (page,) = turn_page(pages, "new", {("new", b""): Position(1)}, lambda name: name == "7")
    assert set(page.positions) == {("7", b""), ("new", b"")}
