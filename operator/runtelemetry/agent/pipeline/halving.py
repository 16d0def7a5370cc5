"""Finds the items that a service rejects, when it refuses a whole request and does not say which."""

from collections.abc import Callable
from typing import TypeVar

from runtelemetry.errors import RejectedError

T = TypeVar("T")


def halves(items: list[T], _: RejectedError) -> list[list[T]]:
    return [items[: len(items) // 2], items[len(items) // 2 :]]


def send_by_halves(
    items: list[T],
    send: Callable[[list[T]], object],
    give_up: Callable[[T, RejectedError], None],
    split: Callable[[list[T], RejectedError], list[list[T]]] = halves,
) -> None:
    """Send ever smaller parts, in order, until each rejected item stands alone."""
    parts = [items] if items else []
    while parts:
        part = parts.pop()
        try:
            send(part)
        except RejectedError as error:
            if len(part) == 1:
                give_up(part[0], error)
            else:
                parts += reversed(split(part, error))
