"""The table of checks, and how their steps are taken and shown."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Literal, NamedTuple

from runtelemetry.agent.pipeline.redaction import MAX_ERROR_LENGTH, redact
from runtelemetry.cli.check import google, mlflow, storage
from runtelemetry.cli.check.step import Step, Steps
from runtelemetry.contract.settings import Settings
from runtelemetry.errors import DeniedError, ServiceError
from runtelemetry.policy import destinations

# The key is a destination's name. A new destination needs one row.
CHECKS: Mapping[str, Callable[[Settings], Steps]] = {
    "storage": storage.steps,
    "vertex": google.vertex_steps,
    "cloudLogging": google.logging_steps,
    "mlflow": mlflow.steps,
}


class Result(NamedTuple):
    destination: str
    step: str
    verdict: Literal["ok", "limited", "FAILED"]
    remark: str = ""

    def __str__(self) -> str:
        return f"{self.destination:14}{self.step:21}{self.verdict:9}{self.remark}".rstrip()


def results(settings: Settings) -> Iterator[Result]:
    for name in (each.name for each in destinations.in_use(settings)):
        with closing(CHECKS[name](settings)) as steps, suppress(StopIteration):
            step = next(steps)
            while True:
                yield (result := _take(name, step))
                step = steps.send(result.verdict == "ok")


def _take(destination: str, step: Step) -> Result:
    try:
        return Result(destination, step.name, "ok", step.attempt() or "")
    except ServiceError as error:
        said = redact(str(error))[:MAX_ERROR_LENGTH].rstrip(".")
        remedy = step.remedy if isinstance(error, DeniedError) else ""
        remark = " ".join(filter(None, (f"{said}.", remedy, step.without and f"Until then, {step.without}.")))
        return Result(destination, step.name, "limited" if step.without else "FAILED", remark)
