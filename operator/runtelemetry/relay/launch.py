"""The command line that runs a trainer under a relay.

Settings travel in arguments, so that the trainer's environment stays as its user wrote it.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

# Paths inside an installed runtime. The webhook names them without knowing which Python is installed.
LOADER = "runtelemetry-relay"
LIBRARIES = "lib"
PYTHON = "python"
BOOT = "runtelemetry/relay/boot.py"

# No PYTHON* variables, no site packages, no writes, and text that does not depend on the image's locale.
_PYTHON_FLAGS = ("-I", "-S", "-B", "-Xutf8")


def wrap(
    command: Sequence[str],
    settings_json: str,
    spool_dir: str,
    runtime_dir: str,
    *,
    archive: bool = False,
    checkpoints: bool = False,
) -> list[str]:
    """A container's `command` under the runtime that `install` puts in `runtime_dir`. `args` may follow."""
    python = [f"{runtime_dir}/{LOADER}", "--library-path", f"{runtime_dir}/{LIBRARIES}"]
    python += [f"{runtime_dir}/{PYTHON}", *_PYTHON_FLAGS, f"{runtime_dir}/{BOOT}"]
    return [*python, *_arguments(settings_json, spool_dir, archive, checkpoints), *command]


def wrap_locally(
    command: Sequence[str],
    settings_json: str,
    spool_dir: str,
    *,
    archive: bool = False,
    checkpoints: bool = False,
) -> list[str]:
    """The same, under the running interpreter."""
    python = [sys.executable, *_PYTHON_FLAGS, str(Path(__file__).with_name("boot.py"))]
    return [*python, *_arguments(settings_json, spool_dir, archive, checkpoints), *command]


def unwrap(command: Sequence[str]) -> list[str]:
    """The trainer's own command. One that is not wrapped comes back as it is."""
    if "--" in command:
        end = command.index("--")
        if any(word.endswith(f"/{BOOT}") for word in command[:end]):
            return list(command[end + 1 :])
    return list(command)


def _arguments(settings_json: str, spool_dir: str, archive: bool, checkpoints: bool) -> list[str]:
    # The kubelet expands $(NAME) and $$ in a command, and a step pattern may hold either.
    literal = settings_json.replace("$", "\\u0024")
    return [literal, spool_dir, *["--archive"] * archive, *["--checkpoints"] * checkpoints, "--"]
