"""The pod templates in a workload, and what each kind's controller adds to the first pod of one."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from runtelemetry.injection import pods
from runtelemetry.injection.pods import Json
from runtelemetry.injection.ranks import COMPLETION_INDEX, JOBSET, KUBEFLOW, LWS

Marks = Mapping[str, str]

_ROLE_OF_FIELD = {"leaderTemplate": "leader", "workerTemplate": "worker", "headGroupSpec": "head"}


class Template(NamedTuple):
    body: Json
    role: str = ""  # Its name among the workload's templates, such as "worker".
    position: int = 0
    group: Mapping[str, Any] = {}  # The item of the workload's list or mapping that holds it.
    owner: Json | None = None  # The Job, or the like, whose `spec.template` it is.


def find(node: Any, steps: list[str], found: Template) -> Iterator[Template]:
    """Follow a dotted path, in which `*` is every item of a list or mapping."""
    if not node:
        return
    if not steps:
        yield found._replace(body=node)
    elif steps[0] == "*":
        for position, (role, item) in enumerate(_by_role(node)):
            yield from find(item, steps[1:], found._replace(role=role, position=position, group=item))
    else:
        owner = node if steps == ["spec", "template"] else found.owner
        role = _ROLE_OF_FIELD.get(steps[0], found.role)
        yield from find(node.get(steps[0]), steps[1:], found._replace(owner=owner, role=role))


def _by_role(items: Json | list[Json]) -> list[tuple[str, Json]]:
    if isinstance(items, dict):
        return [(role.lower(), item) for role, item in items.items()]
    return [(item.get("name") or item.get("groupName", ""), item) for item in items]


def of_jobset(template: Template, _: Json) -> Marks:
    return {
        JOBSET + "replicatedjob-name": template.role,
        JOBSET + "replicatedjob-replicas": str(template.group.get("replicas", 1)),
        JOBSET + "job-global-index": str(template.position),
        COMPLETION_INDEX: "0",
    }


def of_kubeflow_job(template: Template, body: Json) -> Marks:
    roles = (role for key, specs in body["spec"].items() if key.endswith("ReplicaSpecs") for role in specs)
    has_leader = not {"master", "chief"}.isdisjoint(map(str.lower, roles))
    return {KUBEFLOW + "replica-type": template.role} | ({"RANK": ""} if has_leader else {})


def of_mpi_job(template: Template, body: Json) -> Marks:
    launcher_works = bool(body["spec"].get("runLauncherAsWorker"))
    index = {"worker": str(int(launcher_works)), **({"launcher": "0"} if launcher_works else {})}
    marks = {KUBEFLOW + "job-role": template.role}
    return marks | ({KUBEFLOW + "replica-index": index[template.role]} if template.role in index else {})


def of_ray(template: Template, _: Json) -> Marks:
    if not template.group:
        return {"ray.io/node-type": "head"}
    host = {"ray.io/replica-host-index": "0"} if template.group.get("numOfHosts", 1) > 1 else {}
    marks = {"ray.io/node-type": "worker", "ray.io/group": template.role}
    return marks | {"ray.io/worker-group-replica-index": "0"} | host


def of_leader_worker_set(template: Template, body: Json) -> Marks:
    follows = template.role == "worker" and "leaderTemplate" in body["spec"]["leaderWorkerTemplate"]
    return {LWS + "worker-index": str(int(follows))}


def of_volcano(template: Template, body: Json) -> Marks:
    marks = {"volcano.sh/task-spec": template.role or f"default{template.position}"}
    if (flags := body["spec"].get("plugins", {}).get("pytorch")) is None:
        return marks
    tasks = {"master": "master", "worker": "worker"} | dict(re.findall(r"(\w+)=(\S+)", " ".join(flags)))
    rank = {tasks["master"]: "0", tasks["worker"]: "1"}.get(template.role)
    return marks | ({"RANK": rank} if rank else {})


def mpi_adds_command(template: Template, body: Json) -> bool:
    """A worker waits for its launcher. Version 2 leaves one alone that has arguments."""
    has_arguments = template.body["spec"]["containers"][0].get("args")
    return template.role == "worker" and (body["apiVersion"].endswith("/v1") or not has_arguments)


def ray_adds_command(template: Template, body: Json) -> bool:
    notes = pods.annotations_of(template.body) | pods.annotations_of(body)
    is_own = "ray start" in " ".join(template.body["spec"]["containers"][0].get("args", ()))
    return not is_own and notes.get("ray.io/overwrite-container-cmd", "").lower() != "true"
