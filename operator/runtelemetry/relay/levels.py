"""How severe a line says it is. Every digit in the text is 0 here; see `shapes`."""

import re

from runtelemetry.relay.limits import DEBUG, ERROR, INFO, UNMARKED, WARNING

_MARKER_WITHIN = 160
_NAMES = {
    "debug": DEBUG,
    "info": INFO,
    **dict.fromkeys(("warn", "warning", "wrn"), WARNING),
    **dict.fromkeys(("error", "err", "eror", "severe", "fatal", "ftl", "critical", "crit"), ERROR),
    **dict.fromkeys(("panic", "alert", "emerg"), ERROR),
}
_INITIALS = {"d": DEBUG, "i": INFO, "w": WARNING, "e": ERROR, "f": ERROR, "c": ERROR}
_LEVELS = _NAMES | _INITIALS

_ANY_NAME = "|".join(_NAMES)
# Each pattern begins with a literal or a set, which lets `re` skip quickly to where it might match.
_IN_CAPITALS = re.compile(rf"({_ANY_NAME.upper()})(?![A-Za-z_=])")
_DELIMITED = re.compile(rf"[\[<|\t] *({_ANY_NAME}) *[\]>|\t]|- ({_ANY_NAME}) - |(critical|severe|\berr):")
_FIELD = re.compile(rf"""(?:level(?:name)?|lvl|severity)["']?[:=] ?["']?({_ANY_NAME})\b""")  # JSON, logfmt
_INITIAL = re.compile(
    r"""([DIWEFC]) (?![A-Za-z]) (?<![A-Za-z].) (?:
        0{3,8}\ 00:00 | \ [\w/.-]+:0+\]                            # absl, glog, PyTorch, TensorFlow
        | (?<=[\[\ ].) \ 0{4,6}(?:-00-00)?\ 00:                    # NeMo, Optuna, Tornado
        | (?<=[WEFC]) (?: (?<=\[.)\] | (?<=[|\ ].)\ ?\| | (?<=-\ .)\ -\   # spdlog, TensorRT, %(levelname).1s
            | (?: (?<=:00\ .) | (?<=[.,]000\ .) ) \ )
        | (?<=[WEF]) (?<![0/].) (?: ,\ \[0 | :\ [A-Za-z] | /\w+\ ?[(:] )  # Ruby, apt, logcat
    )""",
    re.VERBOSE,
)

_NOT_A_METRIC = r"""\b(?!["']?[ :=]{0,4}["']?0+\.0+(?![.0]))"""  # as "top0 error: 0.00" is
# Each phrase is listed under a word of it.
_PHRASES = {
    "failed": f"failed{_NOT_A_METRIC}",
    "memory": "out of memory|cannot allocate memory",
    "terminate": "terminate called",
    "what": r"\bwhat\(\):",
    "illegal": "illegal (?:instruction|memory)",
    "dumped": "core dumped",
    "trap": "breakpoint trap",
    "smashing": "stack smashing",
    "free": r"double free|free\(\): ",
    "corrupted": r"malloc.*corrupted|corrupted (?:size|double)",
    "timed": "timed out",
    "denied": "(?:permission|access) denied",
    "such": "no such (?:file|device)",
    "space": "no space left",
    "connection": "connection (?:refused|reset)",
    "broken": "broken pipe",
    "undefined": "undefined symbol",
    "found": "command not found",
    "exhausted": "resource.exhausted",
    "signal": "(?:received|caught|by|on|with) signal",
    "exited": "exited with",
    **{
        word: rf"(?<![a-z_]){word}\b"  # It may follow the digits of an unfinished line.
        for words in (
            ("fatal", "abort", "aborted", "aborting", "killed", "terminated", "panic", "panicked", "failure"),
            ("fault", "segfault", "oom", "errno", "assertion", "crashed", "died", "cancelled"),
            ("sigsegv", "sigabrt", "sigbus", "sigill", "sigfpe", "sigkill", "sigterm"),
        )
        for word in words
    },
}
_ERROR = re.compile(rf"error{_NOT_A_METRIC}|error(?<=cuda_error)|error(?<=cudaerror)|exception\b")
_WARNING = re.compile(r"warn(?:ing)?\b")
# "MeanSquaredError: 0.00" is a metric if no sentence follows the number.
_EXCEPTION = re.compile(
    r"(?:[A-Za-z](?:Error|Exception)|ExceptionGroup): (?!-?0+\.0\S*(?:\s*$|\s*[,|-]|\s+\S+[:=]))"
)

CUES = frozenset(_LEVELS) | frozenset(_PHRASES)
_ENDINGS = frozenset(["..."])  # stands for any word that ends in error, exception or warning
_TO_LETTERS = bytes(byte | 0x20 if bytes([byte]).isalpha() else 0x20 for byte in range(256))


def cues_in(text: bytes, cues: frozenset[str] = CUES) -> frozenset[str]:
    """Which of these words the text has. Most have none, and finding that out is quicker than any pattern."""
    letters = text.translate(_TO_LETTERS).decode()
    found = cues.intersection(letters.split())
    return found | _ENDINGS if "rror" in letters or "xception" in letters or "arning" in letters else found


def marked_level(text: str, cues: frozenset[str]) -> int:
    """The highest level that a logger wrote. A launcher may log at INFO what its child logged as an ERROR."""
    markers: list[re.Match[str]] = []
    if not cues.isdisjoint(_NAMES):
        lower = text.lower()
        markers += (
            found
            for found in _IN_CAPITALS.finditer(text, 0, _MARKER_WITHIN)
            # Neither word of NCCL_DEBUG=INFO is a marker.
            if not (before := text[found.start() - 1 : found.start()]).isalpha() and before not in ("_", "=")
        )
        if not markers:
            markers += _DELIMITED.finditer(lower, 0, _MARKER_WITHIN)
        if "level" in lower or "lvl" in lower or "severity" in lower:
            markers += _FIELD.finditer(lower)
    if not cues.isdisjoint(_INITIALS):
        markers += _INITIAL.finditer(text, 0, _MARKER_WITHIN)
    if not markers:
        return UNMARKED
    level = max(_LEVELS[found[found.lastindex or 0].lower()] for found in markers)
    if level < WARNING:
        before = text[: markers[0].start()]
        # In "Aborted: try again with DEBUG" and "failed to get device INFO", the level is only a word.
        is_in_sentence = ": " in before or not text[markers[0].end() :].strip()
        if names_exception(text) or (is_in_sentence and worded_level(before, cues)):
            return UNMARKED
    return level


def worded_level(text: str, cues: frozenset[str] | None = None) -> int:
    """The level of a line that no logger marked, judged by its words."""
    cues = cues_in(text.encode("latin-1")) if cues is None else cues
    if not cues:
        return UNMARKED
    if names_exception(text):
        return ERROR
    # A warning may go on to speak of errors.
    lower, *after_warning = _WARNING.split(text.lower(), 1)
    if _ERROR.search(lower) or any(re.search(_PHRASES[word], lower) for word in cues if word in _PHRASES):
        return ERROR
    return WARNING if after_warning else UNMARKED


def names_exception(text: str) -> bool:
    return ("Error: " in text or "Exception" in text) and bool(_EXCEPTION.search(text))
