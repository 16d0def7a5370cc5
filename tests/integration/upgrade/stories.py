"""How each sample's run began under release 0.1.0."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import grpc

from testkit import wait_for
from testkit.event_files import header, point, write

EVENTS = "events.out.tfevents.1700000000.node-a.1.0"
FLUSHES = 120  # The offsets of so many files outgrow an object's metadata.
DAMAGE = point(3, "damaged")[:-1] + b"!"
TORN = point(2, "torn")
_THINNED = {"logInterval": 10}


@dataclass(frozen=True)
class Story:
    bucket: str
    begin: Callable
    spec: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)


def train(site, steps):
    write(site.watched / EVENTS, *[header()] * (0 in steps), *map(point, steps))
    write(site.watched / "train.log", *(b"step %d\n" % step for step in steps))
    lines = (json.dumps({"step": step, "loss": 0.5}).encode() + b"\n" for step in steps)
    write(site.watched / "logs/train.jsonl", *lines)


def flush_to_files(site, steps):
    for step in steps:
        path = site.watched / f"eval/events.out.tfevents.{1_700_000_000 + step}.node-a.1.{step}"
        write(path, header(step), point(step, "eval"))


def printed(steps):
    return "".join(f"console line {step}\n" for step in steps)


def _ordinary(site, command):
    write(site.watched / "config.json", b'{"rate": 0.1}')
    write(site.watched / "metrics.json", b'{"loss": 2}')
    write(site.watched / "torn" / EVENTS, header(), point(1, "torn"), TORN[:20])
    for steps, flushes in ((range(10), range(FLUSHES - 5)), (range(10, 20), range(FLUSHES - 5, FLUSHES))):
        train(site, steps)
        flush_to_files(site, flushes)
        site.run(command, printed(steps))
    assert any("/offsets/" in key for key in site.objects()), "no offset page was written"


def _plain(site, command):
    write(site.watched / "config.json", b'{"rate": 0.1}')
    train(site, range(25))
    assert site.sync(command).returncode == 0


def _with_a_loss(site, command):
    write(site.watched / "damaged" / EVENTS, header(), point(1, "damaged"), DAMAGE, point(4, "damaged"))
    train(site, range(25))
    assert site.sync(command).returncode == 1


def _killed(site, command):
    """It holds back each series' last point, and has entries that only its backlog knows to be unsent."""
    train(site, range(25))
    write(site.watched / EVENTS, *(point(step, "warm-up") for step in range(15)))
    site.logging.refuse_with = grpc.StatusCode.UNAVAILABLE
    with site.start(command, "sync", "--follow", site.watched) as process:
        try:
            wait_for(lambda: site.logging.refused_writes and _all_but_logs_are_saved(site), "a first flush")
        finally:
            process.kill()


def _all_but_logs_are_saved(site):
    saved = [json.loads(path.read_bytes())["sinks"] for path in site.state.rglob("tallies.json")]
    sent = {name: sink.get("sentItems", 0) for sinks in saved for name, sink in sinks.items()}
    return sent.get("events") and sent.get("vertex") and sent.get("artifacts") == 2


STORIES = {
    **{kind: Story(kind, _ordinary, {"console": {"logInterval": 5}}) for kind in ("folder", "gcs", "s3")},
    "thinned": Story("gcs", _plain, _THINNED),
    "killed": Story("s3", _killed, _THINNED),
    "write-only": Story("s3-write-only", _plain),
    "shared": Story("s3", _plain, variables={"RANK": "0", "WORLD_SIZE": "2"}),
    "loss": Story("folder", _with_a_loss),
}
