"""Finds the error that tells most in the last lines of a trainer that failed.

When one rank fails, all the others do too, and each launcher names its own rank as the root cause. So every
class of error is either a cause or an effect, and a cause always wins.
"""

import re
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import NamedTuple

from runtelemetry.contract.secrets import scrub
from runtelemetry.contract.vitals import Evidence
from runtelemetry.relay.formats import RANK_PREFIX
from runtelemetry.relay.shapes import COLOURS

TAIL_BYTES = 128 * 1024
CONTEXT_LINES = 25
_SEARCHED_LENGTH, _LINE_LENGTH, _CONTEXT_LENGTH = 2000, 500, 200
_MESSAGE_LINES = 5  # So many more lines of an exception's message are kept.
_MOST_COMPARED = 16  # Only the last errors can have ended a process.
_BUFFER_BYTES = 8192  # Python's own, for stdout.

_EXCEPTION, _LAUNCHER, _NO_FAILURE = "Exception", "Launcher", ""
EFFECTS = ("Timeout", "PeerLost", _LAUNCHER)
# The first row that matches a line gives its class.
_SIGNATURES = {
    _NO_FAILURE: r"SignalException|^KeyboardInterrupt|death signal|is killed by signal: Terminated"
    r"|CUDA_LAUNCH_BLOCKING=|TORCH_USE_CUDA_DSA|(?:might|may|could|can) be (?:caused by|due to).*memory$",
    "GpuHardware": r"uncorrectable (?:ECC|NVLink) error|ECCUncorrectable|nvalid access of peer GPU memory"
    r"|fallen off the bus",
    "GpuMemory": r"(?:CUDA|HIP|XPU)(?: error:)? out of memory|CUBLAS_STATUS_ALLOC_FAILED"
    r"|OOM when allocating tensor"
    r"|RESOURCE_EXHAUSTED: .*(?:ut of memory|allocating device buffer)|Cuda failure .{0,4}out of memory",
    "CudaError": r"(?:CUDA|HIP) error: |device-side assert triggered|CUDNN_STATUS_[A-Z_]*(?:ERROR|FAILED)",
    "DataLoader": r"DataLoader worker \(pid.*(?:is killed by signal|exited unexpectedly)"
    r"|Unexpected (?:bus error|segmentation fault) encountered in worker",
    "HostMemory": r"^(?:[\w.]+\._Array)?MemoryError\b|std::bad_alloc"
    r"|DefaultCPUAllocator: (?:can't|not enough)"
    r"|Errno 12\] Cannot allocate memory|killed due to the node running low on memory",
    "NonFiniteLoss": r"Aborting training due to (?:NaN|Inf)|Unexpected result (?:nan|-?inf)"
    r"|found (?:NaN|Inf) in"
    r"|loss scale already at minimum|(?:Error|Exception): .*(?i:loss (?:is|became) (?:nan|inf)\b|\bnan loss)",
    "CollectiveMismatch": r"Detected mismatch between collectives",
    # SIGABRT is left out, since NCCL's watchdog ends a rank that way after a timeout.
    "Killed": r"failed \(exitcode: -(?:4|7|8|9|11)\)|Signal (?:7|9|11) \(SIG\w+\) received by PID"
    r"|(?:terminated with|died with <Signals\."
    r"|exited on signal \d+ \() ?(?:signal )?(?:SIGKILL|SIGSEGV|Killed)"
    r"|exits with return code = -9\b|(?:^|: line \d+: +\d+ )(?:Killed(?:$|  )|Segmentation fault|Bus error)"
    r"|Fatal Python error: (?:Segmentation fault|Bus error)",
    "Timeout": r"Watchdog caught collective operation timeout|dump signal due to a collective timeout"
    r"|Timed out waiting \d+ms for (?:recv|send)|client socket has timed out|failed to pass monitoredBarrier"
    r"|Timed out after \d+ seconds waiting for clients|wait timeout after \d+ms|RendezvousTimeoutError"
    r"|Megascale detects a hang|Barrier timed out|watchdog got stuck",
    "PeerLost": r"Connection closed by peer"
    r"|(?:gloo|pair\.cc).*(?:Connection re(?:set|fused)|Broken pipe|closed)"
    r"|remote process exited or there was a network error|ncclRemoteError|[Ff]ailed to recv, got 0 bytes"
    r"|JAX distributed service detected fatal errors|tasks are unhealthy|NCCL communicator was aborted"
    r"|Rendezvous(?:Connection|Closed)Error|Dist(?:Network|Store)Error: .*(?:Connection|Broken pipe)",
    _LAUNCHER: r"failed \(exitcode: "
    r"|ChildFailedError|closing signal SIG|Killing subprocess|exits with return code"
    r"|CalledProcessError: Command .*python|Process(?:Raised|Exited)Exception|mpirun detected that",
}
_PATTERNS = [(kind, re.compile(pattern)) for kind, pattern in _SIGNATURES.items()]
_PEER = re.compile(
    r"(?:by (?:remote )?peer|from peer|(?:Read|Write|writev?) error|remote=) ?\[?"
    r"(\d+(?:\.\d+){3}|(?<=\[)[0-9a-f]*:[0-9a-f:]+(?=\]))"
    r"|/task:(\d+)|Ranks? (\d+)[\d, ]* failed to pass monitoredBarrier"
)

_UNPRINTABLE = re.compile(rf"{COLOURS.pattern}|[\x00-\x08\x0b-\x1f]")
_FRAME = re.compile(r'\s+File ".*", line \d+')
_RAISED = re.compile(r"(?:\w+\.)*[A-Z]\w*(?:Error|Exception)(?::|$)|\s*what\(\): ")
_ENDS_TRACEBACK = re.compile(r"[A-Za-z_][\w.<>]*(?::|$)")
_AWAITS_BATCH = re.compile(r'dataloader\.py", line \d+, in \w*(?:get|next)_data$')
_IN_WORKER = re.compile(r"Exception in thread|Process \S+:$|Original Traceback")
_FATAL_MESSAGE = re.compile(r"NCCL|^\S*(?:Error|Exception)\b|what\(\)")
_GOING_ON = re.compile(r"(?i)\b(?:falling back|retrying|continuing|skipping|ignoring)\b")
_GROUP_GUTTER = re.compile(r"(?m)(?:^|(?<=\]: )) +[|+] ")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_STEP = re.compile(
    r"(?i)\b(?:(?:global_)?steps?|iter(?:ation)?|batch)[\s:=]{1,12}(\d+)|\b(\d+)/\d+ \[\d"
    r"|\bloss['\"]?[:= ] *'?\d"
)


class _Line(NamedTuple):
    prefix: str  # It tells the ranks of one pod apart.
    text: str


class _Found(NamedTuple):
    at: int
    kind: str
    is_raised: bool = False  # It ends a traceback of a process's main thread.
    is_handled: bool = False  # The next exception came while this one was being handled.


def explain(console_tail: str, redact: Callable[[str], str] = scrub, raised: bool = False) -> Evidence | None:
    """`raised` says that the trainer ended as Python does after an exception."""
    lines = list(_lines(console_tail))
    errors = [each for each in _errors(lines) if each.kind != _NO_FAILURE]
    if "forcefully exiting" in console_tail:  # The launcher itself has killed a rank that would not end.
        errors = [each for each in errors if "received by PID" not in lines[each.at].text]
    went_on = _last_sign_of_training(lines)
    errors = [each for each in errors if not _was_got_over(each, lines)]
    fatal = [each for each in errors if each.at >= went_on]
    if raised and not fatal:  # Step lines that sat in stdout's buffer may come out after the traceback.
        fatal = [e for e in errors[-1:] if sum(len(line.text) for line in lines[e.at + 1 :]) <= _BUFFER_BYTES]
    caught = dict.fromkeys(each for each in fatal if each.is_handled or _was_caught(each, fatal, lines))
    if not (fatal := [each for each in fatal if each not in caught]):
        return None
    at, kind, *_ = min(fatal, key=_rank)
    nearby = (each.text for each in lines[at : at + 5] if each.prefix == lines[at].prefix)
    peer = _PEER.search("\n".join(nearby)) if kind in EFFECTS else None
    # A script may have gone on to another program, so a known error is shown even if it was not the last.
    before = [
        f"(Earlier: {lines[each.at].text})" for each in caught if each.is_handled or each.kind != _EXCEPTION
    ][-1:]
    context = "\n".join([*before, *_context(lines, at)[len(before) - CONTEXT_LINES :]])
    return Evidence(
        kind,
        redact(lines[at].text.strip())[:_LINE_LENGTH],
        is_effect=kind in EFFECTS,
        peer=peer[peer.lastindex or 0] if peer else "",
        context=tuple(text[:_CONTEXT_LENGTH] for text in redact(context).split("\n")),
    )


def _was_got_over(error: _Found, lines: list[_Line]) -> bool:
    """The program says so just after the traceback, and then has more to say."""
    after = lines[error.at + 1 : error.at + 3]
    return error.kind == _EXCEPTION and len(after) == 2 and bool(_GOING_ON.search(after[0].text))


def _was_caught(error: _Found, errors: list[_Found], lines: list[_Line]) -> bool:
    """A process dies of one exception, its last. PyTorch adds a rank's prefix to that one alone."""
    later = [each for each in errors[-_MOST_COMPARED:] if each.at > error.at]
    prefix, text = lines[error.at]
    # A search for the largest batch prints the errors that it catches.
    is_quoted = error.kind.endswith("Memory") and not _FATAL_MESSAGE.search(text)
    is_one_process = all(each.kind != _LAUNCHER for each in later)
    prefixes = (lines[each.at].prefix for each in later if each.is_raised and each.kind not in EFFECTS)
    is_followed = any(each.startswith(prefix) and (each or is_one_process) for each in prefixes)
    return is_followed and (error.is_raised or is_quoted)


def _rank(found: _Found) -> tuple[int, int]:
    """Known errors set off others, so the first counts. Of plain exceptions, earlier ones were caught."""
    if found.kind == _EXCEPTION:
        return 1, -found.at
    return 3 if found.kind == _LAUNCHER else 2 if found.kind in EFFECTS else 0, found.at


def _lines(text: str) -> Iterator[_Line]:
    if (group := text.find("  + Exception Group Traceback")) >= 0:
        text = text[:group] + _GROUP_GUTTER.sub("", text[group:])
    for raw in re.split(r"[\r\n]+", text):
        line = _UNPRINTABLE.sub("", raw[:_SEARCHED_LENGTH]).rstrip()
        end = found.end() if (found := RANK_PREFIX.match(line)) else 0
        if line[end:] and not line.startswith("[runtelemetry]"):
            yield _Line(line[:end].rstrip(), line[end:])


def _errors(lines: list[_Line]) -> list[_Found]:
    """Exceptions that are chained count as one error, whose class is that of its first known link."""
    found: dict[int, str] = {}
    latest: dict[str, int] = {}  # These five know each rank by its prefix.
    in_traceback: set[str] = set()
    chained: set[str] = set()
    ignored: set[str] = set()
    in_worker: set[str] = set()
    raised: set[int] = set()
    handled: set[int] = set()
    for at, (prefix, text) in enumerate(lines):
        if _FRAME.match(text) or (prefix in in_traceback and text[0].isspace()):
            in_traceback.add(prefix)
        elif text.startswith(_CHAINED):
            chained.add(prefix)
        elif text.startswith(("Exception ignored", "--- Logging error")):
            ignored.add(prefix)
        elif _IN_WORKER.match(text):
            in_worker.add(prefix)
        else:
            raises = _RAISED.match(text) or (prefix in in_traceback and _ENDS_TRACEBACK.match(text))
            kind = next((kind for kind, pattern in _PATTERNS if pattern.search(text)), None)
            if not raises:
                if kind:
                    found[at] = kind
                continue
            before = found.get(latest.get(prefix, -1)) if prefix in chained else None
            if before == _EXCEPTION:
                handled.add(latest[prefix])
            if prefix not in ignored and (before in (None, _EXCEPTION) or kind):
                found[at], latest[prefix] = _EXCEPTION if kind is None else kind, at
            if (
                prefix in in_traceback
                and prefix not in in_worker
                and (prefix not in chained or before == _EXCEPTION)
            ):
                raised.add(at)
            for state in (in_traceback, chained, ignored, in_worker):
                state.discard(prefix)
    found |= _broken_off(lines, in_traceback)
    return [_Found(at, kind, at in raised, at in handled) for at, kind in sorted(found.items())]


def _broken_off(lines: list[_Line], unfinished: set[str]) -> dict[int, str]:
    """The signal of a DataLoader worker's death can cut short the very traceback that it caused."""
    last = {
        prefix: at for at, (prefix, text) in enumerate(lines) if prefix in unfinished and _FRAME.match(text)
    }
    return {at: "DataLoader" for at in last.values() if _AWAITS_BATCH.search(lines[at].text)}


def _last_sign_of_training(lines: list[_Line]) -> int:
    """Other ranks may finish one more step after a fatal error, but not two."""
    steps: set[str] = set()
    for at in reversed(range(len(lines))):
        text = lines[at].text
        if not (text.startswith("  ") and "/" not in text) and (step := _STEP.search(text)):
            if not (_RAISED.match(text) or any(pattern.search(text) for _, pattern in _PATTERNS)):
                steps.add(step[1] or step[2] or text)
            if len(steps) == 2:
                return at
    return 0


def _context(lines: list[_Line], at: int) -> list[str]:
    prefix, error = lines[at]
    own = [line.text for line in lines[: at + 1] if line.prefix == prefix][-CONTEXT_LINES:]
    starts = [index for index, text in enumerate(own) if "Traceback (most recent call last)" in text]
    later = [line.text for line in lines[at + 1 :] if line.prefix == prefix][:_MESSAGE_LINES]
    message = takewhile(_may_go_on_a_message, later) if starts or _RAISED.match(error) else ()
    return [*own[starts[-1] if starts else 0 :], *message]


def _may_go_on_a_message(text: str) -> bool:
    """Nothing marks the end of a message, so it ends at whatever is known to be something else."""
    is_error = _RAISED.match(text) or any(pattern.search(text) for _, pattern in _PATTERNS)
    return not (is_error or _STEP.search(text) or text.startswith(("Traceback", *_CHAINED)))
