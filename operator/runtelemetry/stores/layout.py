"""The one place that names things in a bucket. Keys are relative to `store_url`.

POD_FOLDER/RUN_DIRECTORY/events.out.tfevents.runtelemetry.NUMBER   the event stream
POD_FOLDER/_runtelemetry/POD.UID/record.json                       a pod's delivery record
POD_FOLDER/_runtelemetry/POD.UID/console/CONTAINER/NUMBER.log      its console archive
RUN_FOLDER/_runtelemetry/index/                                    each pod's start and end; see `runs.index`
NAMESPACE/_runtelemetry/                                           staging
"""

import hashlib
from dataclasses import dataclass
from itertools import takewhile
from posixpath import commonpath, join

from msgspec.structs import replace

from runtelemetry.contract.settings import Identity, Storage
from runtelemetry.templates import identity_fields, render, render_path

OURS = "_runtelemetry"
RECORD_NAME = "record.json"
INDEX = f"{OURS}/index/"
STAGING_FOLDERS = ("stage", "claims", "offsets")

# A letter sorts after the timestamp in other tools' names, and a live reader follows only the last name.
_EVENTS_NAME = "events.out.tfevents.runtelemetry."


def store_url(storage: Storage, identity: Identity) -> str:
    return render(storage.url, identity_fields(identity)).rstrip("/")


def pod_folder(storage: Storage, identity: Identity) -> str:
    """Where a pod's files go. A replacement of the pod normally has the same folder."""
    return render_path(storage.path, identity_fields(identity))


def run_folder(storage: Storage, identity: Identity) -> str:
    """The deepest folder that holds every rank and attempt: what a pod's folder shares with a sibling's."""
    sibling = replace(
        identity, rank=f"{identity.rank}x", attempt=identity.attempt + 1, pod=f"{identity.pod}x"
    )
    return commonpath([pod_folder(storage, each) for each in (identity, sibling)])


def run_url(storage: Storage, identity: Identity) -> str:
    return join(store_url(storage, identity), run_folder(storage, identity)).rstrip("/")


def own_folder(storage: Storage, identity: Identity) -> str:
    """A folder that no other pod or attempt writes to."""
    name = ".".join(filter(None, (identity.pod, identity.pod_uid[:8])))
    return join(pod_folder(storage, identity), OURS, not_events(name))


def record_key(storage: Storage, identity: Identity) -> str:
    return join(own_folder(storage, identity), RECORD_NAME)


def later_record_key(key: str, seconds: float) -> str:
    """A name beside a record that may not be overwritten. The latest is the last in a listing."""
    return f"{key.removesuffix('.json')}~{seconds * 1000:.0f}.json"


def is_record(key: str) -> bool:
    return key.split("/")[-3::2] == [OURS, RECORD_NAME]


def console_folder(storage: Storage, identity: Identity) -> str:
    return join(own_folder(storage, identity), "console")


def console_keys(storage: Storage, identity: Identity, container: str) -> "Numbered":
    return Numbered(join(console_folder(storage, identity), not_events(container)), "", 10, ".log")


def not_events(name: str) -> str:
    """TensorBoard reads anything with "tfevents" in its name as events, and then ignores the real ones."""
    return name.replace("tfevents", "tf-events")


def events_keys(run_folder: str) -> "Numbered":
    return Numbered(run_folder, _EVENTS_NAME, 16)


@dataclass(frozen=True)
class Numbered:
    """The keys of a stream's objects, which sort in the order of their numbers."""

    folder: str
    stem: str
    digits: int
    ending: str = ""

    @property
    def prefix(self) -> str:
        return join(self.folder, self.stem)

    def key(self, number: int) -> str:
        return f"{self.prefix}{number:0{self.digits}d}{self.ending}"

    def number(self, key: str) -> int | None:
        digits = key.removeprefix(self.prefix).removesuffix(self.ending)
        return int(digits) if digits.isdecimal() and key == self.key(int(digits)) else None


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


def shared_folder(storage: Storage, identity: Identity) -> str:
    """The deepest folder that all of a namespace's pods share."""
    shared = takewhile(lambda part: "{" not in part.replace("{namespace}", ""), storage.path.split("/"))
    return render_path("/".join(shared), identity_fields(identity))


def staging(storage: Storage, identity: Identity) -> Staging:
    """It is in the shared folder, since a policy may allow nothing above that."""
    return Staging(join(shared_folder(storage, identity), OURS))


def digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()[:32]
