"""Keys that come late or are replaced, and credentials that may not overwrite."""

import json
import os

import pytest

from runtelemetry.contract import names
from runtelemetry.contract.settings import Identity, Settings, Storage
from runtelemetry.stores import open_store
from testkit.buckets import limited_credentials
from testkit.event_files import NAME, header, point, write
from testkit.fakes.gcs import EVERYTHING
from testkit.pod import Pod


@pytest.fixture
def start(tmp_path):
    def start(url, endpoint):
        write(tmp_path / "logs" / NAME, header(), point(0))
        identity, paths = Identity("team", "run", pod="pod"), (str(tmp_path / "logs"),)
        return Pod(
            Settings(
                identity, paths, storage=Storage(url, "run", endpoint), state_dir=str(tmp_path / "state")
            )
        )

    return start


@pytest.fixture
def set_secret(tmp_path, monkeypatch):
    folder = tmp_path / "secret"
    folder.mkdir()
    monkeypatch.setattr(names, "CREDENTIALS_DIR", str(folder))
    monkeypatch.setenv(names.SECRET_NAME_VARIABLE, "s3-keys")
    monkeypatch.setenv("AWS_SDK_UA_APP_ID", tmp_path.name)  # A client is shared for as long as these stay.

    def set_secret(keys):
        for name, value in keys.items():
            (folder / "..new").write_text(f"{value}\n")
            (folder / "..new").replace(folder / name)

    return set_secret


def test_a_secret_that_comes_late_is_named_and_then_used(minio, start, set_secret, monkeypatch):
    url, keys = f"s3://{minio.new_bucket()}", limited_credentials(minio, allow=["s3:*"])
    for name in keys.keys() & os.environ.keys():
        monkeypatch.delenv(name)
    pod = start(url, minio.endpoint)
    record = pod.flush()
    assert "Secret s3-keys" in record.sinks["events"].last_error and "Secret s3-keys" in record.notes[0]
    set_secret(keys)
    record = pod.finish()
    assert record.sinks["events"].whole and record.sinks["events"].sent_items == 2 and not record.notes


def test_new_keys_are_used_before_the_old_ones_fail(minio, set_secret):
    set_secret(limited_credentials(minio, allow=["s3:PutObject"]))
    store = open_store(f"s3://{minio.new_bucket()}", minio.endpoint)
    store.put("key", b"data")
    set_secret(limited_credentials(minio, allow=["s3:*"]))
    assert store.get("key") == b"data"


def test_a_final_record_is_stored_where_nothing_may_be_overwritten(gcs, start):
    url = f"gs://{gcs.new_bucket(permissions=EVERYTHING - {'objects.delete'})}"
    pod = start(url, gcs.endpoint)
    pod.flush()
    pod.finish()
    store = open_store(url, gcs.endpoint)
    records = (each.key for each in store.list("run/_runtelemetry/") if each.key.endswith(".json"))
    first, *_, last = (json.loads(store.get(key)) for key in records)
    assert (first.get("final"), last["final"], last["sinks"]["events"]["sentItems"]) == (None, True, 2)
