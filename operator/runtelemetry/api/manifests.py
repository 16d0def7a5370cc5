"""Reads manifests as people keep them: YAML or JSON, several documents, Lists, folders, standard input."""

import sys
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from runtelemetry.api.base import InvalidResourceError, Resource
from runtelemetry.api.resource import RunTelemetry

MAX_BYTES = 32 * 2**20
MAX_DEPTH = 100
MAX_VALUES = 2_000_000  # in one file, counting what aliases stand for
_ENDINGS = (".yaml", ".yml", ".json")

R = TypeVar("R", bound=Resource)


class ManifestError(ValueError):
    """Names the file, the cause and the remedy."""


@dataclass(frozen=True)
class Manifest:
    source: str
    body: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def title(self) -> str:
        metadata = self.body["metadata"]
        return f"{self.kind}/{metadata.get('name') or metadata.get('generateName', '')}"

    def parse(self, model: type[R]) -> R:
        try:
            return model.parse(self.body)
        except InvalidResourceError as error:
            raise ManifestError(f"{self.source}: {self.title}: {error}") from None


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value!r} is set twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        # To Kubernetes, a key with no value is a key that is not there.
        return {
            key: value for key, value in super().construct_mapping(node, deep).items() if value is not None
        }


# Kubernetes has no type for dates, and "=" is ordinary text to it.
_Loader.yaml_constructors = _Loader.yaml_constructors | {
    f"tag:yaml.org,2002:{tag}": _Loader.construct_yaml_str for tag in ("timestamp", "value")
}


def read(sources: Iterable[Path]) -> list[Manifest]:
    """Every object in these files and folders. The path "-" is standard input."""
    manifests: list[Manifest] = []
    for source in sources:
        files = (
            sorted(each for each in source.iterdir() if _is_manifest(each)) if source.is_dir() else [source]
        )
        found = [manifest for file in files for manifest in _read_file(file)]
        # A failed export leaves an empty file, and taking that for "no policy" would pass a team's CI.
        if not found:
            raise ManifestError(f"{source} holds no manifest; check the command that wrote it")
        manifests += found
    return manifests


def unread_folders(sources: list[Path]) -> list[Path]:
    """The folders within these folders that hold manifests."""
    below = (each for source in sources for each in sorted(source.glob("*/")) if each not in sources)
    return [
        each for each in below if not each.name.startswith(".") and any(map(_is_manifest, each.rglob("*")))
    ]


def _is_manifest(path: Path) -> bool:
    return path.suffix in _ENDINGS


def _read_file(source: Path) -> list[Manifest]:
    try:
        with sys.stdin.buffer if str(source) == "-" else source.open("rb") as file:
            return parse(file.read(MAX_BYTES + 1), str(source))
    except OSError as error:
        raise ManifestError(f"cannot read {source}: {error.strerror}") from None


def read_resource(source: Path) -> RunTelemetry:
    """The one RunTelemetry in a file, which may hold other objects too."""
    found = [manifest for manifest in read([source]) if manifest.kind == "RunTelemetry"]
    if len(found) != 1:
        raise ManifestError(
            f"{source} has {len(found)} objects of kind RunTelemetry; it must have exactly one"
        )
    return found[0].parse(RunTelemetry)


def parse(content: bytes, source: str) -> list[Manifest]:
    if len(content) > MAX_BYTES:
        raise ManifestError(f"{source} is larger than {MAX_BYTES >> 20} MiB; split it into several files")
    try:
        _check_size(content, source)
        documents = list(yaml.load_all(content, _Loader))
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise ManifestError(f"{source} is not valid YAML or JSON (in UTF-8): {cause}") from None
    return [Manifest(source, body) for document in documents for body in _objects(document, source)]


def _check_size(content: bytes, source: str) -> None:
    """Walk the events, since building a document that is too deep or alias-inflated is what does harm."""
    count = 0
    open_collections: list[tuple[str | None, int]] = []
    anchor_sizes: dict[str | None, int] = {}
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, count))
            anchor_sizes[event.anchor] = MAX_VALUES  # until it closes, an alias to it has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            anchor_sizes[anchor] = count - start
        count += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > MAX_DEPTH:
            raise ManifestError(f"{source} is nested more than {MAX_DEPTH} deep, which no manifest needs")
        if count > MAX_VALUES:
            raise ManifestError(
                f"{source} expands to over {MAX_VALUES:,} values; split it or use fewer aliases"
            )


def _objects(document: object, source: str) -> Iterator[dict[str, Any]]:
    match document:
        case None | {"kind": "Kustomization"}:  # Helm leaves empty documents
            return
        case list(items) | {"kind": str(), "items": list(items)}:
            for item in items:
                yield from _objects(item, source)
        case {"kind": str(), "metadata": dict()} if isinstance(document, dict):
            yield document
        case _:
            raise ManifestError(
                f"{source} has a document without `kind` and `metadata`; every manifest needs both"
            )
