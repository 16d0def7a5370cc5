"""Sums of what was left out, by reason, that stay small however much is added."""

from collections.abc import Iterable

from runtelemetry.contract.record import Omission

MAX_EXAMPLES = 5
MAX_EXAMPLE_LENGTH = 200


def printable(name: str) -> str:
    """A file's name as it can stand in JSON: short, and valid Unicode even if the name is not."""
    return name.encode(errors="backslashreplace").decode()[-MAX_EXAMPLE_LENGTH:]


def omission(reason: str, example: str = "", size: int = 0, count: int = 1) -> Omission:
    return Omission(reason, count, size, (printable(example),) if example else ())


def summed(omissions: Iterable[Omission]) -> tuple[Omission, ...]:
    sums: dict[str, Omission] = {}
    for new in omissions:
        old = sums.get(new.reason) or Omission(new.reason, 0)
        examples = tuple(dict.fromkeys(old.examples + new.examples))[:MAX_EXAMPLES]
        sums[new.reason] = Omission(new.reason, old.count + new.count, old.bytes + new.bytes, examples)
    return tuple(sums.values())
