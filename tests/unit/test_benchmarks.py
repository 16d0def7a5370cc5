"""The benchmarks take too long for the tests, so a rename could break one unnoticed."""

import importlib

import pytest

from benchmarks.__main__ import TITLES


@pytest.mark.parametrize("name", TITLES)
def test_each_benchmark_can_be_loaded(name):
    assert callable(importlib.import_module(f"benchmarks.{name}").main)
