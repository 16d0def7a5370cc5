"""The first process of the node's namespaces: it isolates them, and starts every component."""

import json
import os
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

from dev.cluster import Cluster
from dev.control_plane import CERTIFICATE, SIGNING_KEY, control_plane
from dev.images import PAUSE
from dev.minio import running_minio
from dev.node import ADDRESS, MINIO_PORT
from dev.processes import CommandError, background, run, wait_for
from dev.system import CNI_PLUGINS
from dev.tools import KUBERNETES, tool

NAME = "node1"
POD_NETWORK = "10.244.0.0/24"

# The kubelet would set these for the whole kernel, unless it is shown the values that it wants.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
CNI_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": "cni0",
            "isGateway": True,
            "hairpinMode": True,
            "ipam": {"type": "host-local", "subnet": POD_NETWORK, "routes": [{"dst": "0.0.0.0/0"}]},
        }
    ],
}
CONTAINERD_CONFIG = """\
version = 2
root = "{state}/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "{state}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "{plugins}", conf_dir = "{state}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "{state}/crun-without-cgroups" }}
"""
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "localStorageCapacityIsolation": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "1Mi"},
}
if int(KUBERNETES.split(".")[1]) >= 32:
    # Otherwise a container that tests have killed a few times stays down for five minutes.
    KUBELET_CONFIG["featureGates"]["KubeletCrashLoopBackOffMax"] = True
    KUBELET_CONFIG["crashLoopBackOff"] = {"maxContainerRestartPeriod": "10s"}


def isolate_mounts() -> None:
    run("mount", "--make-rprivate", "/")
    run("mount", "--make-rshared", "/")  # the kubelet needs shared mounts; they are shared only in here
    run("mount", "-t", "proc", "proc", "/proc")
    for folder in ("/run", "/var/log", "/var/lib/kubelet", "/var/lib/cni"):
        run("mount", "--mkdir", "-t", "tmpfs", "tmpfs", folder)
    # crun refuses a mix of cgroup v1 and v2. Read-only leaves the host's cgroups as they are.
    cgroups = Path("/sys/fs/cgroup")
    if (cgroups / "unified").is_mount():
        run("umount", cgroups / "unified")
    for mount in filter(Path.is_mount, (cgroups, *cgroups.iterdir())):
        run("mount", "-o", "remount,bind,ro", mount)
    for name, value in KERNEL_SETTINGS.items():
        real = Path("/proc/sys", name)
        if real.exists():
            shown = Path("/run", real.name)
            shown.write_text(f"{value}\n")
            run("mount", "--bind", shown, real)


def create_network() -> None:
    """One bridge and no other link, so nothing sent from here leaves the namespace."""
    socket.sethostname(NAME)
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", "cni0", "type", "bridge")
    run("ip", "address", "add", f"{ADDRESS}/24", "dev", "cni0")
    run("ip", "link", "set", "cni0", "up")
    run("ip", "route", "add", "default", "dev", "cni0")


def write_configuration(state: Path) -> None:
    crun = state / "crun-without-cgroups"
    crun.write_text('#!/bin/sh\nexec crun --cgroup-manager=disabled "$@"\n')
    crun.chmod(0o755)
    (state / "cni").mkdir()
    (state / "cni" / "pods.conflist").write_text(json.dumps(CNI_NETWORK))
    containerd = CONTAINERD_CONFIG.format(state=state, pause=PAUSE, plugins=CNI_PLUGINS)
    (state / "containerd.toml").write_text(containerd)
    (state / "kubelet.json").write_text(json.dumps(KUBELET_CONFIG))


def start_components(state: Path, stack: ExitStack) -> Cluster:
    def start(program: str, *flags: str) -> None:
        stack.enter_context(background([program, *flags], state / f"{Path(program).name}.log", cwd=state))

    start("containerd", "--config=containerd.toml")
    stack.enter_context(running_minio(ADDRESS, MINIO_PORT))
    flags = ["--kubelet-preferred-address-types=InternalIP"]
    cluster = stack.enter_context(control_plane(state, ADDRESS, flags, KUBERNETES))
    wait_for(lambda: run("ctr", "version"), "containerd", ignoring=CommandError)
    alone = ("--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0")
    keys = (f"--service-account-private-key-file={SIGNING_KEY}", f"--root-ca-file={CERTIFICATE}")
    start(tool("kube-controller-manager"), *alone, *keys, "--flex-volume-plugin-dir=plugins")
    start(tool("kube-scheduler"), *alone)
    start(
        tool("kubelet"),
        "--kubeconfig=kubeconfig",
        "--config=kubelet.json",
        f"--node-ip={ADDRESS}",
        "--volume-plugin-dir=plugins",
    )
    start(
        tool("kube-proxy"),
        "--kubeconfig=kubeconfig",
        "--proxy-mode=iptables",
        f"--cluster-cidr={POD_NETWORK}",
        # Zero leaves the host's own settings alone.
        "--oom-score-adj=0",
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    )
    return cluster


def main(state: Path) -> None:
    if os.getpid() != 1:
        sys.exit("Start the node with `python -m dev.node up`.")
    # /proc is still the host's, so this is the number by which the host knows us.
    (state / "pid").write_text(str(Path("/proc/self").readlink()))
    os.environ["TMPDIR"] = str(state)
    isolate_mounts()
    create_network()
    write_configuration(state)
    with ExitStack() as stack:
        cluster = start_components(state, stack)
        for check in (("wait", "--for=condition=Ready", f"node/{NAME}"), ("get", "serviceaccount/default")):
            wait_for(lambda check=check: cluster.kubectl(*check), check[-1], ignoring=CommandError)
        (state / "ready").touch()
        while True:
            os.wait()  # every orphan in the namespace becomes our child


if __name__ == "__main__":
    main(Path(sys.argv[1]))
