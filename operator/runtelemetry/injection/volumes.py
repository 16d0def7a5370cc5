"""Letting the agent see the folders that the trainer writes to."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PurePosixPath as Path

from runtelemetry.contract.admission import Notice
from runtelemetry.injection import parts, pods, variables
from runtelemetry.injection.pods import Json

_PRIVATE_TO_POD = ("emptyDir", "ephemeral")
_NOT_DATA = ("secret", "configMap", "projected", "downwardAPI")
# A mount at, above or below these would hide files that the agent's image needs.
_AGENTS_OWN = ("/bin", "/etc", "/lib", "/lib64", "/opt/runtelemetry", "/run", "/usr", "/var/run")
_ELSEWHERE = "/.runtelemetry/volumes/{}"


@lru_cache(maxsize=4096)  # Each pod of a job asks the same, and pathlib is slow.
def _is_within(path: str, folder: str) -> bool:
    return Path(path).is_relative_to(folder)


def _nested(one: str, other: str) -> bool:
    return _is_within(one, other) or _is_within(other, one)


def covering_mount(container: Json, path: str) -> Json | None:
    covering = (
        mount for mount in container.get("volumeMounts") or () if _is_within(path, mount["mountPath"])
    )
    return max(covering, key=lambda mount: len(Path(mount["mountPath"]).parts), default=None)


@dataclass
class AgentVolumes:
    """Collects the agent's mounts, and gives the trainer an emptyDir where a watched path has no volume."""

    pod: Json
    trainer: Json
    mounts: list[Json] = field(default_factory=list)
    needed_variables: list[str] = field(default_factory=list)  # by a subPathExpr
    notices: list[Notice] = field(default_factory=list)
    _mirrors: dict[str, Json] = field(default_factory=dict)  # by the trainer's mount path

    def watch(self, paths: tuple[str, ...]) -> dict[str, str]:
        """For each path that can be watched, where the agent finds it."""
        seen = {}
        for path in sorted(paths, key=len):  # Parents go first, so one emptyDir serves the paths below it.
            if obstacle := self._obstacle(path):
                self.notices.append(Notice("PathNotWatched", f"{path} is not watched: {obstacle}"))
                continue
            if not covering_mount(self.trainer, path):
                self._add_empty_dir(path, parts.PATH_VOLUME.format(paths.index(path)))
            seen[path] = self.mirror(path)
        self._report_unwatched_below(list(seen))
        return {path: seen[path] for path in paths if path in seen}

    def share_with(self, other: Json, paths: Iterable[str]) -> bool:
        """Give another trainer the emptyDirs that we added. Returns whether both see the same."""
        alike = True
        for path in paths:
            ours, theirs = covering_mount(self.trainer, path), covering_mount(other, path)
            if ours and not theirs and ours["name"].startswith(parts.PATH_VOLUME.format("")):
                other["volumeMounts"] = [*(other.get("volumeMounts") or ()), ours]
            elif ours != theirs:
                alike = False
                message = (
                    f"{path} is not watched in container {other['name']}: mount it as the first trainer does"
                )
                self.notices.append(Notice("PathNotWatched", message))
        return alike

    def mirror(self, path: str, writable: bool = False) -> str:
        """Mount the trainer's volume that covers `path`, and say where the agent finds that path.

        The mount keeps its own subPath: a deeper one would have the kubelet create the folder, as root.
        """
        theirs = covering_mount(self.trainer, path)
        if theirs is None:
            return path
        if theirs["mountPath"] not in self._mirrors:
            self._mirrors[theirs["mountPath"]] = self._copy(theirs)
        ours = self._mirrors[theirs["mountPath"]]
        if writable:
            ours.pop("readOnly", None)
        return str(ours["mountPath"] / Path(path).relative_to(theirs["mountPath"]))

    def mirror_federation_tokens(self) -> None:
        """A federated identity's file names its token by the trainer's path, so that path must stay."""
        for theirs in self.trainer.get("volumeMounts") or ():
            volume, path = pods.named(self.pod["spec"]["volumes"], theirs["name"]) or {}, theirs["mountPath"]
            sources = (volume.get("projected") or {}).get("sources") or ()
            audiences = [
                each["serviceAccountToken"].get("audience")
                for each in sources
                if "serviceAccountToken" in each
            ]
            hides = any(_is_within(own, path) for own in _AGENTS_OWN)
            taken = any(_nested(path, mount["mountPath"]) for mount in self.mounts)
            # A token with no audience is the API server's, which the agent must not have.
            if audiences and all(audiences) and not (hides or taken or "subPathExpr" in theirs):
                self.mounts.append(theirs | {"readOnly": True})

    def can_mirror(self, path: str) -> bool:
        mount = covering_mount(self.trainer, path)
        return mount is not None and not self._undeclared_variables(mount)

    def is_shared(self, path: str) -> bool:
        return not self._is_one_of(covering_mount(self.trainer, path), _PRIVATE_TO_POD)

    def is_writable(self, path: str) -> bool:
        mount = covering_mount(self.trainer, path)
        return mount is not None and not mount.get("readOnly") and not self._obstacle(path)

    def _is_one_of(self, mount: Json | None, types: tuple[str, ...]) -> bool:
        volume = pods.named(self.pod["spec"]["volumes"], (mount or {}).get("name")) or {}
        return any(kind in volume for kind in types)

    def _obstacle(self, path: str) -> str | None:
        mount = covering_mount(self.trainer, path)
        if mount is None:
            return self._would_hide(path)
        if self._is_one_of(mount, _NOT_DATA):
            return f"volume {mount['name']} holds configuration or secrets; choose another path"
        if missing := self._undeclared_variables(mount):
            return f"its subPathExpr needs {', '.join(sorted(missing))}; declare that under `env`"
        return None

    def _undeclared_variables(self, mount: Json) -> set[str]:
        declared = {entry["name"] for entry in self.trainer.get("env") or ()}
        return set(variables.references(mount.get("subPathExpr", ""))) - declared

    def _would_hide(self, path: str) -> str | None:
        command = self.trainer.get("command") or []
        scripts = [
            word for word in [*command, *(self.trainer.get("args") or ())] if word.endswith((".py", ".sh"))
        ]
        for needed in (self.trainer.get("workingDir", ""), *command[:1], *scripts, *_AGENTS_OWN):
            if _is_within(needed, path):
                return (
                    f"an empty volume there would hide {needed}; watch a folder below it, or mount a volume"
                )
        return None

    def _add_empty_dir(self, path: str, name: str) -> None:
        # No sizeLimit: exceeding one evicts the training pod.
        self.pod["spec"]["volumes"].append({"name": name, "emptyDir": {}})
        self.trainer["volumeMounts"] = [
            *(self.trainer.get("volumeMounts") or ()),
            {"name": name, "mountPath": path},
        ]

    def _copy(self, theirs: Json) -> Json:
        ours: Json = {key: theirs[key] for key in ("name", "mountPath", "subPath") if key in theirs}
        ours["readOnly"] = True
        if theirs.get("mountPropagation", "None") != "None":
            ours["mountPropagation"] = "HostToContainer"
        # Nor can a mount lie inside another of ours: its mount point cannot be made in a read-only volume.
        taken = (*_AGENTS_OWN, *(mount["mountPath"] for mount in self.mounts))
        if any(_nested(theirs["mountPath"], other) for other in taken):
            ours["mountPath"] = _ELSEWHERE.format(len(self.mounts))
        if expression := theirs.get("subPathExpr"):
            ours["subPathExpr"] = variables.with_own_references(expression)
            self.needed_variables += variables.references(expression)
        self.mounts.append(ours)
        return ours

    def _report_unwatched_below(self, watched: list[str]) -> None:
        for mount in self.trainer.get("volumeMounts") or ():
            inner = mount["mountPath"]
            below_watched = any(_is_within(inner, path) for path in watched)
            if below_watched and inner not in self._mirrors and self.is_writable(inner):
                self.notices.append(
                    Notice(
                        "PathNotWatched",
                        f"{inner} is a volume of its own; add it to `paths` to have it watched",
                    )
                )
