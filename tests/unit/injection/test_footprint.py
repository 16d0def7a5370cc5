"""A job that can run without us can run with us."""

from dataclasses import replace

import pytest

from runtelemetry.api.base import labelled_at
from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.contract.admission import Pause
from runtelemetry.contract.names import MEMORY_ALLOWANCE_VARIABLE
from runtelemetry.controller.runs.pods import read_pod
from runtelemetry.controller.watching.violations import judge
from runtelemetry.injection import pods
from runtelemetry.injection.amounts import Constraints
from runtelemetry.injection.decision import View
from testkit.manifests import STORAGE, container, job, pod, policy, resource
from tests.unit.injection.support import SURROUNDINGS, admitted, reasons

ARCH = "kubernetes.io/arch"
ONE_CORE = {"cpu": "1", "memory": "1Gi"}
NOTHING = {"cpu": "0", "memory": "0"}
REQUIRED = resource(storage=STORAGE), policy(require=["storage"])


def affinity(*terms):
    expressions = [[{"key": key, "operator": how, "values": values}] for key, how, values in terms]
    required = {"nodeSelectorTerms": [{"matchExpressions": each} for each in expressions]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}


@pytest.mark.parametrize(
    ("trainers", "agents", "notices"),
    [
        ({}, {"requests": NOTHING}, []),
        ({"requests": ONE_CORE}, {"requests": NOTHING, "limits": {"memory": "384Mi"}}, []),
        (
            {"limits": ONE_CORE},
            {side: {"cpu": "250m", "memory": "192Mi"} for side in ("requests", "limits")},
            ["RequestAdded"],
        ),
    ],
)
def test_the_agent_requests_nothing_unless_the_pod_is_guaranteed(trainers, agents, notices):
    outcome = admitted(pod(trainer={"resources": trainers}), console={})
    assert [each["resources"] for each in outcome.pod["spec"]["initContainers"]] == [agents]
    assert pods.literal_variables(pods.agent_of(outcome.pod))[MEMORY_ALLOWANCE_VARIABLE] == str(192 * 2**20)
    assert reasons(outcome) == notices


def test_a_users_own_amounts_hold():
    asked = {"requests": {"cpu": "100m"}, "limits": {"memory": "1Gi"}}
    outcome = admitted(pod(), agent={"resources": asked})
    agent = pods.agent_of(outcome.pod)
    assert agent["resources"] == asked | {"requests": {"cpu": "100m", "memory": "0"}}
    assert (pods.literal_variables(agent)[MEMORY_ALLOWANCE_VARIABLE], reasons(outcome)) == (str(2**30), [])


@pytest.mark.parametrize(("used", "parallelism"), [("0", 6), ("1", 1)], ids=["in turns", "after others"])
def test_a_guaranteed_job_that_must_wait_for_its_quota_gets_no_agent_that_would_slow_it(used, parallelism):
    cores = "4" if parallelism > 1 else "1100m"
    quota = {
        "metadata": {"name": "team"},
        "spec": {"hard": {"cpu": cores}},
        "status": {"used": {"cpu": used}},
    }
    around = replace(SURROUNDINGS, constraints=Constraints(quotas=[quota]), job=job(parallelism=parallelism))
    outcome = admitted(pod(trainer={"resources": {"limits": ONE_CORE}}), surroundings=around)
    assert reasons(outcome) == ["NoRoomForAgent"]


def test_an_agent_that_a_policy_needs_and_a_quota_has_no_room_for_is_told_and_listed():
    quota = {"metadata": {"name": "team"}, "spec": {"hard": {"cpu": "1"}}}
    around = replace(SURROUNDINGS, constraints=Constraints(quotas=[quota]))
    filling = pod(trainer={"resources": {"limits": ONE_CORE}})
    assert "NoRoomUnderPolicy" in reasons(admitted(filling, *REQUIRED, surroundings=around))

    body = job() | {"metadata": {"name": "full", "namespace": "ns", "uid": "1"}}
    body["spec"]["template"]["spec"] = filling["spec"]
    audit = ClusterTelemetryPolicy.parse(
        policy(mode="Audit", defaults={"storage": STORAGE}, require=["storage"])
    )
    ((_, violation),) = judge(body, "ns/Job/full", View(policies=[audit]), around.constraints)
    assert (violation.refused, "ResourceQuota team" in violation.message) == (False, True)


def test_a_policy_that_only_warns_does_not_turn_off_what_an_enforced_one_requires():
    strict = policy(defaults={"storage": STORAGE}, require=["storage"])
    lenient = policy("other", mode="Warn", allow={"storageUrls": ["s3://elsewhere"]})
    assert admitted(
        pod(labels={}, trainer={"resources": {"limits": {"nvidia.com/gpu": 1}}}), strict, lenient
    ).settings.storage


@pytest.mark.parametrize(("created_at", "enforced"), [(1798761599, False), (1798761600, True)])
def test_a_workload_from_before_its_namespace_was_selected_keeps_getting_pods(created_at, enforced):
    managers = [
        {"time": time, "fieldsV1": {"f:metadata": {"f:labels": {f"f:{label}": {}}}}}
        for label, time in (("team", "2027-01-01T00:00:00Z"), ("colour", "2027-06-01T00:00:00Z"))
    ]
    selecting = ClusterTelemetryPolicy.parse(policy(namespaceSelector={"matchLabels": {"team": "ml"}}))
    assert selecting.for_workload(created_at, labelled_at({"managedFields": managers})).enforced == enforced


@pytest.mark.parametrize("millicores", range(4000, 5001, 125))
def test_a_guaranteed_gang_fits_its_quota_although_the_jobs_status_lags(millicores):
    used = agents = 0
    for _ in range(4):
        quota = {
            "metadata": {"name": "team"},
            "spec": {"hard": {"cpu": f"{millicores}m"}},
            "status": {"used": {"cpu": f"{used}m"}},
        }
        around = replace(SURROUNDINGS, constraints=Constraints(quotas=[quota]), job=job(parallelism=4))
        has_agent = bool(
            admitted(pod(trainer={"resources": {"limits": ONE_CORE}}), surroundings=around).settings
        )
        used, agents = used + 1000 + 250 * has_agent, agents + has_agent
    assert used <= millicores
    assert agents == (millicores - 4000) // 250


@pytest.mark.parametrize(
    ("spec", "without_policy", "under_policy"),
    [
        ({}, True, True),
        ({"nodeSelector": {ARCH: "amd64"}, "tolerations": [{"key": ARCH, "value": "arm64"}]}, True, True),
        ({"tolerations": [{"operator": "Exists"}]}, True, True),
        (affinity(("zone", "In", ["arm64"])), True, True),
        ({"nodeSelector": {ARCH: "arm64"}}, False, False),
        (affinity((ARCH, "In", ["arm64"])), False, False),
        (affinity((ARCH, "NotIn", ["amd64"])), False, False),
        (affinity((ARCH, "In", ["amd64"]), (ARCH, "In", ["arm64"])), False, True),
        ({"tolerations": [{"key": ARCH, "value": "arm64"}]}, False, True),
    ],
)
def test_a_pod_that_is_bound_for_another_architecture_is_left_alone(spec, without_policy, under_policy):
    for outcome, is_injected in (
        (admitted(pod(**spec)), without_policy),
        (admitted(pod(**spec), *REQUIRED), under_policy),
    ):
        assert bool(pods.agent_of(outcome.pod)) == is_injected
        assert reasons(outcome) == ([] if is_injected else ["ArchitectureMissing"])


def test_a_pause_holds_for_its_image_unless_a_policy_needs_the_agent():
    def around(image):
        return replace(SURROUNDINGS, pause=Pause(image, "ErrImagePull", "not found", "uid", 0))

    outcome = admitted(pod(), surroundings=around("ours:1"))
    assert (pods.agent_of(outcome.pod), reasons(outcome)) == (None, ["InjectionPaused"])
    assert "ErrImagePull: not found" in outcome.notices[0].message
    assert admitted(pod(), surroundings=around("ours:0")).settings
    assert admitted(pod(), *REQUIRED, surroundings=around("ours:1")).settings


@pytest.mark.parametrize(
    ("trainers", "keeps_override"),
    [
        ({}, True),
        ({"seccompProfile": {"type": "RuntimeDefault"}}, True),
        ({"capabilities": {"drop": ["ALL"]}}, False),
        ({"capabilities": {"drop": ["CAP_DAC_OVERRIDE"]}}, False),
        ({"capabilities": {"drop": ["ALL"], "add": ["DAC_OVERRIDE", "IPC_LOCK"]}}, True),
    ],
)
def test_we_ask_for_nothing_that_the_trainer_has_not(trainers, keeps_override):
    for ours in admitted(pod(trainer={"securityContext": trainers}), console={}).pod["spec"][
        "initContainers"
    ]:
        context = ours["securityContext"]
        added, dropped = (set(context["capabilities"].get(key, ())) for key in ("add", "drop"))
        assert context.get("seccompProfile") == trainers.get("seccompProfile")
        assert added <= set(trainers.get("capabilities", {}).get("add", ()))
        assert ("DAC_OVERRIDE" in added or not dropped & {"ALL", "DAC_OVERRIDE"}) == keeps_override


@pytest.mark.parametrize(
    ("limits", "is_wrapped"),
    [
        ({"memory": "32Mi"}, False),
        ({"ephemeral-storage": "100Mi"}, False),
        ({"memory": "64Mi", "ephemeral-storage": "256Mi"}, True),
    ],
)
def test_a_container_with_no_room_for_the_relay_is_not_wrapped(limits, is_wrapped):
    outcome = admitted(pod(trainer={"resources": {"limits": limits}}), console={})
    assert (outcome.pod["spec"]["containers"][0]["command"] != container()["command"]) == is_wrapped
    assert reasons(outcome) == ([] if is_wrapped else ["ConsoleNotLimited"])


@pytest.mark.parametrize(
    ("storage", "excluded", "advice"),
    [
        (STORAGE, "", "add 443 to"),
        (STORAGE | {"endpoint": "http://minio:9000"}, "443", "add 9000 to"),
        (STORAGE | {"endpoint": "http://minio:9000"}, "443, 9000", None),
    ],
)
def test_a_proxy_that_ends_before_the_agent_gets_a_warning_with_the_ways_out(storage, excluded, advice):
    annotations = {"traffic.sidecar.istio.io/excludeOutboundPorts": excluded}
    body = pod(containers=[container(), container("istio-proxy")], annotations=annotations)
    messages = [notice.message for notice in admitted(body, storage=storage).notices]
    assert [advice in each and "native sidecar" in each for each in messages] == [True] * bool(advice)


def by_class(operator, *values):
    scope = {"scopeName": "PriorityClass", "operator": operator, "values": values}
    return {"scopeSelector": {"matchExpressions": [scope]}}


@pytest.mark.parametrize(
    ("scope", "counts"),
    [
        (by_class("In", "train"), True),
        (by_class("In", "serve"), False),
        (by_class("NotIn", "serve"), True),
        (by_class("Exists"), True),
        (by_class("DoesNotExist"), False),
        ({"scopes": ["NotTerminating", "NotBestEffort"]}, True),
        ({"scopes": ["Terminating", "NotBestEffort"]}, False),
        ({"scopes": ["CrossNamespacePodAffinity"]}, False),
    ],
)
def test_a_scoped_quota_counts_if_the_pod_is_in_its_scope(scope, counts):
    quota = {"metadata": {"name": "team"}, "spec": {"hard": {"requests.cpu": "1"}} | scope}
    filling = pod(trainer={"resources": {"limits": ONE_CORE}}, priorityClassName="train")
    outcome = admitted(filling, surroundings=replace(SURROUNDINGS, constraints=Constraints(quotas=[quota])))
    assert reasons(outcome) == ["NoRoomForAgent" if counts else "RequestAdded"]


@pytest.mark.parametrize("slip", [{"limits": {"memory": "256m"}}, {"requests": {"cpu": "100M"}}])
def test_amounts_with_which_no_pod_could_start_are_ignored(slip):
    outcome = admitted(pod(), agent={"resources": slip})
    assert (pods.agent_of(outcome.pod)["resources"], reasons(outcome)) == (
        {"requests": NOTHING},
        ["ResourcesIgnored"],
    )


def test_a_pod_that_only_a_policy_covers_and_is_left_alone_counts_as_uninjected_and_not_as_capped():
    rules = policy(mode="Warn", defaults={"storage": STORAGE}, limits={"console": {"linesPerSecond": 5}})
    body = pod(labels={}, trainer={"resources": {"limits": ONE_CORE | {"nvidia.com/gpu": 1}}})
    quota = {"metadata": {"name": "team"}, "spec": {"hard": {"cpu": "1"}}}
    outcome = admitted(
        body, rules, surroundings=replace(SURROUNDINGS, constraints=Constraints(quotas=[quota]))
    )
    outcome.pod["metadata"] |= {"uid": "1", "creationTimestamp": "2027-01-01T00:00:00Z"}
    assert (reasons(outcome), read_pod(outcome.pod).is_uninjected) == (["NoRoomForAgent"], True)
