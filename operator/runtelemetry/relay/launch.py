"""The command line that runs a trainer under a relay.

Settings travel in arguments, so that the trainer's environment stays as its user wrote it.
"""

import os
import sys
from collections.abc import Sequence

PROGRAM = "runtelemetry-relay"  # the static program that runs in pods
_BOOT = "runtelemetry/relay/boot.py"  # the script that runs under the user's own Python

# No PYTHON* variables, no site packages, no writes, and text that does not depend on the locale.
PYTHON_FLAGS = ("-I", "-S", "-B", "-Xutf8")


def wrap(
    command: Sequence[str],
    settings_json: str,
    spool_dir: str,
    runtime_dir: str,
    *,
    archive: bool = False,
    checkpoints: bool = False,
) -> list[str]:
    """A container's `command` under the program that `install` puts in `runtime_dir`. `args` may follow."""
    return [f"{runtime_dir}/{PROGRAM}", *_arguments(settings_json, spool_dir, archive, checkpoints), *command]


def wrap_locally(
    command: Sequence[str],
    settings_json: str,
    spool_dir: str,
    *,
    archive: bool = False,
    checkpoints: bool = False,
    under_run: bool = False,
) -> list[str]:
    """The same, under the running interpreter. `under_run` says that the relay's parent sorts its signals."""
    python = [sys.executable, *PYTHON_FLAGS, os.path.join(os.path.dirname(__file__), "boot.py")]
    return [*python, *_arguments(settings_json, spool_dir, archive, checkpoints, under_run), *command]


def unwrap(command: Sequence[str]) -> list[str]:
    """The trainer's own command. One that is not wrapped comes back as it is."""
    if "--" in command:
        end = command.index("--")
        if command[0].endswith(f"/{PROGRAM}") or any(word.endswith(f"/{_BOOT}") for word in command[:end]):
            return list(command[end + 1 :])
    return list(command)


def _arguments(
    settings_json: str, spool_dir: str, archive: bool, checkpoints: bool, under_run: bool = False
) -> list[str]:
    # The kubelet expands $(NAME) and $$ in a command, and a step pattern may hold either.
    literal = settings_json.replace("$", "\\u0024")
    flags = {"--archive": archive, "--checkpoints": checkpoints, "--under-run": under_run}
    return [literal, spool_dir, *(flag for flag, is_set in flags.items() if is_set), "--"]
