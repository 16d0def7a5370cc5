"""What every model shares, and how a model's complaints are put to users."""

import difflib
from datetime import datetime
from operator import itemgetter
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel


class Model(BaseModel):
    """camelCase outside, snake_case inside. A field's docstring is what `kubectl explain` shows."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


class Typed(Model):
    """A model that people type, so a field that it does not know is a mistake."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, given: object) -> object:
        if isinstance(given, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in known and key not in cls.model_fields:
                    raise ValueError(f"there is no field {key!r}; {suggest(str(key), known)}")
        return given


class Metadata(Model):
    name: str
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    spec_changed_at: float = 0  # In seconds since the epoch, or 0 for a manifest that no server has stored.

    @model_validator(mode="before")
    @classmethod
    def _date_the_spec(cls, given: object) -> object:
        if isinstance(given, dict) and "specChangedAt" not in given:
            return given | {"specChangedAt": spec_changed_at(given)}
        return given


def spec_changed_at(metadata: dict[str, Any]) -> float:
    """The API server notes when each manager of fields last changed one."""
    managers = (each for each in metadata.get("managedFields", ()) if "f:spec" in each.get("fieldsV1", ()))
    times = (metadata.get("creationTimestamp"), *(each.get("time") for each in managers))
    return max((datetime.fromisoformat(each).timestamp() for each in times if each), default=0)


def labelled_at(metadata: dict[str, Any]) -> dict[str, float]:
    """For each label, the latest time at which it may have got its value."""
    managers = sorted(
        (each for each in metadata.get("managedFields", ()) if "time" in each), key=itemgetter("time")
    )
    return {
        field.removeprefix("f:"): datetime.fromisoformat(each["time"]).timestamp()
        for each in managers
        for field in each.get("fieldsV1", {}).get("f:metadata", {}).get("f:labels", ())
    }


class InvalidResourceError(ValueError):
    """Names each bad field and its remedy."""


class Resource(Model):
    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    @classmethod
    def parse(cls, body: object) -> Self:
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}"
                for problem in error.errors()
            )
            raise InvalidResourceError("; ".join(problems)) from None


def suggest(word: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
