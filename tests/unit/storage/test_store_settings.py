import pytest
from pydantic import ValidationError

from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetrySpec
from runtelemetry.contract import names
from runtelemetry.contract.settings import Encryption, Identity
from runtelemetry.policy.merge import resolve
from runtelemetry.policy.settings import from_effective

KMS = {"type": "aws:kms", "keyId": "alias/runs"}


def storage_settings(stated, default=None):
    spec = RunTelemetrySpec.model_validate({"storage": {"url": "s3://runs"} | stated})
    policy = {"apiVersion": names.API_VERSION, "kind": "ClusterTelemetryPolicy", "metadata": {"name": "all"}}
    policy["spec"] = {"mode": "Enforce", "defaults": {"storage": default or {}}}
    effective = resolve(spec, [ClusterTelemetryPolicy.model_validate(policy)], "research").spec
    return from_effective(effective, Identity("research", "run")).storage


def test_addressing_and_encryption_reach_the_agent():
    storage = storage_settings({"addressing": "Virtual", "encryption": KMS})
    assert (storage.addressing, storage.encryption) == ("Virtual", Encryption("aws:kms", "alias/runs"))


def test_a_default_key_gives_way_to_what_the_tenant_chose():
    default = {"encryption": KMS}
    assert storage_settings({"encryption": {"type": "AES256"}}, default).encryption == Encryption("AES256")
    assert storage_settings({"url": "gs://runs"}, default).url == "gs://runs"


@pytest.mark.parametrize(
    ("stated", "told"),
    [
        ({"url": "gs://runs", "encryption": KMS}, "s3:// only"),
        ({"encryption": KMS | {"type": "AES256"}}, "takes no keyId"),
        ({"encryption": {"type": "kms"}}, "aws:kms"),
        ({"encryption": KMS | {"keyId": "a\nb"}}, "keyId"),
        ({"addressing": "virtual"}, "Virtual"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(stated, told):
    with pytest.raises(ValidationError, match=told):
        storage_settings(stated)
