import json
from datetime import datetime

import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given
from hypothesis import strategies as st

from runtelemetry.agent.discovery.files import Root, WatchedFile
from runtelemetry.agent.pipeline.position import START
from runtelemetry.agent.processors import log_lines as lines
from runtelemetry.agent.sinks.cloud_logging import entries
from runtelemetry.agent.sources.lines import LineSource
from runtelemetry.contract.settings import CloudLogging, Identity, Settings
from testkit.fakes.cloud_logging import LOG_NAME, MAX_ENTRY_BYTES
from testkit.reading import Ranges, records_of

SETTINGS = Settings(Identity("ns", "run"), (), cloud_logging=CloudLogging("proj"))
NOW = 1_800_000_000  # 2027-01-15T08:00:00Z


def entry_for(line):
    text = lines.text_of(line)
    entry, _ = entries.make_entry(
        entries.make_origin(SETTINGS, "log"), "id", NOW, text, lines.fields_of(text)
    )
    request = entries.make_request(SETTINGS, [entry]).SerializeToString()
    return entries.WriteRequest.FromString(request).entries[0]


@pytest.mark.parametrize(
    ("fields", "severity"),
    [
        ({}, lines.INFO),
        ({"severity": "Warning"}, lines.WARNING),
        ({"levelname": "CRITICAL"}, lines.CRITICAL),
        ({"level": " err "}, lines.ERROR),
        ({"level": 10}, lines.DEBUG),
        ({"severity": 500}, lines.ERROR),
        ({"level": 3, "lvl": "fatal"}, lines.CRITICAL),
        ({"level": {"of": "a game"}}, lines.INFO),
    ],
)
def test_severity(fields, severity):
    assert lines.severity_of(fields) == severity


@pytest.mark.parametrize(
    "value",
    [
        "2027-01-15T07:59:59.5Z",
        "2027-01-15t07:59:59.500000000z",
        "2027-01-15T08:59:59.500+0100",
        "2027-01-15 07:59:59.5 UTC",
        datetime.fromtimestamp(NOW - 1).strftime("%Y-%m-%d %H:%M:%S,500"),
        "1799999999.5",
        1_799_999_999.5,
        1_799_999_999_500,
        1_799_999_999_500_000,
        1_799_999_999_500_000_000,
    ],
)
def test_times_as_loggers_spell_them(value):
    assert lines.time_of({"time": 0.25, "ts": value}, NOW) == NOW - 0.5


@pytest.mark.parametrize(
    "value", [0.25, None, [1], "noon", "0001-01-01", float("nan"), 10**400, NOW + 86_400, NOW - 30 * 86_400]
)
def test_a_time_that_cloud_logging_would_not_store_is_not_used(value):
    assert lines.time_of({"timestamp": value}, NOW) is None


def test_numbers_that_json_or_a_double_cannot_hold_become_text():
    entry = entry_for(b'{"loss": NaN, "norm": [-Infinity, 1e999], "seed": 9007199254740993, "big": 1e300}')

    assert MessageToDict(entry.json_payload) == {
        "loss": "NaN",
        "norm": ["-Infinity", "Infinity"],
        "seed": "9007199254740993",
        "big": 1e300,
    }


@pytest.mark.parametrize("depth", range(20, 40))
def test_no_depth_makes_a_request_that_protobuf_cannot_read(depth):
    line = b'{"a":' * depth + b"1" + b"}" * depth
    entry = entry_for(line)

    assert entry.text_payload == line.decode() or MessageToDict(entry.json_payload) == json.loads(line)


def test_an_object_that_only_fits_as_text_arrives_whole():
    line = json.dumps({"mask": [0] * 50_000})

    assert entry_for(line.encode()).text_payload == line


values = st.recursive(
    st.none() | st.booleans() | st.text() | st.integers(-(2**53), 2**53) | st.floats(-1e308, 1e308),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)
keys = st.sampled_from(["step", "level", "time", "event_type", "job_name", "tag", "loss"]) | st.text()


@given(st.dictionaries(keys, values, max_size=5))
def test_any_object_arrives_unchanged(fields):
    entry = entry_for(json.dumps(fields).encode())

    assert entry.HasField("json_payload") and MessageToDict(entry.json_payload) == fields
    assert (
        lines.point_of(WatchedFile(Root(""), "log", "log"), json.dumps(fields).encode(), NOW) is None
        or "step" in fields
    )
    assert lines.time_of(fields, NOW) is None or "time" in fields


@given(st.binary(min_size=1, max_size=8), st.sampled_from([1, 300_000]))
def test_any_bytes_make_an_entry_that_fits(piece, times):
    assert entry_for(piece * times).ByteSize() <= MAX_ENTRY_BYTES


@given(st.text(), st.sampled_from([1, 600]))
def test_any_name_makes_a_valid_log(name, times):
    assert LOG_NAME.fullmatch(
        entries.LogEntry.FromString(entries.make_origin(SETTINGS, name * times)).log_name
    )


@given(st.lists(st.lists(st.sampled_from([b"\n", b"\r\n", b"[", b"a", b" "])).map(b"".join), max_size=6))
def test_however_a_file_grows_it_is_read_as_the_same_lines(writes):
    found, position = [], START
    for count in range(len(writes) + 2):
        chunks = Ranges(b"".join(writes[:count])).chunks(position, LineSource(), final=count > len(writes))
        found += records_of(chunks)
        position = chunks[-1].end if chunks else position

    assert found == b"".join(writes).splitlines(keepends=True)


@pytest.mark.parametrize(
    "fields",
    [
        {
            "text": "",
            "record": {"level": {"name": "ERROR", "no": 40}, "time": {"repr": "", "timestamp": NOW - 5}},
        },
        {"record": {"level": {"name": "MY_LEVEL", "no": 40}, "time": {"repr": "2027-01-15 07:59:55+00:00"}}},
        {"log": {"level": "error"}, "@timestamp": "2027-01-15T07:59:55Z"},
    ],
    ids=["loguru", "loguru with a level of its own", "ecs"],
)
def test_a_level_and_a_time_are_found_where_loggers_nest_them(fields):
    assert (lines.severity_of(fields), lines.time_of(fields, NOW)) == (lines.ERROR, NOW - 5)
