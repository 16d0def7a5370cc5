"""What only the built image can show."""

from dev.images import BUSYBOX
from dev.node.team import final_record

RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def test_the_images_relay_runs_in_a_restricted_pod_that_has_no_python(team):
    team.cluster.kubectl(
        "label", "namespace", team.namespace, "pod-security.kubernetes.io/enforce=restricted"
    )
    script = "echo 'DEBUG hidden'; echo 'ERROR shown'; exit 7"
    trainer = {"image": BUSYBOX, "command": ["sh", "-c", script], "securityContext": RESTRICTED}
    team.apply(team.resource(console={"level": "INFO"}), team.job("shell", container=trainer))
    assert team.outcome("shell") == "Failed"

    (pod,) = team.pods("shell")
    assert pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 7
    console = team.logs(pod).splitlines()
    assert "ERROR shown" in console
    assert "DEBUG hidden" not in console
    assert final_record(pod)["trainerExit"]["code"] == 7
    (archive,) = (key for key in team.minio.sizes(team.bucket) if "/console/" in key)
    assert b"DEBUG hidden" in team.minio.read(team.bucket, archive)
