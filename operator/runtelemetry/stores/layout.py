"""The one place that names things in a bucket. Keys are relative to `store_url`.

POD_FOLDER/RUN_DIRECTORY/events.out.tfevents.runtelemetry.NUMBER   the event stream
POD_FOLDER/_runtelemetry/POD.UID/record.json                       a pod's delivery record
POD_FOLDER/_runtelemetry/POD.UID/console/CONTAINER/NUMBER.log      its console archive
NAMESPACE/_runtelemetry/                                           staging
"""

import hashlib
from dataclasses import dataclass
from itertools import takewhile
from posixpath import join

from runtelemetry.contract.settings import Identity, Storage
from runtelemetry.templates import identity_fields, render, render_path

OURS = "_runtelemetry"
RECORD_NAME = "record.json"

# A letter sorts after the timestamp in other tools' names, and a live reader follows only the last name.
_EVENTS_NAME = "events.out.tfevents.runtelemetry."


def store_url(storage: Storage, identity: Identity) -> str:
    return render(storage.url, identity_fields(identity)).rstrip("/")


def pod_folder(storage: Storage, identity: Identity) -> str:
    """Where a pod's files go. A replacement of the pod normally has the same folder."""
    return render_path(storage.path, identity_fields(identity))


def own_folder(storage: Storage, identity: Identity) -> str:
    """A folder that no other pod or attempt writes to."""
    name = ".".join(filter(None, (identity.pod, identity.pod_uid[:8])))
    return join(pod_folder(storage, identity), OURS, not_events(name))


def record_key(storage: Storage, identity: Identity) -> str:
    return join(own_folder(storage, identity), RECORD_NAME)


def is_record(key: str) -> bool:
    return key.split("/")[-3::2] == [OURS, RECORD_NAME]


def console_folder(storage: Storage, identity: Identity) -> str:
    return join(own_folder(storage, identity), "console")


def console_key(storage: Storage, identity: Identity, container: str, number: int) -> str:
    """One piece of a container's archive. Pieces sort in the order of their numbers."""
    return join(console_folder(storage, identity), not_events(container), f"{number:010d}.log")


def not_events(name: str) -> str:
    """TensorBoard reads anything with "tfevents" in its name as events, and then ignores the real ones."""
    return name.replace("tfevents", "tf-events")


def events_prefix(run_folder: str) -> str:
    return join(run_folder, _EVENTS_NAME)


def events_key(run_folder: str, number: int) -> str:
    return f"{events_prefix(run_folder)}{number:016d}"


def events_number(run_folder: str, key: str) -> int | None:
    digits = key.removeprefix(events_prefix(run_folder))
    return int(digits) if digits.isdecimal() and key == events_key(run_folder, int(digits)) else None


@dataclass(frozen=True)
class Staging:
    """Working objects, which no reader needs. Nothing in their names attracts TensorBoard."""

    folder: str = OURS

    @property
    def pad(self) -> str:
        return f"{self.folder}/pad"

    @property
    def probe(self) -> str:
        """An empty object, written to learn what the credentials allow."""
        return f"{self.folder}/probe"

    def key(self, key: str) -> str:
        """A name, or the start of several, for work on `key`."""
        return f"{self.folder}/stage/{digest(key)}"

    def claim(self, name: str) -> str:
        """Says which pod sends a file on a shared volume."""
        return f"{self.folder}/claims/{name}"

    def offsets(self, run_folder: str) -> str:
        """How the names start under which a stream keeps the offsets that outgrow its metadata."""
        return f"{self.folder}/offsets/{digest(run_folder)}."


def staging(storage: Storage, identity: Identity) -> Staging:
    """In the deepest folder that all of a namespace's pods share: a policy may allow nothing above it."""
    shared = takewhile(lambda part: "{" not in part.replace("{namespace}", ""), storage.path.split("/"))
    return Staging(join(render_path("/".join(shared), identity_fields(identity)), OURS))


def digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:32]
