import pytest

from runtelemetry.contract.settings import Identity, Storage
from runtelemetry.stores import layout

IDENTITY = Identity("research", "llama", rank=3, pod="tfevents-3", pod_uid="0123456789")


@pytest.mark.parametrize(
    ("path", "folder"),
    [
        ("{namespace}/{run_name}/rank-{rank}", "research/_runtelemetry"),
        ("teams/{namespace}/runs/{run_name}/x", "teams/research/runs/_runtelemetry"),
        ("{run_name}/{namespace}", "_runtelemetry"),
    ],
)
def test_staging_is_in_the_folder_that_a_namespace_shares(path, folder):
    assert layout.staging(Storage("s3://b", path), IDENTITY).folder == folder


def test_a_record_is_recognised_and_does_not_look_like_events():
    key = layout.record_key(Storage("s3://b", "{run_name}"), IDENTITY)
    assert key == "llama/_runtelemetry/tf-events-3.01234567/record.json"
    assert layout.is_record(key)
    assert not layout.is_record("llama/results/x/record.json")


def test_event_objects_sort_by_number_and_after_other_tools_files():
    keys = [layout.events_keys("run").key(number) for number in (0, 9, 10, 1_800_000_000_000_000)]
    assert ["run/events.out.tfevents.9999999999.host", *keys] == sorted(
        [*keys, "run/events.out.tfevents.9999999999.host"]
    )
    assert [layout.events_keys("run").number(key) for key in (keys[2], f"{keys[2]}.bak")] == [10, None]
