import subprocess
import sys

import pytest

from runtelemetry import google_api


def test_an_endpoint_with_tls_needs_credentials_and_says_how_to_get_them(monkeypatch):
    monkeypatch.setenv("ENDPOINT", "https://127.0.0.1:1")

    with pytest.raises(google_api.CredentialsError, match="Workload Identity"):
        google_api.open_channel("ENDPOINT", "127.0.0.1:1")


def test_messages_load_without_the_sdks_clients_which_still_import_afterwards():
    script = """
import sys
from runtelemetry.agent.sinks import cloud_logging
assert "grpc" not in sys.modules
from runtelemetry.agent.sinks.cloud_logging import entries, sink
assert "google.cloud.logging_v2.client" not in sys.modules
from google.cloud.logging_v2 import Client, types
assert types.LogEntry.pb() is entries.LogEntry
"""
    subprocess.run([sys.executable, "-c", script], check=True)
