"""kubectl and helm, bound to one throwaway cluster."""

import json
import uuid
from dataclasses import dataclass
from pathlib import Path

import yaml

from dev import REPOSITORY
from dev.environment import write_kubeconfig
from dev.processes import run
from dev.tools import tool


@dataclass(frozen=True)
class Cluster:
    kubeconfig: Path

    @property
    def url(self) -> str:
        return self._config["clusters"][0]["cluster"]["server"]

    @property
    def ca_file(self) -> str:
        return self._config["clusters"][0]["cluster"]["certificate-authority"]

    @property
    def token(self) -> str:
        return self._config["users"][0]["user"]["token"]

    @property
    def _config(self) -> dict:
        return json.loads(self.kubeconfig.read_text())

    def kubectl(self, *arguments: object, stdin: str | None = None, check: bool = True):
        """Returns the finished process. The server's warnings are in its `stderr`."""
        return run(tool("kubectl"), "--kubeconfig", self.kubeconfig, *arguments, stdin=stdin, check=check)

    def helm(self, *arguments: object, stdin: str | None = None, check: bool = True):
        return run(tool("helm"), "--kubeconfig", self.kubeconfig, *arguments, stdin=stdin, check=check)

    def apply(self, *manifests: dict | str, namespace: str | None = None, check: bool = True):
        """One `kubectl apply` of objects, or of YAML text."""
        documents = (each if isinstance(each, str) else yaml.safe_dump(each) for each in manifests)
        scope = ["--namespace", namespace] if namespace else []
        return self.kubectl("apply", *scope, "--filename=-", stdin="\n---\n".join(documents), check=check)

    def get(self, *arguments: object) -> dict:
        return json.loads(self.kubectl("get", *arguments, "--output=json").stdout)

    def install_crds(self, folder: Path = REPOSITORY / "crds") -> None:
        self.kubectl("apply", "--server-side", "--force-conflicts", "--filename", folder)
        self.kubectl("wait", "--for=condition=Established", "--timeout=120s", "--filename", folder)

    def new_namespace(self, labels: dict[str, str] | None = None) -> str:
        """A namespace that takes pods at once, whether or not a controller manager runs."""
        name = f"test-{uuid.uuid4().hex[:8]}"
        namespace = {"kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}}
        account = {"kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}}
        both = {"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1"} | namespace]}
        both["items"].append({"apiVersion": "v1"} | account)
        self.kubectl("apply", "--server-side", "--filename=-", stdin=json.dumps(both))
        return name

    def as_service_account(self, namespace: str, name: str) -> "Cluster":
        """The same cluster, with only the rights that RBAC gives that account."""
        token = self.kubectl("create", "token", name, "--namespace", namespace).stdout.strip()
        path = self.kubeconfig.with_name(f"kubeconfig-{namespace}-{name}")
        return Cluster(write_kubeconfig(path, self._config["clusters"][0]["cluster"], token))
