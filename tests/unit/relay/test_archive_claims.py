"""The relay says of the archive only what it knows."""

import pytest

from runtelemetry.relay import files, spool
from runtelemetry.relay.spool import Recorder

NONE_YET = "storage has acknowledged none of the console yet"


def recorder_of(folder, size):
    recorder = Recorder(str(folder), find_checkpoints=False)
    for _ in range(size // 100):
        recorder.record(0, b"x" * 99 + b"\n")
    return recorder


@pytest.mark.parametrize(
    ("archived", "claim"),
    [
        (None, NONE_YET),
        (300, "storage has the console but for its last 700 bytes"),
        (1000, "they are archived in storage"),
        (5000, NONE_YET),
    ],
)
def test_the_claim_follows_what_storage_has_acknowledged(tmp_path, archived, claim):
    recorder = recorder_of(tmp_path, 1000)
    if archived:
        files.write_archived(tmp_path, archived)
    assert recorder.describe_archive() == claim


def test_an_earlier_commands_acknowledgement_does_not_count(tmp_path):
    recorder_of(tmp_path, 1000).finish(0, 0)
    files.write_archived(tmp_path, 1000)
    assert recorder_of(tmp_path, 1000).describe_archive() == NONE_YET


def test_what_the_spool_gave_up_is_called_lost_even_once_storage_has_caught_up(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 100)
    files.write_archived(tmp_path, 100)
    recorder = recorder_of(tmp_path, 100 * (spool.MAX_SEGMENTS + 3))
    files.write_archived(tmp_path, 100 * (spool.MAX_SEGMENTS + 3))
    assert recorder.describe_archive().startswith("200 bytes of the console could not be kept")


def test_with_no_spool_everything_is_called_lost(tmp_path):
    (tmp_path / "file").touch()
    assert recorder_of(tmp_path / "file", 1000).describe_archive().startswith("1000 bytes")
