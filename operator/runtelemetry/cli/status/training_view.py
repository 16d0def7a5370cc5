"""How a run's training is shown: its vital signs, its health, and why it failed."""

import shlex
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from runtelemetry.api.status import Failure, Summary
from runtelemetry.cli.status.pages import Tail
from runtelemetry.cli.status.text import labelled, plain
from runtelemetry.runs.training import columns, number_text

_BARS = "▁▂▃▄▅▆▇█"
_NEXT_STEPS = {
    "GpuMemory": "Lower the batch size or the sequence length, or turn on activation checkpointing.",
    "HostMemory": "Raise the container's memory limit, or use fewer DataLoader workers.",
    "Killed": "Something killed it, most often for memory. Look at the limit, and at the node's events.",
    "Crash": "Native code crashed. Set PYTHONFAULTHANDLER=1 to see where.",
    "Signal": "Find what sent that signal, such as a terminal that closed, or a scheduler's limit.",
    "GpuHardware": "The node's GPU is at fault. Cordon the node, and start again from a checkpoint.",
    "CudaError": "Run again with CUDA_LAUNCH_BLOCKING=1, so that the traceback names the kernel.",
    "DataLoader": "Give the pod more memory and a larger /dev/shm, or use fewer workers.",
    "NonFiniteLoss": "Resume from an earlier checkpoint with a lower learning rate, and check the data.",
    "CollectiveMismatch": "The ranks took different paths. Look for a collective inside a condition.",
    "Exception": "Fix the error above.",
    "Exit": "Its last lines should say why.",
    "Hang": "The others timed out waiting for this rank. Read its last lines to see where it stopped.",
    "Timeout": "It timed out waiting for a peer. Check that all ranks started, and can reach one another.",
    "PeerLost": "The others lost their connection to it. Look at its last lines, its node and the network.",
    "Evicted": "Its node ran short of something. Request as much memory and disk as the trainer uses.",
    "NodeLost": "Start again from a checkpoint, and have the node looked at.",
}


def vital_signs(run: Summary) -> Iterator[RenderableType]:
    shown = columns(run)
    facts = [
        f"step {shown['step']}" if run.step is not None else "",
        f"{shown['eta']} left" if run.seconds_left is not None else "",
        f"goodput {run.goodput:.0%}" if run.goodput is not None else "",
        f"{run.attempts} attempts" if run.attempts > 1 else "",
    ]
    if any(facts):
        yield plain(", ".join(filter(None, facts)))
    if run.loss_tag in run.metrics:
        yield labelled(run.loss_tag, f"{shown['loss']}  {sparkline(run.loss_curve)}".rstrip())
    if run.health_message:
        yield labelled(str(run.health), run.health_message, "red")
    if run.state_message:
        yield labelled(run.state, run.state_message, "yellow")
    for odd in run.odd_ranks if run.state != "Failed" else ():  # After a failure, the rest only followed.
        yield labelled(f"Rank {odd.rank}{odd.node and f' on {odd.node}'}", odd.message, "yellow")


def details(run: Summary) -> Iterator[RenderableType]:
    """These are shown only for a run that is asked for by itself."""
    if others := [f"{tag} {number_text(value)}" for tag, value in run.metrics.items() if tag != run.loss_tag]:
        yield labelled("Latest", ", ".join(others))
    if run.workload and run.workload.command:
        yield labelled("Command", " ".join(shlex.join(run.workload.command).split()))
    for label, values in (("Image", run.workload.images if run.workload else ()), ("Nodes", run.nodes)):
        if values:
            yield labelled(label, ", ".join(values))
    for attempt in run.history if run.attempts > 1 else ():
        failure = attempt.failure
        why = f", rank {failure.rank}, {failure.kind}: {failure.line}" if failure else ""
        yield labelled(
            f"Attempt {attempt.number}", f"{attempt.started_at:%m-%d %H:%M:%S} {attempt.state}{why}"
        )


def failure(run: Summary, found: Failure, tail: Tail | None) -> Iterator[RenderableType]:
    facts = [
        f"rank {found.rank}",
        f"pod {found.pod}",
        f"node {found.node}" if found.node else "",
        f"attempt {found.attempt}" if run.attempts > 1 else "",
        f"exit code {found.exit_code}" if found.exit_code is not None else "",
        f"{found.at:%Y-%m-%d %H:%M:%S} UTC",
    ]
    yield labelled("Suspect" if found.suspect else "Failed first", ", ".join(filter(None, facts)), "red")
    if found.line:
        yield labelled(found.kind, f"{'another rank says: ' * found.suspect}{found.line}", "bold red")
    if tail and tail.lines:
        yield from (Text.assemble(("| ", "dim"), plain(line), overflow="fold") for line in tail.lines)
    elif not found.console_archive:
        yield labelled(
            "Last lines", "not archived; that takes spec.storage, spec.console and a container command"
        )
    else:
        yield labelled("Last lines", tail.problem if tail else "name this run to have them shown")
    advice = [_NEXT_STEPS.get(found.kind, "")]
    if found.console_archive:
        target = run.title if run.resource else run.location
        command = ["runtelemetry", "logs", target, "--rank", found.rank]
        if run.attempts > 1 and found.rank != found.pod:
            command += ["--attempt", str(found.attempt)]
        advice.append(f"The whole log: {shlex.join(command)}")
    if any(advice):
        yield labelled("Next", " ".join(filter(None, advice)), "yellow")


def sparkline(values: list[float]) -> str:
    if len(values) < 2:
        return ""
    low, high = min(values), max(values)
    # The difference of two halves cannot overflow.
    shares = ((value / 2 - low / 2) / (high / 2 - low / 2 or 1) for value in values)
    return "".join(_BARS[round(share * (len(_BARS) - 1))] for share in shares)
