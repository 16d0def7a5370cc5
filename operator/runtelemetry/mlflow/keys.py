"""What a curve or a param is called in MLflow. Two that differ in rank, folder or tag never share a key."""

import posixpath
import re

from runtelemetry.contract.settings import Identity
from runtelemetry.stores.layout import digest

_BETWEEN = " -- "
_LONGEST = 250
_REFUSED = re.compile(r"[^\w/. -]")  # Older servers refuse a colon too.
_MARKED = re.compile(r" [0-9a-f]{8}\Z")


def metric_key(identity: Identity, folder: str, tag: str) -> str:
    rank = "" if identity.leads_run else f"rank {identity.rank}"
    parts = [*filter(None, (rank, folder)), tag]
    name = _BETWEEN.join(parts)
    is_ambiguous = name.split(_BETWEEN) != parts or folder.startswith("rank ")
    return marked(name, rank, folder, tag) if is_ambiguous else accepted(name)


def accepted(name: str) -> str:
    """The name itself, wherever MLflow takes it."""
    is_path = posixpath.normpath(name) == name and name != "." and not name.startswith(("/", ".."))
    fits = is_path and len(name) <= _LONGEST and not _REFUSED.search(name)
    return name if fits and not _MARKED.search(name) else marked(name)


def marked(name: str, *more: str) -> str:
    """As much of the name as MLflow takes, and a hash that tells it from others which look the same."""
    parts = (part.strip(".") for part in _REFUSED.sub("_", name).split("/"))
    return f"{'/'.join(filter(None, parts))[: _LONGEST - 9] or '_'} {digest(repr((name, *more)))[:8]}"
