import base64
import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from dev import REPOSITORY
from dev.cluster import Cluster
from dev.control_plane import running_api_server
from dev.tools import KUBERNETES
from dev.webhook import NAMESPACE, running_webhook
from runtelemetry.injection.workloads import WORKLOADS
from testkit import skipping_if_unavailable

_EXAMPLES = (yaml.safe_load(path.read_text()) for path in (REPOSITORY / "examples/workloads").iterdir())
_EXAMPLE_VERSIONS = dict(each["apiVersion"].split("/") for each in _EXAMPLES)


@dataclass
class Tenant:
    cluster: Cluster
    namespace: str

    def apply(self, *bodies, check=True):
        return self.cluster.apply(*bodies, namespace=self.namespace, check=check)

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("--namespace", self.namespace, *arguments, **options)

    def create(self, body, *flags):
        """The object as the API server has it, and the warnings."""
        done = self.kubectl("create", "--filename=-", "--output=json", *flags, stdin=json.dumps(body))
        return json.loads(done.stdout), done.stderr

    def refusal(self, body):
        done = self.kubectl("create", "--filename=-", stdin=json.dumps(body), check=False)
        assert done.returncode, "it was accepted"
        return done.stderr

    def set_policy(self, body):
        """A policy for this namespace alone."""
        selector = {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}}
        body = body | {
            "metadata": {"name": self.namespace},
            "spec": body["spec"] | {"namespaceSelector": selector},
        }
        self.cluster.apply(body)


def pytest_generate_tests(metafunc):
    """Only the modules that say so depend on the API server's version."""
    versions = getattr(metafunc.module, "KUBERNETES_VERSIONS", [KUBERNETES])
    metafunc.parametrize("admitting", versions, indirect=True, scope="session")


@pytest.fixture(scope="session")
def admitting(request):
    """An API server of its own, since the webhook sees every namespace."""
    values = {"webhook": {"ownerKinds": [{"group": "example.test", "kind": "Sweep", "plural": "sweeps"}]}}
    with (
        skipping_if_unavailable(),
        running_api_server(request.param) as cluster,
        running_webhook(cluster, values=values),
    ):
        yield cluster


@pytest.fixture
def new_tenant(admitting):
    return lambda labels=None: Tenant(admitting, admitting.new_namespace(labels))


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


def _definition(kind, group, plural):
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = {"kubeflow.org": ["v1", "v2beta1"]}.get(group, [_EXAMPLE_VERSIONS.get(group, "v1")])
    served = [{"name": v, "served": True, "storage": v == versions[0], "schema": anything} for v in versions]
    names = {"kind": kind, "plural": plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": served},
    }


@pytest.fixture(scope="session")
def kinds_installed(admitting):
    kinds = [(each.kind, each.group, each.plural) for each in WORKLOADS if "." in each.group]
    kinds += [("Sweep", "example.test", "sweeps"), ("Study", "example.test", "studies")]
    admitting.apply(*(_definition(*each) for each in kinds))
    admitting.kubectl("wait", "--for=condition=Established", "crds", "--all")


class _Stripper(BaseHTTPRequestHandler):
    """A webhook from before native sidecars: it drops the field that it does not know."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        containers = enumerate(request["object"]["spec"].get("initContainers", ()))
        patch = [
            {"op": "remove", "path": f"/spec/initContainers/{index}/restartPolicy"}
            for index, container in containers
            if "restartPolicy" in container
        ]
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        response["patch"] = base64.b64encode(json.dumps(patch).encode()).decode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        self.wfile.write(json.dumps(review).encode())


@pytest.fixture
def stripping_webhook(admitting, tmp_path):
    """Call it with a tenant to have that webhook run after ours, on every pass."""
    ours = admitting.get("mutatingwebhookconfigurations")["items"][0]["webhooks"][0]
    for name, content in admitting.get("secret", "runtelemetry-tls", "--namespace", NAMESPACE)[
        "data"
    ].items():
        (tmp_path / name).write_bytes(base64.b64decode(content))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Stripper) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        ours["clientConfig"]["service"]["port"] = server.server_port
        configuration = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
        }

        def register(tenant):
            ours["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}}
            admitting.apply(configuration | {"metadata": {"name": "sorts-after-ours"}, "webhooks": [ours]})

        yield register
        server.shutdown()
