"""The scalars of several runs as one table."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtelemetry.reading.choice import Name, choose, some
from runtelemetry.reading.columns import Curve, joined
from runtelemetry.reading.files import RunFiles, Warn
from runtelemetry.reading.lookup import Where, store_of
from runtelemetry.reading.scalars import read_curves


class CurveName(NamedTuple):
    run: str
    rank: str
    folder: str
    tag: str


COLUMNS = (*CurveName._fields, *Curve._fields)


def read_scalars(
    *runs: Name,
    tags: str | Iterable[str] | None = None,
    all_attempts: bool = False,
    namespace: str | None = None,
    all_namespaces: bool = False,
    endpoint: str | None = None,
    context: str | None = None,
    kubeconfig: str | None = None,
) -> dict[str, NDArray[Any]]:
    """Every scalar of some runs, ready for `pandas.DataFrame(...)`.

    A run is a name, `NAME/ID`, a glob, a URL or a local folder. The columns are run, rank, folder and tag,
    which are text, and step, wall_time and value. `tags` takes names and globs. After a resume, a point
    replaces the earlier ones of its tag from its step on, and a tag that the trainer wrote hides the same
    tag in the folder `console`. `all_attempts` keeps both.

    It raises LookupError for a run that is not found, and `errors.ServiceError` for a store that cannot be
    read. What is skipped, such as a damaged record or a replaced point, is named in a warning.
    """
    if not runs or not all(isinstance(run, str) or hasattr(run, "__fspath__") for run in runs):
        raise TypeError("give each run as an argument of its own, such as read_scalars('a', 'b')")
    where = Where(namespace, all_namespaces, context, kubeconfig, endpoint)
    problems: list[str] = []
    globs = [tags] if isinstance(tags, str) else list(tags or ())
    curves = dict(named_curves(runs, where, globs, all_attempts, problems.append))
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    names = np.array(list(curves), object).reshape(-1, len(CurveName._fields))
    sizes = [len(curve.step) for curve in curves.values()]
    numbers = joined(curves.values())
    curves.clear()  # The columns of text can then have its memory.
    return dict(zip(COLUMNS, (*(column.repeat(sizes) for column in names.T), *numbers), strict=True))


def named_curves(
    names: Iterable[Name], where: Where, tags: Sequence[str], all_attempts: bool, warn: Warn
) -> Iterator[tuple[CurveName, Curve]]:
    runs = choose(names, where, warn, needs_all=True)
    replaced: Counter[str] = Counter()
    for label, run in runs.items():
        if not run.location and len(runs) > 1:
            warn(f"run {label} stores nothing in a bucket, so it is left out")
            continue
        files, is_empty = RunFiles(store_of(run, where), run.id), True
        if ranks := files.ranks_with_missing_events():
            warn(f"run {label}: the events that rank {some(ranks)} sent are missing from {run.location}")
        counts: list[int] = []
        for stream, tag, curve in read_curves(files, warn, tags, all_attempts, counts.append):
            is_empty = False
            yield CurveName(label, *stream, tag), curve
        replaced += Counter({label: sum(counts)})
        if is_empty:
            wanted = f" whose tag matches {' or '.join(tags)}" if tags else ""
            warn(f"run {label} has no scalars{wanted} in {run.location}")
    if total := replaced.total():
        warn(
            f"left out {total:,} point{'s' * (total != 1)} of {some(list(replaced))} that later ones "
            "replaced, as after a resume or with two writers of one tag; "
            "--all-attempts (all_attempts=True) keeps every point"
        )
