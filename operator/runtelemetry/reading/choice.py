"""The runs that a reader has asked for, each under a label of its own."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from runtelemetry.api.status import Summary
from runtelemetry.reading import lookup
from runtelemetry.reading.files import Warn

Name = str | os.PathLike[str]


def choose(
    names: Iterable[Name], where: lookup.Where, warn: Warn, needs_all: bool = False
) -> dict[str, Summary]:
    """A run's label is its title. Where that is not enough, its namespace or its whole URL is added."""
    found = lookup.find([as_name(name) for name in names], where, warn, needs_all)
    runs = list({(run.key, run.location): run for run in found}.values())
    labels = [[run.title, f"{run.namespace}/{run.title}", run.location.partition("://")[2]] for run in runs]
    uses = Counter((form, label) for forms in labels for form, label in enumerate(forms))
    return {
        next((label for form, label in enumerate(forms) if uses[form, label] == 1), str(run.key)): run
        for run, forms in zip(runs, labels, strict=True)
    }


def as_name(name: Name) -> str:
    """A path becomes a URL. A word that could be either is a path only if event files lie below it."""
    text = os.fspath(name)
    is_folder = bool(text) and os.path.isdir(text) and any(Path(text).rglob("*tfevents*"))  # noqa: PTH112
    return lookup.as_url(os.path.join(".", text) if is_folder or not isinstance(name, str) else text) or text  # noqa: PTH118


def has_ended(run: Summary) -> bool:
    """Whether its pods have stored all that they ever will. A later pod may still resume it."""
    return run.delivery in ("Complete", "Incomplete") and run.state not in ("Pending", "Running")


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + ", ..." * (len(names) > 10)
