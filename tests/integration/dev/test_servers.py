import json
import os

import pytest

from dev import UnavailableError
from dev.processes import run
from testkit import skipping_if_unavailable


def test_a_bare_kubectl_reaches_no_cluster(tool):
    done = run(tool("kubectl"), "get", "--raw=/version", check=False)
    assert os.environ["AWS_ENDPOINT_URL"].removeprefix("http://") in done.stderr
    assert "refused" in done.stderr


def test_minio_keeps_an_object(minio, bucket):
    minio.client.put_object(Bucket=bucket, Key="a/b", Body=b"abc")
    assert minio.sizes(bucket) == {"a/b": 3}


def test_a_service_account_is_recognised_and_has_no_rights(api_server):
    namespace = api_server.new_namespace()
    account = api_server.as_service_account(namespace, "default")
    review = {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenReview",
        "spec": {"token": account.token},
    }
    answer = json.loads(api_server.kubectl("create", "-f-", "-ojson", stdin=json.dumps(review)).stdout)
    assert answer["status"]["user"]["username"] == f"system:serviceaccount:{namespace}:default"
    assert "Forbidden" in account.kubectl("get", "pods", check=False).stderr


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_what_is_unavailable_skips_but_fails_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome, match="no root"), skipping_if_unavailable():
        raise UnavailableError("no root")
