"""What a folder's run is called. Runs that differ in folder, rank or job never share a name."""

from runtelemetry.agent.pipeline.redaction import printable
from runtelemetry.contract.settings import Identity
from runtelemetry.templates import placeholders

# The official uploader's names for the top folder.
TOP_EVENTS = "default"
TOP_PROFILES = "profile"


def run_name(folder: str, top: str, identity: Identity, experiment_template: str) -> str:
    name = f"./{folder}" if folder == TOP_EVENTS else printable(folder) or top
    if "run_name" not in placeholders(experiment_template):  # other jobs write to this experiment too
        name = f"{identity.run_name}/{name}" if folder else identity.run_name
    return name if identity.leads_run else f"{name} (rank {identity.rank})"
