"""The fuzzers' seeds, and every input on which one of them has ever failed."""

from importlib import import_module
from pathlib import Path

import pytest

import fuzz


@pytest.mark.parametrize("name", fuzz.TARGETS)
def test_seeds_and_findings_pass(name):
    target = import_module(f"fuzz.{name}")
    findings = Path(fuzz.__file__).parent.glob(f"found/{name}/*")
    for data in (*target.SEEDS, *(path.read_bytes() for path in findings)):
        target.check(data)
