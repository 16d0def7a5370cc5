"""What holds where neither a policy nor a RunTelemetry says otherwise."""

from typing import Any

from runtelemetry.policy.destinations import DESTINATIONS

_TEMPORARY_FILES = ["*.tmp", "*.tmp-*", "*.partial", "*.part", "*.swp", "*~", "*.lock", ".nfs*", "lost+found"]
_CHECKPOINTS = [
    "checkpoints",
    "checkpoint-[0-9]*",
    "*.orbax-checkpoint-tmp*",
    "*.ckpt",
    "*.pt",
    "*.pth",
    "*.safetensors",
    "*.distcp",
    "pytorch_model*.bin",
]

# A destination's defaults apply only once something has turned that destination on.
BUILT_IN: dict[str, Any] = {
    "paths": ["/telemetry"],
    "exclude": _TEMPORARY_FILES + _CHECKPOINTS,
    "flushInterval": "10s",
    **{f"{each.name}.{path}": value for each in DESTINATIONS for path, value in each.defaults.items()},
    "console.level": "DEBUG",
    "console.progressInterval": "30s",
}

EXEMPT_CONTAINERS = ["istio-proxy", "linkerd-proxy", "gke-gcsfuse-sidecar", "vault-agent"]
