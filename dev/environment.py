"""An environment in which no SDK finds the user's accounts, clusters or a metadata server."""

import json
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from runtelemetry.contract import names

NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
S3_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "throwaway",
    "AWS_SECRET_ACCESS_KEY": "throwaway-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
}
_USERS_OWN = (
    "AWS_",
    "CLOUDSDK_",
    "GCE_",
    "GOOGLE_",
    "HELM_",
    "KUBERNETES_",
    "MLFLOW_",
    "RUNTELEMETRY_",
    "S3_",
)


@contextmanager
def safe_environment() -> Iterator[None]:
    """Point every default endpoint at a loopback port that we hold and that refuses connections."""
    with socket.socket() as held, tempfile.TemporaryDirectory(prefix="runtelemetry-") as folder:
        held.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{held.getsockname()[1]}"
        kept = {name: value for name, value in os.environ.items() if not name.startswith(_USERS_OWN)}
        ours = {
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_ENDPOINT_URL": nowhere,
            "CLOUDSDK_CONFIG": folder,
            "STORAGE_EMULATOR_HOST": nowhere,
            names.VERTEX_ENDPOINT_VARIABLE: nowhere,
            names.LOGGING_ENDPOINT_VARIABLE: nowhere,
            "KUBECONFIG": str(write_kubeconfig(Path(folder, "kubeconfig"), {"server": nowhere}, "nobody")),
            "KUBECACHEDIR": folder,
            "XDG_STATE_HOME": folder,
        }
        with mock.patch.dict(os.environ, kept | NO_METADATA | S3_CREDENTIALS | ours, clear=True):
            yield


def write_kubeconfig(path: Path, cluster: dict[str, str], token: str) -> Path:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "throwaway", "cluster": cluster}],
        "users": [{"name": "throwaway", "user": {"token": token}}],
        "contexts": [{"name": "throwaway", "context": {"cluster": "throwaway", "user": "throwaway"}}],
        "current-context": "throwaway",
    }
    path.touch(mode=0o600)
    path.write_text(json.dumps(config))
    return path
