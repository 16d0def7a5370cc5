"""The real controller against a real API server, with only the chart's rights."""

import http.client
import json
import os
import ssl
import sys
from contextlib import contextmanager
from datetime import UTC, datetime
from urllib.request import urlopen

import msgspec
import yaml
from prometheus_client.parser import text_string_to_metric_families

from dev import REPOSITORY
from dev.processes import background, free_port, wait_for
from runtelemetry import certificates
from runtelemetry.api.status import PolicyStatus, RunTelemetryStatus, Summary
from runtelemetry.contract import names
from runtelemetry.contract.checkin import CHECK_IN_PATH, CheckIn, Reply
from runtelemetry.contract.settings import Controller as Address
from runtelemetry.injection.pods import settings_of
from testkit.processes import agent

CHART = REPOSITORY / "charts" / "runtelemetry"
NAMESPACE = "controller-under-test"
ACCOUNT = "under-test-runtelemetry-controller"
PAUSES = "under-test-runtelemetry-pauses"


def rendered(cluster, *flags):
    common = ("--namespace", NAMESPACE, "--set", "image.repository=image", "--kube-version", "1.34.0")
    text = cluster.helm("template", "under-test", CHART, *common, *flags).stdout
    return list(filter(None, yaml.safe_load_all(text)))


class Controller:
    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder
        self.port, self.metrics_port = free_port(), free_port()
        self.log = folder / "controller.log"
        cluster.install_crds()
        objects = rendered(cluster)
        rights = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "ConfigMap")
        ours = [
            each
            for each in objects
            if each["kind"] in rights and each["metadata"]["name"] in (ACCOUNT, PAUSES)
        ]
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}, *ours)
        for name, content in certificates.renewed({}, ["localhost"], datetime.now(UTC)).items():
            (folder / name).write_bytes(content)
        self.tls = ssl.create_default_context(cafile=folder / "ca.crt")
        self.tls.check_hostname = False  # it is reached by address; its own authority vouches for it
        ports = ("--port", self.port, "--metrics-port", self.metrics_port)
        self.command = [sys.executable, "-m", "runtelemetry", "controller", *ports, "--cert-dir", folder]
        kubeconfig = cluster.as_service_account(NAMESPACE, ACCOUNT).kubeconfig
        self.environment = os.environ | {
            "KUBECONFIG": str(kubeconfig),
            "RUNTELEMETRY_NAMESPACE": NAMESPACE,
            "RUNTELEMETRY_PAUSES_CONFIGMAP": PAUSES,
        }

    @contextmanager
    def running(self, **variables):
        """It ends by SIGKILL."""
        with background(self.command, self.log, self.is_ready, env=self.environment | variables) as process:
            yield process

    def is_ready(self):
        return self._probe("/readyz") == "ok"

    def samples(self):
        families = text_string_to_metric_families(self._probe("/metrics"))
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())

    def _probe(self, path):
        with urlopen(f"http://127.0.0.1:{self.metrics_port}{path}", timeout=60) as response:
            return response.read().decode()

    def token_of(self, pod, audience=names.TOKEN_AUDIENCE):
        where = ("--namespace", pod["metadata"]["namespace"], "--audience", audience)
        bound = ("--bound-object-kind=Pod", "--bound-object-name", pod["metadata"]["name"])
        return self.cluster.kubectl("create", "token", "default", *where, *bound).stdout.strip()

    def post(self, token, body, headers=None):
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls, timeout=60)
        try:
            connection.request(
                "POST", CHECK_IN_PATH, body, {"Authorization": f"Bearer {token}", **(headers or {})}
            )
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def check_in(self, token, record, **rates):
        code, body = self.post(token, msgspec.json.encode(CheckIn(record, **rates)))
        assert code == 200, body
        return msgspec.json.decode(body, type=Reply)

    def real_agent(self, pod, folder):
        """The pod's own agent, watching `folder`/telemetry and checking in here."""
        where = (pod["metadata"]["name"], "--namespace", pod["metadata"]["namespace"])
        (folder / "token").write_text(self.token_of(pod))
        ca_pem = (self.folder / "ca.crt").read_text()
        address = Address("127.0.0.1", self.port, "localhost", ca_pem, str(folder / "token"))
        settings = msgspec.structs.replace(
            settings_of(self.cluster.get("pod", *where)),
            paths=(str(folder / "telemetry"),),
            state_dir=str(folder / "state"),
            console_dir=str(folder / "console"),
            controller=address,
        )
        return agent(settings)

    def set_status(self, pod, status):
        """Play the kubelet."""
        where = (pod["metadata"]["name"], "--namespace", pod["metadata"]["namespace"], "--subresource=status")
        self.cluster.kubectl(
            "patch", "pod", *where, "--type=merge", "--patch", json.dumps({"status": status})
        )

    def status_when(self, manifest, holds):
        """The status of a resource or policy, once `holds` is true of it."""
        metadata, seen = manifest["metadata"], []
        where = (manifest["kind"], metadata["name"], "--namespace", metadata.get("namespace", "default"))
        kind = RunTelemetryStatus if manifest["kind"] == "RunTelemetry" else PolicyStatus

        def look():
            seen[:] = [kind.model_validate(self.cluster.get(*where).get("status", {}))]
            return seen[0].conditions and holds(seen[0])

        try:
            wait_for(look, "the status", ignoring=(IndexError, AttributeError))
        except TimeoutError as error:
            raise TimeoutError(f"{seen[0].as_json()}\n{self.log.read_text()[-3000:]}") from error
        return seen[0]

    def run_when(self, namespace, holds):
        """The namespace's one TrainingRun, which is written apart from its resource's status."""

        def look():
            (body,) = self.cluster.get("trainingruns", "--namespace", namespace)["items"]
            return holds(run := Summary.model_validate(body["status"])) and run

        return wait_for(look, "the TrainingRun", ignoring=(ValueError, AttributeError))

    def events(self, namespace, reason):
        return self.cluster.get("events", "--namespace", namespace, f"--field-selector=reason={reason}")[
            "items"
        ]


def condition(status, kind):
    """A condition's status and reason."""
    return next(((each.status, each.reason) for each in status.conditions if each.type == kind), None)
