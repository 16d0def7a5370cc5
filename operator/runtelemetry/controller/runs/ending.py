"""What a workload says of its own end. Its pods only know that they were deleted."""

from runtelemetry.contract.settings import Workload
from runtelemetry.controller.runs.kubelet import Body
from runtelemetry.runs.training import Ending

_SUCCESS = ("Complete", "Completed", "Succeeded", "SuccessCriteriaMet")
_FAILURE = ("Failed", "FailureTarget")


def ending_of(workload: Workload, body: Body | None) -> Ending | None:
    """None if it has nothing to add. All the kinds that we know use much the same conditions."""
    if body is None or body["metadata"]["uid"] != workload.uid or "deletionTimestamp" in body["metadata"]:
        return Ending("Stopped", f"The {workload.kind} was deleted.")
    conditions = (body.get("status") or {}).get("conditions") or ()
    holding = {each.get("type"): each for each in conditions if each.get("status") == "True"}
    if any(name in holding for name in _SUCCESS):
        return Ending("Succeeded")
    if failure := next((holding[name] for name in _FAILURE if name in holding), None):
        why = (
            "passed its deadline"
            if "Deadline" in failure.get("reason", "")
            else "was ended by its controller"
        )
        return Ending("Stopped", f"The {workload.kind} {why} ({str(failure.get('reason', ''))[:100]}).")
    spec = body.get("spec") or {}
    if "Suspended" in holding or spec.get("suspend") or (spec.get("runPolicy") or {}).get("suspend"):
        return Ending("Stopped", f"The {workload.kind} was suspended, as a queue does to evict it.")
    return None
