"""What a folder's run is called. Runs that differ in folder, rank or job never share a name."""

from runtelemetry.agent.pipeline.redaction import printable
from runtelemetry.contract.settings import Identity
from runtelemetry.templates import placeholders

# The official uploader's names for the top folder.
TOP_EVENTS = "default"
TOP_PROFILES = "profile"


def run_name(folder: str, top: str, identity: Identity, experiment_template: str) -> str:
    name = f"./{folder}" if folder == TOP_EVENTS else printable(folder) or top
    # What the experiment's name leaves out tells apart the jobs and the submissions that write to it.
    parts = {"run_name": identity.run_name, "run_id": identity.run_id}
    if lacking := [
        part for field, part in parts.items() if part and field not in placeholders(experiment_template)
    ]:
        name = "/".join([*lacking, name] if folder else lacking)
    return name if identity.leads_run else f"{name} (rank {identity.rank})"
