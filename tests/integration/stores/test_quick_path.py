"""A burst of small requests goes through obstore, and must give just what boto3 gives."""

import subprocess
import sys

import pytest

from runtelemetry.stores.layout import INDEX
from testkit.buckets import limited_credentials
from testkit.fakes.s3 import MIB
from testkit.http import Response
from testkit.proxy import refusal
from testkit.stores import in_burst

pytestmark = pytest.mark.usefixtures("short_burst")


def is_quick(call):
    return "obstore" in call.headers["user-agent"]


def clients(proxy):
    """Whether each request from now on is a quick one."""
    seen = []
    proxy.rules.insert(0, lambda call: seen.append(is_quick(call)))
    return seen


def test_small_requests_take_the_quick_path_and_others_do_not(imitation):
    proxy = imitation()
    store = in_burst(proxy.open())
    store.put("large", bytes(MIB + 1))
    seen = clients(proxy)
    store.put("a/small", b"small")
    assert (store.get("a/small"), len([*store.list("a/"), *store.folders("")])) == (b"small", 3)
    entry = store.put(f"a/{INDEX}entry", b"")
    assert list(store.list(f"a/{INDEX}")) == [entry]
    assert seen == [True] * 6
    seen.clear()
    store.put("large", bytes(MIB))
    store.put("marker/", b"")
    store.put("tab\there", b"tab")
    assert [each.key for each in store.list("a/sm")] == ["a/small"]
    assert seen == [False] * 4
    assert [each.key for each in store.list("marker/")] == ["marker/"]
    assert [each.key for each in store.list("")][-5:-4] == ["tab\there"]


@pytest.mark.parametrize("answer", [refusal(403, "No"), refusal(500, "No"), Response(200, b"<odd")])
def test_what_obstore_cannot_do_goes_through_boto3(imitation, answer):
    proxy = imitation(lambda call: answer if is_quick(call) else None)
    store, seen = in_burst(proxy.open()), clients(proxy)
    for number in range(9):
        store.put(f"a/{number}", b"data")
        assert len(list(store.list("a/"))) == number + 1
    assert 0 < sum(seen) <= 6


def test_damage_on_the_quick_path_is_mended(imitation):
    def damage(call):
        call.body = call.body.replace(b"good", b"evil") if is_quick(call) else call.body

    proxy = imitation(damage)
    store, seen = in_burst(proxy.open()), clients(proxy)
    stored = store.put("file", b"good", create_only=True)
    assert (proxy.direct.get("file"), proxy.direct.head("file"), seen[-2:]) == (
        b"good",
        stored,
        [True, False],
    )


def test_where_a_tag_is_no_md5_writes_stay_with_boto3(imitation):
    proxy = imitation(lambda call: call.afterwards.append(lambda _: Response(200, headers={"ETag": '"kms"'})))
    seen = clients(proxy)
    in_burst(in_burst(proxy.open()))
    assert seen == [False] * 8


def test_the_quick_path_has_the_credentials_and_endpoint_of_boto3(imitation, minio, monkeypatch):
    elsewhere, proxy, signed = imitation(), imitation(), set()
    for name, value in limited_credentials(minio, ["s3:*"]).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", elsewhere.endpoint)
    proxy.rules.append(
        lambda call: signed.add(
            (call.headers["authorization"].split(",")[0], call.headers.pop("x-amz-security-token"))
        )
    )
    seen = clients(proxy)
    in_burst(proxy.open())
    assert (len(signed), set(seen), elsewhere.requests) == (1, {False, True}, [])


def test_a_few_requests_do_not_load_obstore(minio, bucket):
    program = f"""
import sys
from runtelemetry.stores import open_store
store = open_store("s3://{bucket}", "{minio.endpoint}")
for _ in range(20):
    store.get(store.put("key", b"data").key)
sys.exit("obstore" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
