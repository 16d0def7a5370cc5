"""The runs that a reader has asked for, each under a label of its own."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from runtelemetry.api.status import Summary
from runtelemetry.errors import LookupFailedError
from runtelemetry.reading import lookup
from runtelemetry.stores import Store

Name = str | os.PathLike[str]


def choose(names: Iterable[Name], where: lookup.Where) -> dict[str, Summary]:
    """A run's label is its title. Where that is not enough, its namespace or its whole URL is added."""
    found = lookup.find([as_name(name) for name in names], where)
    runs = list({(run.key, run.location): run for run in found}.values())
    labels = [[run.title, f"{run.namespace}/{run.title}", run.location.partition("://")[2]] for run in runs]
    uses = Counter((form, label) for forms in labels for form, label in enumerate(forms))
    return {
        next((label for form, label in enumerate(forms) if uses[form, label] == 1), str(run.key)): run
        for run, forms in zip(runs, labels, strict=True)
    }


def as_name(name: Name) -> str:
    """A path becomes a URL. A word that could be either is a path only if event files lie below it."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111  Unlike pathlib, it accepts an unknown user.
    is_path = not isinstance(name, str) or name.startswith(("/", ".", "~"))
    if not (is_path or (name and os.path.isdir(path) and any(path.rglob("*tfevents*")))):  # noqa: PTH112
        return str(name)
    if not path.is_dir():
        raise LookupFailedError(f"{path} is not a folder; give the folder that holds the event files")
    return f"file://{path.resolve()}"


def readable_store(run: Summary, where: lookup.Where) -> Store:
    """A folder that is not there would look like a run that wrote nothing."""
    folder = run.location.removeprefix("file://")
    if folder != run.location and not Path(folder).is_dir():
        raise LookupFailedError(
            f"there is no folder {folder} here; if it is on the pods' volume, mount that at the same path"
        )
    return lookup.store_of(run, where)


def has_ended(run: Summary) -> bool:
    """Whether its pods have stored all that they ever will. A later pod may still resume it."""
    return run.delivery in ("Complete", "Incomplete") and run.state not in ("Pending", "Running")
