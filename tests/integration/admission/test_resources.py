from dev.tools import KUBERNETES, OLDEST_KUBERNETES
from testkit.manifests import STORAGE, pod, policy, resource

KUBERNETES_VERSIONS = [KUBERNETES, OLDEST_KUBERNETES]


def test_cel_refuses_each_bad_value_with_its_field_and_remedy(tenant):
    spec = {"logInterval": 0, "flushInterval": "10", "paths": ["logs"], "storage": {"url": "bucket"}}
    refusal = tenant.refusal(resource(**spec, vertex={"region": "us-central1-a"}))
    assert "denied the request" not in refusal  # so it holds with the webhook down
    for field in ("logInterval", "flushInterval", "paths[0]", "storage.url", "vertex.region"):
        assert f"spec.{field}: Invalid value" in refusal
    assert "must be a time with its unit, such as 10s or 2m" in refusal


def test_an_unknown_placeholder_is_refused_with_the_nearest(tenant):
    refusal = tenant.refusal(resource(storage=STORAGE | {"path": "{run_name}/{rnak}"}))
    assert "spec.storage.path: {rnak} is not a placeholder here; did you mean {rank}?" in refusal


def test_the_forms_that_people_type_are_accepted(tenant):
    console = {"level": "info", "progressInterval": "Never", "logInterval": "10 and 1m30s"}
    vertex = {"project": "my-project", "tensorboard": 1234567890123456789}
    stored, warnings = tenant.create(
        resource(console=console, vertex=vertex, logInterval="100", paths=["/a/.b/"])
    )
    assert (stored["spec"]["vertex"], warnings) == (vertex, "")


def test_a_policy_refuses_and_clamps_on_apply(tenant):
    tenant.set_policy(policy(allow={"storageUrls": ["s3://bucket"]}, limits={"minFlushInterval": "5s"}))
    assert "does not allow; use s3://bucket" in tenant.refusal(resource(storage={"url": "s3://bucket-b"}))
    _, warnings = tenant.create(resource(storage=STORAGE, flushInterval="1s"))
    assert f"flushInterval is 1s; policy {tenant.namespace} limits it to 5s" in warnings


def test_a_later_policy_refuses_the_pod_but_not_the_resources_upkeep(tenant):
    tenant.apply(resource(storage=STORAGE))
    tenant.set_policy(policy(allow={"storageUrls": ["s3://other"]}))
    assert "does not allow; use s3://other" in tenant.refusal(pod())
    assert tenant.kubectl("annotate", "rt", "rt", "note=kept", check=False).returncode == 0


def test_kubectl_explains_the_fields(tenant):
    assert (
        "Each pod's folder below the url"
        in tenant.kubectl("explain", "runtelemetries.spec.storage.path").stdout
    )
