"""A pod that was valid stays valid, and policy has no way round it."""

import json

import pytest

from dev.tools import KUBERNETES, OLDEST_KUBERNETES
from runtelemetry.contract import names
from runtelemetry.injection import pods
from testkit import wait_for
from testkit.manifests import STORAGE, container, job, pod, policy, resource

KUBERNETES_VERSIONS = [KUBERNETES, OLDEST_KUBERNETES]
EVERYTHING = resource(storage=STORAGE | {"credentialsSecret": "keys"}, console={"logInterval": 10})
ONE_CORE = {"cpu": "1", "memory": "1Gi"}
SIZED = {"resources": {"limits": ONE_CORE}}


def core(kind, **spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "bounds"}, "spec": spec}


def set_quota(tenant, **hard):
    hard = {key.replace("_", "."): amount for key, amount in hard.items()}
    tenant.apply(core("ResourceQuota", hard=hard))
    status = {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}}  # as the quota controller would
    tenant.kubectl(
        "patch", "quota", "bounds", "--subresource=status", "--type=merge", "-p", json.dumps(status)
    )


def injected(tenant, body, *flags):
    stored, warnings = tenant.create(body, *flags)
    assert pods.settings_of(stored), warnings
    return stored


def test_a_resource_and_its_pods_applied_together_are_injected(tenant):
    def pair(name, key):
        return resource(name, storage=STORAGE, selector={"matchLabels": {"a": name}}), pod(name, {key: name})

    pairs = (pair(f"r{n}", "a" if n % 2 else names.NAME_LABEL) for n in range(20))
    tenant.apply(*(body for each in pairs for body in each))
    stored = tenant.cluster.get("pods", "--namespace", tenant.namespace)["items"]
    assert {pods.settings_of(each).resource for each in stored} == {f"r{n}" for n in range(20)}


def test_a_dry_run_is_injected_and_the_agent_has_no_api_token(tenant):
    tenant.apply(EVERYTHING)
    stored = injected(tenant, pod(), "--dry-run=server")
    ours = [mount["name"] for each in stored["spec"]["initContainers"] for mount in each["volumeMounts"]]
    theirs = [mount["name"] for mount in stored["spec"]["containers"][0]["volumeMounts"]]
    assert [any(name.startswith("kube-api-access") for name in mounts) for mounts in (ours, theirs)] == [
        False,
        True,
    ]


def test_a_restricted_pod_stays_restricted(new_tenant):
    tenant = new_tenant({"pod-security.kubernetes.io/enforce": "restricted"})
    tenant.apply(EVERYTHING)
    context = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    assert "violates PodSecurity" in tenant.refusal(pod())
    injected(tenant, pod(trainer={"securityContext": context}))


def test_a_baseline_pod_stays_baseline(new_tenant):
    tenant = new_tenant({"pod-security.kubernetes.io/enforce": "baseline"})
    tenant.apply(EVERYTHING)
    injected(tenant, pod())


def test_a_guaranteed_pod_under_a_quota_stays_both(tenant):
    tenant.apply(resource(**EVERYTHING["spec"], agent={"resources": {"requests": {"cpu": "50m"}}}))
    set_quota(tenant, limits_cpu="8", limits_memory="8Gi", requests_cpu="8", requests_memory="8Gi")
    assert injected(tenant, pod(trainer=SIZED))["status"]["qosClass"] == "Guaranteed"


@pytest.mark.parametrize(
    ("resources", "qos_class"),
    [({}, "BestEffort"), ({"requests": {"cpu": "100m"}, "limits": ONE_CORE}, "Burstable")],
)
def test_a_pod_keeps_its_class_and_hears_nothing(tenant, resources, qos_class):
    tenant.apply(EVERYTHING)
    stored, warnings = tenant.create(pod(trainer={"resources": resources}))
    assert (bool(pods.agent_of(stored)), stored["status"]["qosClass"], warnings) == (True, qos_class, "")


def test_pods_that_exactly_fill_a_quota_of_requests_and_limits_are_injected(tenant):
    disk = {"type": "Container", "default": {"ephemeral-storage": "1Gi"}}
    tenant.apply(EVERYTHING, core("LimitRange", limits=[disk]))
    hard = {"requests.ephemeral-storage": "2Gi", "limits_cpu": "2", "limits_memory": "2Gi"}
    set_quota(tenant, requests_cpu="200m", requests_memory="2Gi", **hard)
    trainer = {"resources": {"requests": {"cpu": "100m"}, "limits": ONE_CORE}}
    for name in ("first", "second"):
        injected(tenant, pod(name, trainer=trainer))
    assert "exceeded quota" in tenant.refusal(pod(trainer=trainer))


def test_a_jobs_owner_hears_of_a_request_that_a_limit_range_forces(tenant):
    tenant.apply(EVERYTHING, core("LimitRange", limits=[{"type": "Container", "default": ONE_CORE}]))
    assert "adds a request of 250m of cpu and 192Mi of memory" in tenant.create(job())[1]


def test_a_quota_with_no_room_costs_the_telemetry_and_not_the_pod(tenant):
    tenant.apply(EVERYTHING)
    set_quota(tenant, limits_cpu="1")
    stored, warnings = tenant.create(pod(trainer=SIZED))
    assert pods.agent_of(stored) is None
    assert "ResourceQuota bounds has no room" in warnings


@pytest.mark.parametrize(
    "rule",
    [
        {"type": "Container", "min": {"cpu": "500m", "memory": "512Mi"}},
        {"type": "Container", "max": {"cpu": "100m", "memory": "100Mi"}},
        {"type": "Container", "default": ONE_CORE, "maxLimitRequestRatio": {"cpu": "1", "memory": "1"}},
    ],
)
def test_the_agent_fits_a_limit_range(tenant, rule):
    agent = {"resources": {"requests": {"cpu": "50m"}}}
    tenant.apply(resource(**EVERYTHING["spec"], agent=agent), core("LimitRange", limits=[rule]))
    injected(tenant, pod(trainer={} if "min" not in rule else SIZED))


def test_a_pod_at_a_limit_ranges_maximum_still_starts(tenant):
    tenant.apply(EVERYTHING, core("LimitRange", limits=[{"type": "Pod", "max": ONE_CORE}]))
    assert "no room" in tenant.create(pod(trainer=SIZED))[1]


@pytest.mark.parametrize(
    "limit_range", [[], [core("LimitRange", limits=[{"type": "Container", "default": ONE_CORE}])]]
)
def test_pod_level_resources_that_are_fully_used(tenant, limit_range):
    tenant.apply(EVERYTHING, *limit_range)
    whole = {"requests": ONE_CORE, "limits": ONE_CORE}
    # An older server drops the field, and the pod is then an ordinary one.
    injected(tenant, pod(trainer=SIZED, resources=whole), "--validate=false")


def test_a_copy_of_an_injected_pod_gets_one_agent(tenant):
    tenant.apply(EVERYTHING)
    first = injected(tenant, pod(trainer={"envFrom": [{"secretRef": {"name": "s"}}]}))
    metadata = {
        "name": "run",
        "labels": first["metadata"]["labels"],
        "annotations": first["metadata"]["annotations"],
    }
    copy = injected(tenant, first | {"metadata": metadata | {"name": "copy"}})
    assert copy["spec"]["containers"][0]["command"] == first["spec"]["containers"][0]["command"]
    assert [each["name"] for each in copy["spec"]["initContainers"]] == [names.AGENT_CONTAINER]


def test_a_jobs_owner_hears_its_pods_warnings(tenant):
    assert "names RunTelemetry rt, which is not in this namespace" in tenant.create(job())[1]


def test_a_pod_under_an_enforced_policy_cannot_be_edited_out_of_it(tenant):
    rules = {
        "podSelector": {"matchLabels": {"kind": "training"}},
        "limits": {"console": {"linesPerSecond": 5}},
    }
    tenant.set_policy(policy(**rules))
    injected(tenant, pod(labels={"kind": "training"}))
    edits = [
        ("label", "pod", "run", f"{names.NAME_LABEL}-"),
        ("label", "pod", "run", "kind-"),
        ("annotate", "pod", "run", f"{names.ADMISSION_ANNOTATION}-"),
        ("set", "image", "pod/run", f"{names.AGENT_CONTAINER}=other:1"),
    ]
    for edit in edits:
        assert "create a new pod instead" in tenant.kubectl(*edit, check=False).stderr
    tenant.kubectl("label", "pod", "run", "unrelated=fine")
    tenant.set_policy(policy(mode="Audit", **rules))
    tenant.kubectl(*edits[0])


def test_a_second_container_that_cannot_be_limited_is_refused(tenant):
    tenant.set_policy(policy(limits={"console": {"linesPerSecond": 5}}))
    body = pod(containers=[container(), container("printer", command=None)])
    assert "container printer has no `command`" in tenant.refusal(body)


def test_a_sidecar_that_an_old_webhook_strips_is_refused_clearly(tenant, stripping_webhook):
    tenant.apply(resource(storage=STORAGE))
    stripping_webhook(tenant)

    def attempt():
        return tenant.kubectl(
            "create", "--dry-run=server", "--filename=-", stdin=json.dumps(pod()), check=False
        ).stderr

    wait_for(lambda: "another webhook removed restartPolicy" in attempt(), "the refusal")
    tenant.apply(EVERYTHING)  # With the relay's hook, the API server notices before we can.
    assert "lifecycle: Forbidden: may not be set for init containers without restartPolicy" in attempt()
