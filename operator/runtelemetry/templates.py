"""Name templates and file patterns: the one implementation behind every name that the product makes."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from pathlib import PurePosixPath

from runtelemetry.contract.settings import Identity

Fields = Mapping[str, int | str]

RUN_FIELDS = ("namespace", "run_name", "run_id")
IDENTITY_FIELDS = (*RUN_FIELDS, "pod", "attempt", "rank", "node_rank", "world_size")
FILE_FIELDS = ("file_name", "path")
# A file's name may say which process wrote it, but never whose run it is: allow-lists rely on that.
_NOT_CAPTURABLE = (*RUN_FIELDS, "pod", *FILE_FIELDS)

# We find placeholders ourselves, because str.format would follow `{run_name.__class__}`.
_PLACEHOLDER = re.compile(r"\{([^{}:]*)(?::([^{}]*))?\}")
_FORMAT_SPEC = re.compile(r"(?:[\w-]?[<>])?0?[0-9]{0,2}[ds]?", re.ASCII)
_NUMBER = re.compile(r"[0-9]{1,30}")

_GLOB_TOKEN = re.compile(r"\*+|\?|\[[^\]]+\]|\{[^{}]*\}|.", re.DOTALL)
_MOST_DOUBLE_STARS = 3  # matching costs the path's depth to this power


class TemplateError(ValueError):
    """Names the mistake and its remedy."""


def identity_fields(identity: Identity) -> dict[str, int | str]:
    return {
        "namespace": identity.namespace,
        "run_name": identity.run_name,
        "run_id": identity.run_id,
        "pod": identity.pod,
        "attempt": identity.attempt,
        "rank": identity.rank,
        "node_rank": identity.rank,  # a pod is a node; a process's rank has to be captured from a file's name
        "world_size": identity.world_size,
    }


def placeholders(template: str) -> list[str]:
    return [match[1] for match in _PLACEHOLDER.finditer(template)]


def check(template: str, known: Collection[str]) -> None:
    """Refuse a template that could not be rendered from the `known` fields into one clean name."""
    literal = _PLACEHOLDER.sub("_", template)
    if "{" in literal or "}" in literal:
        raise TemplateError(f"{template!r} has a stray brace; write a placeholder as {{rank}}")
    if ".." in literal.split("/"):
        raise TemplateError(f"{template!r} would leave its folder; remove the '..'")
    for name, spec in _PLACEHOLDER.findall(template):
        if name not in known:
            raise TemplateError(f"{{{name}}} is not a placeholder here; {_nearest(name, known)}")
        if not _FORMAT_SPEC.fullmatch(spec):
            raise TemplateError(f"{{{name}:{spec}}} has an unsupported format; write it like {{{name}:03d}}")
    if sum(name in FILE_FIELDS for name in placeholders(template)) > 1:
        raise TemplateError(
            f"{template!r} would repeat the file's name; use {{file_name}} or {{path}} once"
            " ({path} ends with the file's name)"
        )


def _nearest(name: str, known: Collection[str]) -> str:
    if nearest := difflib.get_close_matches(name, known, n=1):
        return f"did you mean {{{nearest[0]}}}?"
    return "choose from " + ", ".join(f"{{{field}}}" for field in known)


@lru_cache(maxsize=256)
def _check_once(template: str, known: tuple[str, ...]) -> None:
    check(template, known)


def render(template: str, fields: Fields) -> str:
    """Fill a template in one pass, so braces in a value stay text."""
    _check_once(template, tuple(fields))
    return _PLACEHOLDER.sub(lambda match: _format(fields[match[1]], match[2] or ""), template)


def _format(value: int | str, spec: str) -> str:
    if not spec.endswith("d"):
        return format(str(value), spec) if spec.endswith("s") else format(value, spec)
    # Not every rank is a number, and a name is worth more than an error.
    return format(int(value), spec) if _NUMBER.fullmatch(str(value)) else str(value)


def render_path(template: str, fields: Fields) -> str:
    """Render a relative path that stays below its prefix, whatever the fields hold."""
    segments = (segment for segment in render(template, fields).split("/") if segment not in ("", "."))
    return "/".join("__" if segment == ".." else segment for segment in segments)


def watched_paths(paths: Iterable[str], identity: Identity) -> tuple[str, ...]:
    return tuple(dict.fromkeys(f"/{render_path(path, identity_fields(identity))}" for path in paths))


def remote_name(template: str, fields: Fields, path: str) -> str:
    """Name the object for the file at `path`, which is relative to its watched folder.

    A template names a file if it has {file_name} or {path}, or ends in the file's own extension.
    Any other template is a folder, in which the file keeps its name.
    """
    file = PurePosixPath(path)
    names_file = any(name in FILE_FIELDS for name in placeholders(template))
    if not names_file and not (file.suffix and template.endswith(file.suffix)):
        template += "/{file_name}"
    return render_path(template, {**fields, "file_name": file.name, "path": path})


class FilePattern:
    """A glob over relative paths in which `{field}` matches like `*` and captures what it matched.

    As in .gitignore, a pattern with no slash applies at any depth.
    """

    def __init__(self, glob: str) -> None:
        self._regex = re.compile(_glob_regex(glob), re.DOTALL)
        self.fields = tuple(self._regex.groupindex)

    def match(self, path: str) -> dict[str, str] | None:
        found = self._regex.fullmatch(path)
        return found.groupdict() if found else None


def any_of(globs: Iterable[str]) -> Callable[[str], bool]:
    """Whether a path, or a folder above it, matches one of the globs."""
    alternatives = "|".join(_glob_regex(glob, capturing=False) for glob in globs)
    regex = re.compile(f"(?:{alternatives or '(?!)'})(?:/|\\Z)", re.DOTALL)
    return lambda path: regex.match(path) is not None


def _glob_regex(glob: str, capturing: bool = True) -> str:
    segments = [segment for segment in glob.split("/") if segment not in ("", ".")]
    if not segments:
        raise TemplateError("the pattern is empty; write it like **/*.pickle")
    if segments.count("**") > _MOST_DOUBLE_STARS:
        raise TemplateError(
            f"{glob!r} has more than {_MOST_DOUBLE_STARS} '**'; split it into several patterns"
        )
    if "/" not in glob.rstrip("/") and segments != ["**"]:
        segments.insert(0, "**")
    if glob.endswith("/") and segments[-1] != "**":
        segments.append("**")
    if segments[-1] == "**":
        segments.append("*")
    captured: list[str] | None = [] if capturing else None
    parts = ("(?:[^/]+/)*" if part == "**" else _segment_regex(part, captured) + "/" for part in segments)
    return "".join(parts).removesuffix("/")


def _segment_regex(segment: str, captured: list[str] | None) -> str:
    runs = [""]  # each run after the first is a wildcard and the fixed text that follows it
    for token in _GLOB_TOKEN.findall(segment):
        if token[0] == "*":
            runs.append("[^/]*?")
        elif token[0] in "{}":
            runs.append(_capture_regex(token, captured))
        else:
            runs[-1] += _character_regex(token)
    # The leftmost match of a run is always the right one, so only the last run needs to backtrack.
    return runs[0] + "".join(f"(?>{run})" for run in runs[1:-1]) + (runs[-1] if len(runs) > 1 else "")


def _capture_regex(token: str, captured: list[str] | None) -> str:
    name = token[1:-1]
    if captured is None:
        raise TemplateError(f"{token!r}: braces mean nothing here; use *, or list each alternative")
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise TemplateError(f"{token!r} is not a field; write it like {{batch}}, or list each alternative")
    if name in _NOT_CAPTURABLE or name in captured:
        raise TemplateError(f"{token} is already defined; match that part with * or give it another name")
    captured.append(name)
    return f"(?P<{name}>[^/]+?)"


def _character_regex(token: str) -> str:
    if token == "?":
        return "[^/]"
    if len(token) == 1:
        return re.escape(token)
    members = token[1:-1]
    negated = members[0] in "!^" and len(members) > 1
    ranges = re.findall(r"(.)(?:-(.))?", members[negated:], re.DOTALL)
    if any(last and first > last for first, last in ranges):
        raise TemplateError(f"{token} runs backwards; write it like [0-9]")
    body = "".join(f"{re.escape(first)}-{re.escape(last or first)}" for first, last in ranges)
    return f"(?!/)[{'^' * negated}{body}]"
