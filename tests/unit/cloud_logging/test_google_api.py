import subprocess
import sys

import pytest

from runtelemetry import google_api


def test_an_endpoint_with_tls_needs_credentials_and_says_how_to_get_them(monkeypatch):
    monkeypatch.setenv("ENDPOINT", "https://127.0.0.1:1")

    with pytest.raises(google_api.CredentialsError, match="Workload Identity"):
        google_api.open_channel("ENDPOINT", "127.0.0.1:1")


def test_the_sdk_is_not_loaded_until_it_is_needed():
    script = "import sys, runtelemetry.agent.sinks.cloud_logging; assert 'grpc' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
