"""What a team hears, and what becomes of its pods, as a policy goes from Audit through Warn to Enforce."""

import time

from runtelemetry.injection import pods
from testkit.manifests import STORAGE, job, owned_by, pod, policy, resource

RULES = {"limits": {"console": {"linesPerSecond": 5}}, "defaults": {"storage": STORAGE}}
NO_COMMAND = {"command": None}


def job_with(name, trainer):
    return job(name, {}, suspend=True, template={"spec": pod(trainer=trainer)["spec"]})


def pod_of(owner):
    name = owner["metadata"]["name"]
    body = pod(name, {"batch.kubernetes.io/job-name": name})
    return owned_by(owner, body | {"spec": owner["spec"]["template"]["spec"]})


def test_an_unlabelled_job_hears_of_a_refusal_in_each_mode_and_only_a_new_one_meets_it(tenant):
    tenant.set_policy(policy(mode="Audit", **RULES))
    audited, warnings = tenant.create(job_with("audited", NO_COMMAND))
    assert "in Enforce mode: refused: " in warnings
    assert pods.admission_of(tenant.create(pod_of(audited), "--dry-run=server")[0]) is None

    tenant.set_policy(policy(mode="Warn", **RULES))
    warned, warnings = tenant.create(job_with("warned", NO_COMMAND))
    assert "Enforce refuses a new workload for this" in warnings
    assert pods.settings_of(tenant.create(pod_of(warned))[0]).storage.url == STORAGE["url"]

    time.sleep(1)  # The API server keeps its times in whole seconds.
    tenant.set_policy(policy(mode="Enforce", **RULES))
    new, warnings = tenant.create(job_with("new", NO_COMMAND))
    assert "its pods will be refused: " in warnings
    assert "has no `command`" in tenant.refusal(pod_of(new))
    replacement = tenant.create(pod_of(audited))[0]
    assert pods.settings_of(replacement).storage.url == STORAGE["url"]
    assert "WaivedConsoleNotLimited" in [each.reason for each in pods.admission_of(replacement).notices]


def test_a_ceiling_that_the_tenant_did_not_cross_gives_no_warning(tenant):
    tenant.set_policy(policy(**RULES))
    owner, warnings = tenant.create(job_with("fine", {}))
    stored, more = tenant.create(pod_of(owner))
    assert (pods.settings_of(stored).console.lines_per_second, warnings + more) == (5, "")


def test_a_stated_entrypoint_lets_a_container_with_no_command_in(tenant):
    tenant.set_policy(policy(**RULES))
    entrypoints = [{"image": "example.test/*", "command": ["/entry.sh"]}]
    tenant.apply(resource(console={"entrypoints": entrypoints}))
    stored = tenant.create(pod(trainer=NO_COMMAND | {"args": ["a"]}))[0]
    (trainer,) = stored["spec"]["containers"]
    assert (pods.admission_of(stored).console, trainer["command"][-1], trainer["args"]) == (
        "Relay",
        "/entry.sh",
        ["a"],
    )


def test_policies_that_would_refuse_everyone_say_so_on_apply(tenant):
    tenant.set_policy(policy(allow={"storageUrls": ["s3://one"]}))
    here = {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}}
    second = policy(
        "second", namespaceSelector=here, allow={"storageUrls": ["s3://other"]}, require=["vertex"]
    )
    warnings = tenant.create(second, "--dry-run=server")[1]
    assert f"shares nothing with that of policy {tenant.namespace}" in warnings
    assert "vertex is required and no policy has a default" in warnings
