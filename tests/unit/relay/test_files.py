import os

import pytest

from runtelemetry.relay import files


def test_the_archived_offset_is_read_back_by_any_user(tmp_path):
    assert files.read_archived(str(tmp_path)) == 0
    umask = os.umask(0o077)
    try:
        for offset in (123_456, 7):
            files.write_archived(tmp_path, offset)
            assert files.read_archived(str(tmp_path)) == offset
    finally:
        os.umask(umask)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o644]


@pytest.mark.parametrize("name", [files.ARCHIVED, f"{files.ARCHIVED}.tmp"])
@pytest.mark.parametrize("plant", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_nothing_that_the_trainer_left_in_the_folder_is_written_to(tmp_path, name, plant):
    other, folder = tmp_path / "other", tmp_path / "spool"
    other.write_text("untouched")
    folder.mkdir()
    plant(other, folder / name)
    assert files.read_archived(str(folder)) == 0
    files.write_archived(folder, 5)
    assert (other.read_text(), files.read_archived(str(folder))) == ("untouched", 5)


def test_a_folder_that_is_a_link_or_is_missing_is_left_alone(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    for name in ("link", "missing"):
        files.write_archived(tmp_path / name, 5)
    assert list(tmp_path.iterdir()) == [tmp_path / "link"]
