"""The chart, installed by the real Helm on real API servers. No pod runs, so the webhook is always down."""

import asyncio
import base64
import json
import re
import shutil
from functools import partial
from itertools import pairwise

import pytest
import yaml

from dev.control_plane import running_api_server
from dev.node.release import CHART
from dev.processes import run
from dev.tools import KUBERNETES, OLDEST_KUBERNETES
from runtelemetry import certificates, kube
from runtelemetry.contract import names
from testkit import skipping_if_unavailable, wait_for
from testkit.certificates import self_signed

NAMESPACE = "operator"
IMAGE = {"image": {"repository": "registry.example.com/runtelemetry"}}
EVERYTHING = {
    "image": IMAGE["image"] | {"digest": "sha256:" + "a" * 64, "pullSecrets": ["one", "two"]},
    "commonLabels": {"owner": "platform"},
    "agent": {"env": {"NOTE": 'say "$(HOME)"'}},
    "google": {"allowedProjects": ["a", "b"], "maxInstancesPerNamespace": 0},
    "controller": {"serviceAccountAnnotations": {"iam.gke.io/gcp-service-account": "x@y"}},
    "webhook": {"tolerations": [{"operator": "Exists"}], "nodeSelector": {"pool": "system"}},
    "networkPolicy": {"enabled": True, "metricsFrom": [{"namespaceSelector": {}}]},
    "monitoring": {"dashboard": {"enabled": True}},
}


def install(cluster, values=None, chart=CHART):
    options = ("--install", f"--namespace={NAMESPACE}", "--create-namespace", "--values=-")
    return cluster.helm("upgrade", "rt", chart, *options, stdin=json.dumps(IMAGE | (values or {})))


@pytest.fixture(scope="module", params=[KUBERNETES, OLDEST_KUBERNETES])
def cluster(request):
    with skipping_if_unavailable(), running_api_server(request.param) as cluster:
        install(cluster)
        yield cluster


@pytest.fixture
def template(tool):
    def render(values, *options, check=True):
        command = (tool("helm"), "template", "rt", CHART, f"--namespace={NAMESPACE}", "--values=-", *options)
        return run(*command, stdin=json.dumps(values), check=check)

    return render


def objects(rendered, kind):
    return [each for each in yaml.safe_load_all(rendered.stdout) if each and each["kind"] == kind]


def pod(name="pod", labels=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {"containers": [{"name": "trainer", "image": "trainer"}]} | spec,
    }


def is_refused(cluster, namespace):
    create = ("create", "--dry-run=server", f"--namespace={namespace}", "--filename=-")
    done = cluster.kubectl(*create, stdin=json.dumps(pod()), check=False)
    assert done.returncode == 0 or "failed calling webhook" in done.stderr
    return done.returncode != 0


def test_only_enforced_namespaces_refuse_pods_while_the_webhook_is_down(cluster):
    install(cluster)
    enforced = cluster.new_namespace({"runtelemetry.dev/fail-closed": "true"})
    wait_for(partial(is_refused, cluster, enforced), "the webhook's configuration to apply")
    assert not is_refused(cluster, cluster.new_namespace())


def test_selectors_narrow_enforcement_and_never_reach_the_operators_namespace(cluster):
    enforcement = {"matchLabels": {"a": "1"}, "matchExpressions": [{"key": "b", "operator": "Exists"}]}
    seen = {"matchExpressions": [{"key": "unseen", "operator": "DoesNotExist"}]}
    install(
        cluster, {"enforcement": {"namespaceSelector": enforcement}, "webhook": {"namespaceSelector": seen}}
    )
    both = {"a": "1", "b": ""}
    wait_for(partial(is_refused, cluster, cluster.new_namespace(both)), "the configuration to apply")
    for labels in ({"a": "1"}, {"b": ""}, both | {"unseen": ""}, {"runtelemetry.dev/fail-closed": "true"}):
        assert not is_refused(cluster, cluster.new_namespace(labels)), labels
    cluster.kubectl("label", "namespace", NAMESPACE, "a=1", "b=")
    cluster.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}, namespace=NAMESPACE
    )
    assert not is_refused(cluster, NAMESPACE)


@pytest.mark.parametrize("labels", [{}, {"a": "1"}, {"a": "2", "b": ""}, {"b": ""}, {"a": "1", "b": ""}])
def test_each_namespace_gets_exactly_one_entry(template, labels):
    holds = {
        "In": lambda key, values: labels.get(key) in values,
        "NotIn": lambda key, values: labels.get(key) not in values,
        "Exists": lambda key, _: key in labels,
        "DoesNotExist": lambda key, _: key not in labels,
    }
    selector = {"matchLabels": {"a": "1"}, "matchExpressions": [{"key": "b", "operator": "Exists"}]}
    rendered = template(IMAGE | {"enforcement": {"namespaceSelector": selector}})
    (configuration,) = objects(rendered, "MutatingWebhookConfiguration")
    policies = [
        entry["failurePolicy"]
        for entry in configuration["webhooks"]
        if entry["clientConfig"]["service"]["path"] == "/mutate/pods"
        and all(
            holds[each["operator"]](each["key"], each.get("values"))
            for each in entry["namespaceSelector"]["matchExpressions"]
        )
    ]
    assert policies == ["Fail" if labels == {"a": "1", "b": ""} else "Ignore"]


def test_only_updates_that_could_undo_injection_wait_for_the_webhook(cluster):
    install(cluster)
    namespace = cluster.new_namespace()
    agent = {"name": names.AGENT_CONTAINER, "image": "agent", "restartPolicy": "Always"}
    cluster.apply(pod(labels={names.NAME_LABEL: "x"}, initContainers=[agent]), namespace=namespace)
    cluster.kubectl("label", "namespace", namespace, "runtelemetry.dev/fail-closed=true")
    wait_for(partial(is_refused, cluster, namespace), "the label to apply")

    def waits(*command):
        done = cluster.kubectl(*command, f"--namespace={namespace}", "--dry-run=server", check=False)
        assert done.returncode == 0 or "failed calling webhook" in done.stderr
        return done.returncode != 0

    assert waits("label", "pod/pod", f"{names.NAME_LABEL}-")
    assert waits("annotate", "pod/pod", f"{names.ADMISSION_ANNOTATION}={{}}")
    assert waits("set", "image", "pod/pod", f"{names.AGENT_CONTAINER}=other")
    assert not waits("set", "image", "pod/pod", "trainer=other")
    assert not waits("label", "pod/pod", "team=other")
    assert not waits("annotate", "pod/pod", "note=hello")
    assert not waits("patch", "pod/pod", '--patch={"metadata": {"finalizers": ["example.com/x"]}}')


def test_an_upgrade_keeps_the_secret_that_release_0_1_0_owned_and_leaves_no_gap_in_trust(cluster, tmp_path):
    former = shutil.copytree(CHART, tmp_path / "chart")
    data = dict.fromkeys(("ca.crt", "tls.crt", "tls.key"), base64.b64encode(self_signed("a")[0]).decode())
    secret = {"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "data": data}
    owned = json.dumps(secret | {"metadata": {"name": "rt-runtelemetry-tls"}})
    (former / "templates/former-certificate.yaml").write_text(owned)
    install(cluster, chart=former)
    for _ in range(2):
        install(cluster)
        assert cluster.get("secret", "rt-runtelemetry-tls", f"--namespace={NAMESPACE}")["data"] == data
    configurations = cluster.get("mutatingwebhookconfigurations,validatingwebhookconfigurations")["items"]
    bundles = {entry["clientConfig"]["caBundle"] for each in configurations for entry in each["webhooks"]}
    assert bundles == {data["ca.crt"]}


def test_servers_that_start_together_make_one_certificate_with_the_charts_rights(cluster, monkeypatch):
    account = cluster.as_service_account(NAMESPACE, "rt-runtelemetry-controller")
    cluster.kubectl(
        "delete", "secret", "rt-runtelemetry-tls", f"--namespace={NAMESPACE}", "--ignore-not-found"
    )
    monkeypatch.setenv("KUBECONFIG", str(account.kubeconfig))

    async def start(name):
        async with kube.connect() as api:
            tries = (
                certificates.get_or_renew(api, NAMESPACE, "rt-runtelemetry-tls", [name]) for _ in range(3)
            )
            first, *others = await asyncio.gather(*tries)
        assert others == [first, first]
        return first

    made, renewed = asyncio.run(start("a.svc")), asyncio.run(start("b.svc"))
    assert (made["ca.crt"] == renewed["ca.crt"], made["tls.crt"] == renewed["tls.crt"]) == (True, False)


def test_every_option_is_accepted_and_passes_restricted_pod_security(cluster):
    cluster.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/warn=restricted")
    assert "PodSecurity" not in install(cluster, EVERYTHING).stderr
    deployments = cluster.get("deployments", f"--namespace={NAMESPACE}")["items"]
    containers = [each["spec"]["template"]["spec"]["containers"][0] for each in deployments]
    variables = {entry["name"]: entry["value"] for container in containers for entry in container["env"]}
    assert variables["RUNTELEMETRY_IMAGE"] == "registry.example.com/runtelemetry:0.2.0@sha256:" + "a" * 64
    assert variables["RUNTELEMETRY_IMAGE_PULL_SECRETS"] == "one,two"
    assert variables["RUNTELEMETRY_MAX_INSTANCES_PER_NAMESPACE"] == "0"
    # The kubelet turns $$ back into $.
    assert json.loads(variables["RUNTELEMETRY_AGENT_ENV"]) == {"NOTE": 'say "$$(HOME)"'}


@pytest.mark.parametrize("account", ["webhook", "controller"])
def test_the_operator_can_neither_read_secrets_nor_write_pods(cluster, account):
    def may(*action):
        user = f"--as=system:serviceaccount:{NAMESPACE}:rt-runtelemetry-{account}"
        return cluster.kubectl("auth", "can-i", *action, user, check=False).returncode == 0

    assert may("list", "runtelemetries", "--all-namespaces")
    assert not any(
        (may("get", "secrets"), may("patch", "pods"), may("create", "pods"), may("delete", "pods"))
    )


def test_crds_are_upgraded_and_survive_uninstall(cluster, tmp_path):
    crd = f"{names.RESOURCES}.{names.GROUP}"
    newer = shutil.copytree(CHART, tmp_path / "chart")
    (path,) = (path for path in (newer / "generated" / "crds").iterdir() if names.RESOURCES in path.name)
    definition = yaml.safe_load(path.read_text())
    definition["spec"]["names"]["shortNames"].append("newer")
    path.write_text(yaml.safe_dump(definition))
    install(cluster, chart=newer)
    assert "newer" in cluster.get("crd", crd)["spec"]["names"]["shortNames"]

    cluster.helm("uninstall", "rt", f"--namespace={NAMESPACE}", "--no-hooks")
    assert cluster.get("mutatingwebhookconfigurations")["items"] == []
    assert "deletionTimestamp" not in cluster.get("crd", crd)["metadata"]
    install(cluster)


@pytest.mark.parametrize(
    "values", [{}, {"certManager": {"enabled": True}}, {"certificate": {"secretName": "a"}}]
)
def test_a_rendering_never_changes_and_holds_no_key_and_no_hook(template, values):
    rendered = template(IMAGE | values)
    assert rendered.stdout == template(IMAGE | values).stdout
    assert objects(rendered, "Secret") == []
    assert "helm.sh/hook" not in rendered.stdout
    # A certificate that is mounted needs no right to Secrets.
    assert ("--cert-dir" in rendered.stdout) == ("[secrets]" not in rendered.stdout) == bool(values)


def test_wildcard_rules_can_be_turned_off(template):
    rendered = template(IMAGE | {"webhook": {"warnOnOtherKinds": False}})
    (configuration,) = objects(rendered, "ValidatingWebhookConfiguration")
    rules = [rule for entry in configuration["webhooks"] for rule in entry["rules"]]
    assert "*" not in {name for rule in rules for name in rule["apiGroups"] + rule["resources"]}


def test_cert_manager_issues_the_secret_that_the_servers_mount(template):
    rendered = template(IMAGE | {"certManager": {"enabled": True}})
    (configuration,) = objects(rendered, "MutatingWebhookConfiguration")
    issued = {
        f"{NAMESPACE}/{each['metadata']['name']}": each["spec"] for each in objects(rendered, "Certificate")
    }
    served = issued[configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]]
    for deployment in objects(rendered, "Deployment"):
        assert (
            deployment["spec"]["template"]["spec"]["volumes"][0]["secret"]["secretName"]
            == served["secretName"]
        )


@pytest.mark.parametrize(
    ("values", "options", "complaint"),
    [
        ({}, (), "Set image.repository"),
        ({"image": {"repository": "example.com/runtelemetry:1.0"}}, (), "/image/repository"),
        (IMAGE | {"webhook": {"replicaCount": 3}}, (), "replicaCount"),
        (IMAGE | {"agent": {"env": {"A": True}}}, (), "/agent/env/A"),
        (IMAGE | {"certManager": {"enabled": True}, "certificate": {"secretName": "a"}}, (), "not both"),
        (IMAGE, ("--kube-version=1.28.9",), "kubeVersion"),
    ],
)
def test_mistakes_are_refused(template, values, options, complaint):
    assert complaint in template(values, *options, check=False).stderr


def test_a_managed_clusters_version_and_a_registrys_port_are_accepted(template):
    rendered = template({"image": {"repository": "localhost:5000/rt"}}, "--kube-version=v1.29.1-gke.1589017")
    assert len(objects(rendered, "Deployment")) == 2


def test_every_value_is_explained_where_it_is_set():
    lines = (CHART / "values.yaml").read_text().splitlines()
    unexplained = [line for above, line in pairwise(lines) if re.match(r" *\w+: ", line) and "#" not in above]
    assert [line.split(":")[0].strip() for line in unexplained] == [
        *["requests", "limits"] * 2,
        *["runAsNonRoot", "seccompProfile"],
    ]
