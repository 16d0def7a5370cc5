"""The kinds of value that people type. Each rule is written once, for pydantic and for the CRD's CEL."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from runtelemetry import templates
from runtelemetry.contract.settings import Interval

_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION = r"([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+"
_STEPS = r"[1-9][0-9]{0,11}"


@dataclass(frozen=True)
class Rule:
    """Text that must match `pattern` as a whole. With `numbers`, so must the digits of an integer."""

    pattern: str
    remedy: str
    max_length: int = 64
    numbers: bool = False

    def _check(self, value: object) -> object:
        if len(str(value)) > self.max_length:
            raise ValueError(f"must be at most {self.max_length} characters long")
        allowed_types = (str, int) if self.numbers else (str,)
        if type(value) not in allowed_types or not re.fullmatch(self.pattern, str(value)):
            raise ValueError(self.remedy)
        return value

    def __get_pydantic_core_schema__(self, _source: object, _handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self._check)

    def __get_pydantic_json_schema__(self, _schema: object, _handler: object) -> dict[str, Any]:
        matches = f"self.matches(r'^({self.pattern})$')"
        rule = f"type(self) == int ? self > 0 : {matches}" if self.numbers else matches
        return {
            **({"x-kubernetes-int-or-string": True} if self.numbers else {"type": "string"}),
            "maxLength": self.max_length,
            "x-kubernetes-validations": [{"rule": rule, "message": self.remedy}],
        }


def seconds(duration: str) -> float:
    return sum(
        float(number) * _SECONDS_IN[unit] for number, unit in re.findall(r"([0-9.]+)([a-z]+)", duration)
    )


@lru_cache(maxsize=1024)  # Admission reads the same few amounts many times for each pod.
def quantity(value: int | float | str) -> Decimal:
    # The import is here because the package is slow to load and seldom needed.
    from kubernetes.utils import parse_quantity

    return Decimal(parse_quantity(value))


def interval(value: int | str | None) -> Interval:
    parts = str(value).split(" and ") if value else []
    return Interval(
        steps=sum(int(part) for part in parts if part.isdigit()),
        seconds=sum(seconds(part) for part in parts if not part.isdigit()),
    )


def interval_text(value: Interval) -> int | str:
    if not value.seconds:
        return value.steps
    time = f"{value.seconds:f}".rstrip("0").rstrip(".") + "s"
    return f"{value.steps} and {time}" if value.steps else time


def _sensible_flush(duration: str) -> str:
    if not 0.1 <= seconds(duration) <= 3600:
        raise ValueError("must be from 100ms to 1h; it is how much a lost node can take with it")
    return duration


def template_of(known: Collection[str]) -> AfterValidator:
    def check(template: str) -> str:
        templates.check(template, known)
        return template

    return AfterValidator(check)


_URL_RULE = Rule(
    r"((s3|gs)://[A-Za-z0-9._{}-]+|file:///[^/?#\n]+)(/[^?#\n]*)?",
    "must be s3://bucket/prefix, gs://bucket/prefix or file:///folder, with no credentials or query in it",
    max_length=512,
)
_NAME_RULE = Rule(
    r"[^\n]+", "must be one line of text; leave the field out to get its default", max_length=512
)

FlushInterval = Annotated[
    str, Rule(_DURATION, "must be a time with its unit, such as 10s or 2m"), AfterValidator(_sensible_flush)
]
Duration = Annotated[str, Rule(_DURATION, "must be a time with its unit, such as 5m")]
LogInterval = Annotated[
    int | str,
    Rule(
        f"{_STEPS}|({_STEPS} and )?{_DURATION}",
        "must be a number of steps such as 100, a time such as 30s, or both: 100 and 30s",
        numbers=True,
    ),
]
ProgressInterval = Annotated[str, Rule(f"(?i:never)|{_DURATION}", "must be a time such as 30s, or Never")]
Level = Annotated[str, Rule("(?i:debug|info|warning|error)", "must be DEBUG, INFO, WARNING or ERROR")]
Rate = Annotated[int, Field(strict=True, ge=1)]
Bytes = Annotated[
    int | str,
    Rule(f"{_STEPS}([KMG]i|[kMG])?", "must be a number of bytes such as 256Ki or 10Mi", numbers=True),
]
Amount = Annotated[
    int | str,
    Rule(r"[0-9]+([.][0-9]+)?([KMG]i|[mkMG])?", "must be a quantity such as 100m or 256Mi", numbers=True),
]
ObjectName = Annotated[
    str,
    Rule(
        "[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "must be a Kubernetes name: a-z, 0-9, '-' and '.'", max_length=253
    ),
]
WatchedPath = Annotated[
    str,
    Rule(
        r"(/[.]?[^/.:\n][^/:\n]*)+/?",
        "must be an absolute folder other than /, with no '..' or ':' in it, such as /telemetry",
        max_length=512,
    ),
    template_of(templates.RUN_FIELDS),
]
Name = Annotated[str, _NAME_RULE]
NameTemplate = Annotated[str, _NAME_RULE, template_of(templates.IDENTITY_FIELDS)]
RunTemplate = Annotated[str, _NAME_RULE, template_of(templates.RUN_FIELDS)]
# A URL may hold only {namespace}, so that an allow-list can be checked before any pod exists.
StorageUrl = Annotated[str, _URL_RULE, template_of(["namespace"])]
SourceUrl = Annotated[str, _URL_RULE, template_of(templates.IDENTITY_FIELDS)]
Endpoint = Annotated[
    str,
    Rule(
        r"https?://[^/@?#\s]+(/[^?#\s]*)?",
        "must be like https://host:port, with no credentials in it; those go in credentialsSecret",
        max_length=256,
    ),
]
Project = Annotated[
    str,
    Rule(
        "([a-z0-9.-]+:)?[a-z][a-z0-9-]*[a-z0-9]|[0-9]+",
        "must be a Google Cloud project's ID, such as my-project, and not its display name",
    ),
]
# It becomes part of a host name.
Region = Annotated[str, Rule("[a-z]+-[a-z]+[0-9]+", "must be a region such as us-central1, and not a zone")]
InstanceNumber = Annotated[
    int | str,
    Rule(
        "[0-9]+",
        "must be the number at the end of the instance's resource name; leave it out to have one provisioned",
        numbers=True,
    ),
]
InstanceName = Annotated[
    str,
    Rule(
        "projects/[^/]+/locations/[^/]+/tensorboards/[0-9]+",
        "must be like projects/my-project/locations/us-central1/tensorboards/123",
        max_length=256,
    ),
]
