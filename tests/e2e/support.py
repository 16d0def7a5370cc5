"""What a user reads after applying a manifest: the bucket, the status and the CLI."""

import json
import os
import sys

from dev.images import BUSYBOX
from dev.node.team import RESOURCE
from dev.processes import run, wait_for
from runtelemetry.stores import layout

PAUSE = "echo paused at a; until [ -e /dev/shm/a ]; do sleep 0.1; done"  # a shell's `pause("a")`
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def shell(script, *arguments, **fields):
    """A trainer in an image that has no Python."""
    return {"image": BUSYBOX, "command": ["sh", "-c", script, "sh", *arguments]} | fields


def host_volume(folder, mount_path):
    """The `Team.job` options that mount one of this machine's folders, as any user may write it."""
    folder.mkdir(exist_ok=True)
    folder.chmod(0o777)
    return {
        "container": {"volumeMounts": [{"name": "disk", "mountPath": mount_path}]},
        "pod": {"volumes": [{"name": "disk", "hostPath": {"path": str(folder)}}]},
    }


def named(items, name):
    return next((each for each in items if each["name"] == name), {})


def run_when(team, job, condition, resource=RESOURCE):
    """Wait until a job's entry in its RunTelemetry's status meets a condition, and return the entry."""
    entry = {}

    def met():
        nonlocal entry
        entry = named(team.status(resource).get("runs", ()), job)
        return entry and condition(entry)

    try:
        wait_for(met, f"the status of {job}")
    except TimeoutError as error:
        error.add_note(json.dumps(entry, indent=2))
        raise
    return entry


def ended_run(team, job, resource=RESOURCE):
    return run_when(team, job, lambda entry: "endedAt" in entry, resource)


def training_run(team, job, condition=lambda run: "endedAt" in run):
    """Wait until the status of the job's newest TrainingRun meets a condition, and return it."""

    def met():
        runs = (each["status"] for each in team.get("trainingruns")["items"])
        run = max((run for run in runs if run["name"] == job), key=lambda run: run["id"], default=None)
        return run if run and condition(run) else None

    return wait_for(met, f"the TrainingRun of {job}")


def sink(entry, name):
    return named(entry.get("sinks", ()), name)


def event_reasons(team, kind="RunTelemetry"):
    events = team.get("events", f"--field-selector=involvedObject.kind={kind}")["items"]
    return {event["reason"] for event in events}


def stored(team, folder):
    """The size of each object below one of the namespace's folders, by its name there."""
    prefix = f"{team.namespace}/{folder}/"
    return {key.removeprefix(prefix): size for key, size in team.minio.sizes(team.bucket, prefix).items()}


def read(team, folder, name):
    return team.minio.read(team.bucket, f"{team.namespace}/{folder}/{name}")


def stored_records(team, folder):
    return [json.loads(read(team, folder, name)) for name in stored(team, folder) if layout.is_record(name)]


def archived_lines(team, folder):
    pieces = sorted(name for name in stored(team, folder) if "/console/" in name)
    return b"".join(read(team, folder, name) for name in pieces).decode().splitlines()


def cli(team, *arguments):
    """What the command prints on a wide terminal, for a user who may read the bucket."""
    environment = team.minio.environment | {"KUBECONFIG": str(team.cluster.kubeconfig), "COLUMNS": "200"}
    command = (sys.executable, "-m", "runtelemetry", *arguments, "--namespace", team.namespace)
    return run(*command, env=os.environ | environment).stdout
