"""The labels, variables and paths that more than one part of the product must agree on."""

GROUP = "runtelemetry.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
RESOURCES = "runtelemetries"
POLICIES = "clustertelemetrypolicies"
RUNS = "trainingruns"

# Every pod that we inject or warn about carries this label, so one server-side selector finds them all.
# Its value is the RunTelemetry's name, or empty for a pod that a policy alone covers.
NAME_LABEL = f"{GROUP}/name"
RUN_NAME_ANNOTATION = f"{GROUP}/run-name"
ADMISSION_ANNOTATION = f"{GROUP}/admission"

AGENT_CONTAINER = "runtelemetry-agent"
INSTALLER_CONTAINER = "runtelemetry-relay"
TOKEN_AUDIENCE = GROUP

SETTINGS_VARIABLE = "RUNTELEMETRY_SETTINGS"
POD_NAME_VARIABLE = "RUNTELEMETRY_POD_NAME"
POD_UID_VARIABLE = "RUNTELEMETRY_POD_UID"
POD_ADDRESS_VARIABLE = "RUNTELEMETRY_POD_ADDRESS"
NODE_VARIABLE = "RUNTELEMETRY_NODE"
# Process 1 of the agent's container sets these two for each agent that it starts again.
RESTARTS_VARIABLE = "RUNTELEMETRY_RESTARTS"
LAST_RESTART_VARIABLE = "RUNTELEMETRY_LAST_RESTART"
# It keeps the agent's memory within these two, which are in bytes.
MEMORY_ALLOWANCE_VARIABLE = "RUNTELEMETRY_MEMORY_ALLOWANCE"  # It holds in a container with no limit too.
MEMORY_LIMIT_VARIABLE = "RUNTELEMETRY_MEMORY_LIMIT"  # The kubelet fills in the container's real limit.
SECRET_NAME_VARIABLE = "RUNTELEMETRY_KEYS_FROM"  # A name with "secret" in it would have its value redacted.
VERTEX_ENDPOINT_VARIABLE = "RUNTELEMETRY_VERTEX_ENDPOINT"
LOGGING_ENDPOINT_VARIABLE = "RUNTELEMETRY_LOGGING_ENDPOINT"

# Mounts inside an injected pod.
STATE_DIR = "/.runtelemetry/state"  # the agent's state store
CONSOLE_DIR = "/.runtelemetry/console"  # shared by the relays and the agent
RELAY_DIR = "/.runtelemetry/relay"  # the relay's own Python
CREDENTIALS_DIR = "/.runtelemetry/credentials"  # the keys of storage.credentialsSecret
TOKEN_DIR = "/.runtelemetry/token"
TERMINATION_LOG = "/dev/termination-log"


def trainer_variables(first_path: str) -> dict[str, str]:
    """What a trainer is told about where to write. A variable that its user has set is left alone."""
    return dict.fromkeys(
        ("RUNTELEMETRY_DIR", "TENSORBOARD_LOGGING_DIR", "AIP_TENSORBOARD_LOG_DIR"), first_path
    )
