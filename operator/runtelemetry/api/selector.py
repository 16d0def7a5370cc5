"""Kubernetes' label selector."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import model_validator

from runtelemetry.api.base import Typed


class Requirement(Typed):
    key: str
    """The label."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label relates to the values."""
    values: list[str] | None = None
    """Required by In and NotIn."""

    @model_validator(mode="after")
    def _values_fit_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError("In and NotIn need values; Exists and DoesNotExist take none")
        return self

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Typed):
    match_labels: dict[str, str] | None = None
    """Labels that must all be present with these values."""
    match_expressions: list[Requirement] | None = None
    """Requirements that must all hold."""

    @property
    def empty(self) -> bool:
        return not (self.match_labels or self.match_expressions)

    def label_names(self) -> set[str]:
        return {each.key for each in self._requirements()}

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in (self.match_labels or {}).items()) and all(
            requirement.holds(labels) for requirement in self.match_expressions or ()
        )

    def excludes(self, other: "Selector") -> bool:
        """Whether no object can match both. One value stands for all that neither selector names."""
        requirements = [*self._requirements(), *other._requirements()]
        for key in {each.key for each in requirements}:
            about = [each for each in requirements if each.key == key]
            named = [value for each in about for value in each.values or ()]
            choices: list[dict[str, str]] = [{}, *({key: value} for value in (*named, "\0"))]
            if not any(all(each.holds(labels) for each in about) for labels in choices):
                return True
        return False

    def _requirements(self) -> list[Requirement]:
        exact = (self.match_labels or {}).items()
        return [
            *(Requirement(key=key, operator="In", values=[value]) for key, value in exact),
            *(self.match_expressions or ()),
        ]
