"""A real API server and its etcd. They need no root, and run no pods."""

import secrets
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dev.cluster import Cluster
from dev.environment import write_kubeconfig
from dev.processes import background, free_port
from dev.tools import KUBERNETES, tool

# Relative to the control plane's folder.
CERTIFICATE = "certs/apiserver.crt"
SIGNING_KEY = "service-accounts.key"


@contextmanager
def running_api_server(kubernetes: str = KUBERNETES) -> Iterator[Cluster]:
    """On loopback. No controller runs, so a Job makes no pods and a namespace is never fully deleted."""
    # A loopback address is not allowed in the endpoints of the `kubernetes` Service.
    flags = ["--endpoint-reconciler-type=none"]
    with (
        tempfile.TemporaryDirectory(prefix="api-server-") as folder,
        control_plane(Path(folder), "127.0.0.1", flags, kubernetes) as cluster,
    ):
        yield cluster


@contextmanager
def control_plane(folder: Path, host: str, flags: list[str], kubernetes: str) -> Iterator[Cluster]:
    port, token = free_port(), secrets.token_hex(16)
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    (folder / SIGNING_KEY).write_bytes(_new_signing_key())
    server = {"server": f"https://{host}:{port}", "certificate-authority": str(folder / CERTIFICATE)}
    cluster = Cluster(write_kubeconfig(folder / "kubeconfig", server, token))
    etcd = [
        tool("etcd"),
        "--unsafe-no-fsync",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    api_server = [
        tool("kube-apiserver", kubernetes),
        f"--etcd-servers={clients}",
        f"--bind-address={host}",
        f"--advertise-address={host}",
        f"--secure-port={port}",
        "--cert-dir=certs",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        f"--service-account-key-file={SIGNING_KEY}",
        f"--service-account-signing-key-file={SIGNING_KEY}",
        "--service-account-issuer=https://kubernetes.default.svc",
        *flags,
    ]
    with (
        background(etcd, folder / "etcd.log", cwd=folder),
        background(api_server, folder / "kube-apiserver.log", lambda: _is_ready(cluster), cwd=folder),
    ):
        yield cluster


def _new_signing_key() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def _is_ready(cluster: Cluster) -> bool:
    trust = ssl.create_default_context(cafile=cluster.ca_file)
    for path in ("/readyz", "/api/v1/namespaces/default"):
        request = Request(cluster.url + path, headers={"Authorization": f"Bearer {cluster.token}"})
        urlopen(request, context=trust, timeout=10).close()
    return True
