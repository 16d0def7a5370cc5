"""What holds where neither a policy nor a RunTelemetry says otherwise."""

from typing import Any

from runtelemetry.contract.exclusions import DEFAULT_EXCLUSIONS
from runtelemetry.policy.destinations import DESTINATIONS

# A destination's defaults apply only once something has turned that destination on.
BUILT_IN: dict[str, Any] = {
    "paths": ["/telemetry"],
    "exclude": list(DEFAULT_EXCLUSIONS),
    "flushInterval": "10s",
    **{f"{each.name}.{path}": value for each in DESTINATIONS for path, value in each.defaults.items()},
    "console.level": "DEBUG",
    "console.progressInterval": "30s",
    "console.metrics": True,
}

EXEMPT_CONTAINERS = [
    "istio-proxy",
    "linkerd-proxy",
    "gke-gcsfuse-sidecar",
    "gke-gcsfuse-metadata-prefetch",
    "vault-agent",
]
