"""What holds where neither a policy nor a RunTelemetry says otherwise."""

from typing import Any

from runtelemetry.contract.exclusions import DEFAULT_EXCLUSIONS

# A destination's defaults apply only once something has turned that destination on.
BUILT_IN: dict[str, Any] = {
    "paths": ["/telemetry"],
    "exclude": list(DEFAULT_EXCLUSIONS),
    "flushInterval": "10s",
    "storage.path": "{namespace}/{run_name}/rank-{rank}",
    "vertex.region": "us-central1",
    "vertex.experiment": "{run_name}",
    "vertex.deletionPolicy": "Retain",
    "console.level": "DEBUG",
    "console.progressInterval": "30s",
}

EXEMPT_CONTAINERS = ["istio-proxy", "linkerd-proxy", "gke-gcsfuse-sidecar", "vault-agent"]
