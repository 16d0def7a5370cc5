"""Which rank a failure began with. One rank's crash ends all the others, each with an error of its own."""

import signal
from collections.abc import Sequence
from datetime import UTC, datetime

from runtelemetry.api.status import Failure
from runtelemetry.contract.vitals import Evidence
from runtelemetry.runs.lives import Life, rank_order

_TERMINATED = 128 + signal.SIGTERM
_SIGNALS = {128 + each: each.name for each in signal.Signals}
_CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS")
_LONGEST_LINE = 400
_MOST_CONTEXT_LINES = 25


def blame(lives: Sequence[Life]) -> Failure | None:
    """None if no trainer failed, or if those that did only followed one that was stopped."""
    failed = sorted((life for life in lives if life.has_failed), key=lambda life: life.ended_at or 0)
    if not failed:
        return None
    if cause := next((life for life in failed if is_cause(life)), None):
        return _failure(cause, _own_evidence(cause))
    if lost := next((life for life in lives if life.stop and life.stop.kind), None):
        assert lost.stop
        return _failure(lost, Evidence(lost.stop.kind, f"The pod was {lost.stop.cause}"))
    first = failed[0]
    if any(life.stop and life.stop.at <= (first.ended_at or 0) for life in lives):
        return None
    effects = [(life, evidence) for life in lives if (evidence := _effect(life))]
    if not effects or len(lives) == 1:
        return _failure(first, _own_evidence(first))
    return _suspect(lives, sorted(effects, key=lambda each: each[0].ended_at or 0))


def is_cause(life: Life) -> bool:
    return bool(life.exit and life.has_failed and life.exit.code != _TERMINATED and not _effect(life))


def _effect(life: Life) -> Evidence | None:
    """A launcher's summary alone points at one of its own workers, which died without a word."""
    evidence = life.exit.evidence if life.exit and life.exit.reason != "OOMKilled" else None
    return evidence if evidence and evidence.is_effect and evidence.kind != "Launcher" else None


def _own_evidence(life: Life) -> Evidence:
    assert life.exit
    code, evidence = life.exit.code, life.exit.evidence
    if life.exit.reason == "OOMKilled":
        return Evidence("HostMemory", "OOMKilled: the container ran out of memory")
    if evidence and evidence.kind != "Launcher" and not (code in _SIGNALS and evidence.kind == "Exception"):
        return evidence
    context = evidence.context if evidence else ()
    if name := _SIGNALS.get(code):
        kind = "Killed" if name in ("SIGKILL", "SIGTERM") else "Crash" if name in _CRASHES else "Signal"
        return Evidence(kind, f"The trainer was ended by {name}", context=context)
    return Evidence("Exit", evidence.line if evidence else f"The trainer exited with {code}", context=context)


def _suspect(lives: Sequence[Life], effects: list[tuple[Life, Evidence]]) -> Failure:
    """The rank that the others waited for has no such error itself."""
    witness, evidence = effects[0]
    named = {each.peer for _, each in effects if each.peer}

    def likelihood(life: Life) -> tuple[object, ...]:
        is_named = life.rank in named or life.identity.address in named
        step = life.vitals.step if life.vitals and life.vitals.step is not None else float("inf")
        return bool(_effect(life)), not is_named, life.has_succeeded, step, rank_order(life.rank)

    suspect = min((life for life in lives if life.has_begun), key=likelihood)
    # Once the first waiter has timed out, the others only see its connection close.
    evidence = next((each for _, each in effects if each.kind == "Timeout"), evidence)
    kind = "Hang" if evidence.kind == "Timeout" else evidence.kind
    failure = _failure(suspect, Evidence(kind, evidence.line, context=evidence.context), witness.ended_at)
    return failure.model_copy(update={"suspect": True} | ({} if suspect.has_failed else {"exit_code": None}))


def _failure(life: Life, evidence: Evidence, at: float | None = None) -> Failure:
    """A pod is not trusted to keep its words short."""
    return Failure.model_validate(
        {
            "rank": life.rank,
            "pod": life.identity.pod,
            "node": life.identity.node,
            "attempt": life.number,
            "container": life.container,
            "exit_code": life.exit and life.exit.code,
            "reason": life.exit.reason[:64] if life.exit else "",
            "at": datetime.fromtimestamp(at or life.ended_at or life.started_at, UTC),
            "console_archive": life.archive,
            "class": evidence.kind[:64],
            "line": evidence.line[:_LONGEST_LINE],
            "context": [line[:_LONGEST_LINE] for line in evidence.context[-_MOST_CONTEXT_LINES:]],
        }
    )
