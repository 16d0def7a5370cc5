"""The files through which a relay and the agent talk.

<console_dir>/live.json                        the agent writes it: contract `LiveLimits`
<console_dir>/<container>/console-<offset>     the spool: the whole console, from that byte on
<console_dir>/<container>/checkpoints.jsonl    Orbax's records, one JSON object a line
<console_dir>/<container>/exit.json            contract `TrainerExit`, once the trainer has ended
<console_dir>/<container>/counts.json          `consoleBytes` printed so far, `lostCheckpoints` not written
"""

LIVE_LIMITS = "live.json"
CHECKPOINTS = "checkpoints.jsonl"
EXIT = "exit.json"
COUNTS = "counts.json"

_SEGMENT = "console-"


def segment_name(offset: int) -> str:
    return f"{_SEGMENT}{offset:016d}"


def segment_offsets(names: list[str]) -> list[int]:
    """Where each piece of the spool begins, oldest first, given the names in its folder."""
    digits = (name.removeprefix(_SEGMENT) for name in names if name.startswith(_SEGMENT))
    return sorted(int(number) for number in digits if number.isdecimal())
