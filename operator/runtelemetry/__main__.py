"""The `runtelemetry` command."""

import os
import sys


def main() -> None:
    # What runs inside a training pod skips the command-line library, for its memory and start-up time.
    match sys.argv[1:]:
        case ["agent"]:
            from runtelemetry.agent.process.entry import main as run_agent

            run_agent()
        case ["install-relay", folder] if not folder.startswith("-"):
            from runtelemetry.relay.install import install

            install(folder)
        case _:
            _prefer_own_libraries()
            from runtelemetry.cli.app import app

            app()


def _prefer_own_libraries() -> None:
    """PYTHONPATH is meant for the trainer, and a module there must not keep `run` from starting it."""
    entries = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    theirs = set(map(os.path.abspath, entries))
    sys.path.sort(key=theirs.__contains__)


if __name__ == "__main__":
    main()
