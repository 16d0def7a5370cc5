"""A run that release 0.1.0 began is continued with nothing repeated or missing.

`make_samples.py` made the samples with that release. The agent may find its state folder, have lost it, or
be another host's, as a replacement pod is.
"""

import json
import socket
import sys
from contextlib import ExitStack
from itertools import pairwise

import pytest
from tensorboard.compat.proto.event_pb2 import Event

from testkit.event_files import point, write
from tests.integration.upgrade import sample
from tests.integration.upgrade.released import NAMESPACE, POD_FOLDER, RUN
from tests.integration.upgrade.site import new_site
from tests.integration.upgrade.stories import (
    DAMAGE,
    EVENTS,
    FLUSHES,
    STORIES,
    TORN,
    flush_to_files,
    printed,
    train,
)

COMMAND = [sys.executable, "-m", "runtelemetry"]
STATE_KEPT, STATE_LOST, ANOTHER_HOST = "state kept", "state lost", "another host"


@pytest.fixture
def begun(tmp_path, minio):
    with ExitStack() as stack:

        def lay_out(name, how=STATE_KEPT):
            site = stack.enter_context(new_site(tmp_path, STORIES[name], minio))
            host = "former-host" if how == ANOTHER_HOST else socket.gethostname()
            sample.lay_out(site, name, host, with_state=how == STATE_KEPT)
            return site

        yield lay_out


def sync(site, **variables):
    done = site.sync(COMMAND, **variables)
    assert done.returncode == 0, done.stdout


def stream(site, run="", pod_folder=POD_FOLDER):
    return b"".join(site.objects(f"{pod_folder}/{run}events.out.tfevents.").values())


def stored_points(site, **where):
    data, points = stream(site, **where), []
    while data:
        end = 12 + int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12:end]), data[end + 4 :]
        points += [(value.tag, event.step) for value in event.summary.value]
    return points


def steps_of(points, tag="loss"):
    return [step for each, step in points if each == tag]


def artifacts(site):
    objects = site.objects(f"{NAMESPACE}/{RUN}/").items()
    ours = ("tfevents", "_runtelemetry")
    return {
        key.removeprefix(f"{POD_FOLDER}/"): data for key, data in objects if not any(map(key.count, ours))
    }


def assert_files_are_stored_once(site):
    files = {name: path.read_bytes() for name, path in site.files().items()}
    assert artifacts(site) == {name: data for name, data in files.items() if "tfevents" not in name}


def assert_events_are_stored_once(site, *runs):
    for run in runs:
        files = sorted((site.watched / run).glob("events.*"))
        assert stream(site, run) == b"".join(path.read_bytes() for path in files), run


def assert_google_got_each_once(site, steps):
    assert sorted(steps_of(site.points)) == list(steps)
    assert len(site.points) == len(set(site.points))
    assert sorted(site.entries) == list(steps)


@pytest.mark.parametrize("how", [STATE_KEPT, STATE_LOST, ANOTHER_HOST])
@pytest.mark.parametrize("bucket", ["folder", "gcs", "s3"])
def test_a_run_goes_on(begun, bucket, how):
    site = begun(bucket, how)
    unchanged = site.store.head(f"{POD_FOLDER}/config.json")
    train(site, range(20, 30))
    flush_to_files(site, range(FLUSHES, FLUSHES + 5))
    write(site.watched / "torn" / EVENTS, TORN[20:])
    write(site.watched / "trace.json", b"{}")
    if how != ANOTHER_HOST:  # A pod never overwrites another pod's artifact.
        (site.watched / "metrics.json").write_bytes(b'{"loss": 1}')

    assert "nothing was left behind" in site.run(COMMAND, printed(range(20, 30))).stdout

    assert_events_are_stored_once(site, "", "eval/", "torn/")
    assert_files_are_stored_once(site)
    assert site.store.head(unchanged.key).tag == unchanged.tag
    console = b"".join(data for key, data in site.objects().items() if "/console/" in key)
    assert console.decode() == printed(range(30))
    if how == STATE_KEPT:
        assert_google_got_each_once(site, range(30))
        assert len(site.points) == 30 + FLUSHES + 5 + 2
    else:  # On a private volume, only the state folder knew how far these two had got.
        assert set(steps_of(site.points)) == set(site.entries) == set(range(30))
    assert len(site.vertex.series()) == 3


@pytest.mark.parametrize("name", ["s3", "thinned", "write-only", "shared"])
def test_a_finished_run_is_not_sent_again(begun, name):
    site = begun(name)

    def sent():
        data = [each for each in site.store.list(POD_FOLDER) if not each.key.endswith("record.json")]
        return data, len(site.points), len(site.entries)

    before = sent()
    done = site.sync(COMMAND)
    assert sent() == before
    assert done.returncode == (name == "s3"), done.stdout  # That run still has its torn record.


def assert_thinned(steps, last):
    """In order, each once, with both ends, and with no gap wider than the interval of 10."""
    assert steps == sorted(set(steps))
    assert (steps[0], steps[-1]) == (0, last)
    assert all(later - earlier <= 10 for earlier, later in pairwise(steps))
    assert len(steps) <= last // 10 + 4


@pytest.mark.parametrize("how", [STATE_KEPT, ANOTHER_HOST])
def test_a_thinned_run_goes_on(begun, how):
    site = begun("thinned", how)
    train(site, range(25, 58))
    sync(site)
    assert_thinned(steps_of(stored_points(site)), 57)
    if how == STATE_KEPT:
        assert_thinned(steps_of(site.points), 57)
        assert_thinned(site.entries, 57)


@pytest.mark.parametrize("last", [24, 57])
def test_what_a_killed_agent_held_back_arrives(begun, last):
    site = begun("killed")
    assert (steps_of(stored_points(site), "warm-up"), site.entries) == ([0, 10], [])
    train(site, range(25, last + 1))
    sync(site)
    for points in (stored_points(site), site.points):
        assert_thinned(steps_of(points), last)
        assert steps_of(points, "warm-up") == [0, 10, 14]
    assert_thinned(sorted(site.entries), last)
    assert_files_are_stored_once(site)


def test_write_only_credentials_go_on_from_the_state_folder(begun):
    site = begun("write-only")
    train(site, range(25, 30))
    sync(site)
    assert_events_are_stored_once(site, "")
    assert_files_are_stored_once(site)
    assert_google_got_each_once(site, range(30))


@pytest.mark.parametrize("how", [STATE_KEPT, ANOTHER_HOST])
def test_claims_tell_a_replacement_how_far_every_sink_got(begun, how):
    site = begun("shared", how)
    train(site, range(25, 30))
    sync(site)
    assert_events_are_stored_once(site, "")
    assert_files_are_stored_once(site)
    assert_google_got_each_once(site, range(30))


def test_another_rank_takes_over_released_claims(begun):
    site = begun("shared", ANOTHER_HOST)
    train(site, range(25, 30))
    sync(site, RANK="1")
    assert steps_of(stored_points(site)) == list(range(25))
    assert steps_of(stored_points(site, pod_folder=f"{NAMESPACE}/{RUN}/rank-1")) == list(range(25, 30))
    assert_google_got_each_once(site, range(30))
    assert [name for name in artifacts(site) if "config" in name] == ["config.json"]


def test_a_counted_loss_stays_in_the_record_once(begun):
    site = begun("loss")
    write(site.watched / "damaged" / EVENTS, point(5, "damaged"))
    site.sync(COMMAND)
    assert stored_points(site, run="damaged/") == [("damaged", step) for step in (1, 4, 5)]
    assert steps_of(site.points, "damaged") == [1, 4, 5]
    (record,) = (json.loads(data) for key, data in site.objects().items() if key.endswith("record.json"))
    assert record["sinks"]["events"]["lastStep"] >= 5  # So this record is the new agent's.
    for sink in ("events", "vertex"):
        losses = [(each["reason"], each["count"], each["bytes"]) for each in record["sinks"][sink]["dropped"]]
        assert losses == [("damaged", 1, len(DAMAGE))]
