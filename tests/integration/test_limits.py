"""Input far past each limit of docs/limits.md, through the commands that users type.

Each command has less memory than most of these inputs would fill, and too little CPU time for a slow refusal.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress

import pytest
from tensorboard.summary.writer.record_writer import masked_crc32c

from dev.control_plane import running_api_server
from runtelemetry.agent.discovery.tree import MAX_ENTRIES
from runtelemetry.agent.sinks.cloud_logging.entries import MAX_TEXT_BYTES
from runtelemetry.agent.sinks.vertex.batch import MAX_TAGS
from runtelemetry.contract import names
from runtelemetry.contract.checkin import MAX_CHECK_IN_BYTES
from testkit import skipping_if_unavailable
from testkit.controller import Controller
from testkit.event_files import NAME, TensorBoard, header, point, write
from testkit.fakes import pods
from testkit.fakes.cloud_logging import FakeCloudLogging
from testkit.fakes.vertex import PROJECT, REGION, FakeVertex

MIB = 2**20
MEMORY_BYTES = 256 * MIB
CPU_SECONDS = 20
HUGE_BYTES = 300 * MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers mmap only on Linux")


def capped(*command):
    # Threads' stacks count as data, and libraries start a thread for each core.
    limits = (f"--data={MEMORY_BYTES}", f"--cpu={CPU_SECONDS}", f"--stack={MIB}")
    return ["prlimit", *limits, "env", "OPENBLAS_NUM_THREADS=1", *map(str, command)]


@pytest.fixture
def runtelemetry(tmp_path):
    def call(*words, **options):
        done = subprocess.run(
            capped(sys.executable, "-m", "runtelemetry", *words),
            cwd=tmp_path,
            env=os.environ | {"XDG_STATE_HOME": f"{tmp_path}/state"},
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )
        assert "MemoryError" not in f"{done.stdout}{done.stderr}"
        return done

    return call


@pytest.fixture
def watched(tmp_path):
    return tmp_path / "watched"


@pytest.fixture
def sync(runtelemetry, tmp_path, watched):
    """Returns the summary of a sync that must report a loss."""

    def call(**spec):
        (tmp_path / "rt.json").write_text(json.dumps(pods.resource(spec=spec)))
        done = runtelemetry("sync", "-f", "rt.json", "--name", "run", watched)
        assert done.returncode == 1, done
        return done.stdout

    return call


@pytest.fixture
def vertex(monkeypatch):
    with FakeVertex() as fake:
        monkeypatch.setenv(names.VERTEX_ENDPOINT_VARIABLE, fake.endpoint)
        yield fake


@pytest.fixture
def cloud_logging(monkeypatch):
    with FakeCloudLogging() as fake:
        monkeypatch.setenv(names.LOGGING_ENDPOINT_VARIABLE, fake.endpoint)
        yield fake


def lengthen(path, size):
    """With zeros that take no room on the disk."""
    os.truncate(path, path.stat().st_size + size)


def test_the_cap_on_memory_holds():
    done = subprocess.run(capped(sys.executable, "-c", f"bytes({HUGE_BYTES})"), capture_output=True)
    assert b"MemoryError" in done.stderr


def test_a_huge_record_is_stepped_over(sync, watched, vertex, tmp_path):
    length = HUGE_BYTES.to_bytes(8, "little")
    write(watched / NAME, header(), point(0), length, masked_crc32c(length).to_bytes(4, "little"))
    lengthen(watched / NAME, HUGE_BYTES + 4)
    write(watched / NAME, point(1))
    summary = sync(
        storage={"url": f"file://{tmp_path}/bucket", "path": "run"},
        vertex={"project": PROJECT, "region": REGION, "tensorboard": vertex.add_instance()},
    )
    assert summary.count(f"LOST, oversized: 1 item (314.6 MB): {NAME}") == 2
    assert TensorBoard(f"{tmp_path}/bucket/run").steps() == [0, 1]
    assert vertex.scalars() == {("default", "loss"): {0: 0, 1: 1}}


def test_tags_past_the_limit_are_counted(sync, watched, vertex):
    tags = [f"tag-{number}" for number in range(MAX_TAGS + 500)]
    write(watched / NAME, header(), *(point(0, tag) for tag in tags), point(1, tags[0]))
    summary = sync(vertex={"project": PROJECT, "region": REGION, "tensorboard": vertex.add_instance()})
    assert "LOST, too-many-tags: 500 items" in summary
    scalars = vertex.scalars()
    assert (len(scalars), scalars["default", tags[0]]) == (MAX_TAGS, {0: 0, 1: 1})


def test_a_huge_log_line_is_cut_and_costs_no_other_line(sync, watched, cloud_logging):
    log = watched / "logs/train.jsonl"
    write(log, b'{"step": 0}\n', b"x" * MIB)
    lengthen(log, HUGE_BYTES)
    write(log, b'\n{"step": 1}\n')
    assert "LOST, too-large: 1 item (315.4 MB): logs/train.jsonl" in sync(cloudLogging={"project": PROJECT})
    assert sorted(cloud_logging.payloads(), key=str) == ["x" * MAX_TEXT_BYTES, {"step": 0}, {"step": 1}]


def test_a_huge_console_line_passes_whole(runtelemetry, tmp_path):
    (tmp_path / "rt.json").write_text(json.dumps(pods.resource(spec={"console": {"level": "INFO"}})))
    trainer = f"head -c {HUGE_BYTES} /dev/zero; echo; echo DEBUG held back"
    with subprocess.Popen(["wc", "-c"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as counter:
        done = runtelemetry("run", "-f", "rt.json", "--", "sh", "-c", trainer, stdout=counter.stdin)
        assert (done.returncode, int(counter.communicate()[0])) == (0, HUGE_BYTES + 1)
    assert "held back 1 line" in done.stderr


def test_a_data_set_in_a_watched_path_does_not_stop_the_logs(sync, watched, cloud_logging):
    write(watched / "logs/train.jsonl", b'{"step": 0}\n')
    for number in range(MAX_ENTRIES + 10_000):
        if number % 1000 == 0:
            write(original := watched / f"data/{number}")
        else:
            os.link(original, f"{watched}/data/{number}")  # much quicker than a new file
    assert "LOST, too many files: 1 item: data" in sync(cloudLogging={"project": PROJECT})
    assert cloud_logging.payloads() == [{"step": 0}]


ALIASES = "".join(f"a{level}: &a{level} [{f'*a{level - 1}, ' * 9}]\n" for level in range(1, 12))


@pytest.mark.parametrize(
    ("text", "zeros", "refusal"),
    [
        ("", HUGE_BYTES, "is larger than 32 MiB; split it"),
        ("- " * MIB, 0, "is nested more than 100 deep"),
        (f"a0: &a0 [x]\n{ALIASES}", 0, "expands to over 2,000,000 values"),
    ],
    ids=["size", "depth", "aliases"],
)
def test_a_manifest_past_a_limit_is_refused(runtelemetry, tmp_path, text, zeros, refusal):
    (tmp_path / "rt.yaml").write_text(text)
    lengthen(tmp_path / "rt.yaml", zeros)
    done = runtelemetry("explain", "-f", "rt.yaml")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"rt.yaml {refusal}" in done.stderr


def test_a_huge_check_in_is_refused_and_the_next_is_heard(tmp_path):
    with skipping_if_unavailable(), running_api_server() as cluster:
        controller = Controller(cluster, tmp_path)
        controller.command = capped(*controller.command)
        manifest = pods.resource(namespace := cluster.new_namespace())
        cluster.apply(manifest, pod := pods.admitted(pods.job_pod(namespace), manifest))
        with controller.running():
            token = controller.token_of(pod)
            # With no stated length. The controller may hang up before all of it is sent.
            with suppress(OSError):
                controller.post(token, (b" " * MIB for _ in range(HUGE_BYTES // MIB)))
            assert controller.metric("runtelemetry_check_ins_total", code="413") == 1
            code, refusal = controller.post(token, None, {"Content-Length": str(HUGE_BYTES)})
            assert (code, str(MAX_CHECK_IN_BYTES) in refusal.decode()) == (413, True)
            assert controller.check_in(token, pods.record()).next_seconds
