import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtelemetry.vertex import ids

NAMES = st.text(max_size=300) | st.text("ab-_./A", max_size=4)


@given(NAMES, NAMES)
def test_ids_are_valid_and_distinct(one, other):
    assert re.fullmatch(r"[a-z0-9][a-z0-9-]{0,127}", ids.resource_id(one))
    assert (ids.resource_id(one) == ids.resource_id(other)) == (one == other)


def test_ids_never_change():
    """A new id would split the runs that are in progress during an upgrade."""
    assert ids.resource_id("train-1") == "train-1"
    assert ids.resource_id("Llama_3.1/FT") == "llama-3-1-ft-c4672786a3"


@pytest.mark.parametrize(
    "region", ["", "us", "example.test/us-central1", "us-central1.example", "us-east1\n"]
)
def test_only_a_region_becomes_a_host(region):
    with pytest.raises(ValueError, match="not a Google Cloud region"):
        ids.host(region)


def test_the_sink_loads_neither_the_sdks_clients_nor_tensorflow():
    script = """
import sys
import runtelemetry.agent.sinks.vertex.summaries
from runtelemetry.vertex.api import request
from runtelemetry.vertex import rpc
request(rpc.create_context)
print([name for name in sys.modules if "aiplatform_v1.services" in name or name == "tensorflow"])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
