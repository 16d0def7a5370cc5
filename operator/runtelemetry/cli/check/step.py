"""What a destination's check is made of."""

from collections.abc import Callable, Generator
from typing import NamedTuple


class Step(NamedTuple):
    name: str
    attempt: Callable[[], str | None]  # It raises a ServiceError, or may return a remark.
    remedy: str = ""  # It is left empty where the error names its own.
    without: str = ""  # What a run gives up if this fails. If empty, nothing can be delivered at all.


# Each step is attempted before the next is asked for, and the generator is sent whether it worked.
Steps = Generator[Step, bool, None]
