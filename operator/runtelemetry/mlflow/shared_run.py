"""The one MLflow run that all pods of a run share. MLflow makes a new one for each request that it gets."""

import random
import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from runtelemetry.contract.settings import Settings, Workload
from runtelemetry.errors import ConflictError, DeniedError, MissingError, RejectedError, ServiceError
from runtelemetry.mlflow import keys
from runtelemetry.mlflow.client import Client
from runtelemetry.mlflow.status import PodStatus, of_run
from runtelemetry.stores import layout
from runtelemetry.templates import identity_fields, render

RUN_TAG, POD_TAG, CHOSEN = "runtelemetry.run", "runtelemetry.pod.", "runtelemetry.chosen"
_HEAD_START_SECONDS = 5  # Rank 0 gets up to this long, so that a large job does not make a run for each pod.
_ROUNDS = 8


def find(
    client: Client,
    settings: Settings,
    now: float,
    wait: Callable[[float], object],
    note: Callable[[str], None],
) -> Any:
    """The run's `info`. It is made if there is none, and rivals that a race has left are deleted.

    Start times come from the pods' clocks, so they cannot settle a race. A param can, since it takes only one
    value: a run is marked as chosen only after all its rivals have been marked as not chosen.
    """
    identity = settings.identity
    assert settings.mlflow
    experiment = _experiment(client, render(settings.mlflow.experiment, identity_fields(identity)))
    ours = layout.digest(repr((identity.namespace, identity.run_name, identity.run_id)))
    may_create = identity.leads_run
    for _ in range(_ROUNDS):
        reply = client.post("runs/search", experiment_ids=[experiment], filter=f"tags.`{RUN_TAG}` = '{ours}'")
        runs = [(_pairs(run, "params").get(CHOSEN), run["info"]) for run in reply.get("runs", ())]
        runs.sort(
            key=lambda run: (
                run[0] != "true",
                run[0] == "false",
                int(run[1]["start_time"]),
                str(run[1]["run_id"]),
            )
        )
        if runs and runs[0][0] != "false":
            with suppress(RejectedError):  # Another pod has decided otherwise, so we look again.
                return _choose(client, runs, note)
        elif may_create:
            client.post(
                "runs/create",
                experiment_id=experiment,
                run_name="/".join(filter(None, (identity.run_name, identity.run_id))),
                start_time=int(now * 1000),
                tags=listed({RUN_TAG: ours} | _description(settings)),
            )
        else:
            wait(random.uniform(1, _HEAD_START_SECONDS))
            may_create = True
    raise ServiceError("MLflow does not show the run that was made, or does not take its params")


def report(client: Client, run_id: str, settings: Settings, pod: PodStatus) -> int:
    """Store a pod's status, and make the run's agree with those of all pods. Returns the bytes sent."""
    identity, value = settings.identity, msgspec.json.encode(pod).decode()
    key = keys.accepted(f"{POD_TAG}{identity.rank}.{identity.pod_uid[:13]}")
    client.post("runs/set-tag", run_id=run_id, key=key, value=value)
    # Whoever writes the status checks it again afterwards, so the last of several writers leaves it right.
    for _ in range(_ROUNDS):
        run, pods = client.get("runs/get", run_id=run_id)["run"], [pod]
        for name, text in _pairs(run, "tags").items():
            with suppress(msgspec.DecodeError):  # Anyone can edit a tag.
                if name.startswith(POD_TAG) and name != key:
                    pods.append(msgspec.json.decode(text, type=PodStatus))
        status = of_run(pods)
        end_time = 0 if status == "RUNNING" else int(max(each.ended for each in pods) * 1000)
        if run["info"]["status"] == status and int(run["info"].get("end_time", 0)) >= end_time:
            return len(value)
        client.post("runs/update", run_id=run_id, status=status, **{"end_time": end_time} if end_time else {})
    raise ServiceError("the run's status in MLflow keeps changing")


def listed(pairs: dict[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in pairs.items()]


def _choose(client: Client, runs: list[tuple[str | None, Any]], note: Callable[[str], None]) -> Any:
    (mark, best), *rivals = runs
    if mark is None:
        for _, info in rivals:
            client.post("runs/log-parameter", run_id=info["run_id"], key=CHOSEN, value="false")
        client.post("runs/log-parameter", run_id=best["run_id"], key=CHOSEN, value="true")
    try:
        for its_mark, info in rivals:
            if its_mark != "true":  # That one was deleted and restored by a user, and holds data.
                client.post("runs/delete", run_id=info["run_id"])
    except DeniedError:
        note("A race left an empty run in MLflow, which these credentials may not delete.")
    return best


def _experiment(client: Client, name: str) -> str:
    with suppress(MissingError):
        return str(client.get("experiments/get-by-name", experiment_name=name)["experiment"]["experiment_id"])
    with suppress(ConflictError):
        return str(client.post("experiments/create", name=name)["experiment_id"])
    return str(client.get("experiments/get-by-name", experiment_name=name)["experiment"]["experiment_id"])


def _description(settings: Settings) -> dict[str, str]:
    identity, storage, workload = settings.identity, settings.storage, settings.workload or Workload()
    tags = {
        "namespace": identity.namespace,
        "name": identity.run_name,
        "id": identity.run_id,
        "location": storage and layout.run_url(storage, identity),
        "workload": "/".join(filter(None, (workload.kind, workload.name))),
        "images": " ".join(workload.images),
        "command": shlex.join(workload.command),
        **{f"label.{name}": value for name, value in workload.labels.items()},
    }
    return {keys.accepted(f"runtelemetry.{name}"): value for name, value in tags.items() if value}


def _pairs(run: Any, part: str) -> dict[str, str]:
    return {each["key"]: each.get("value", "") for each in run.get("data", {}).get(part, ())}
