"""The `runtelemetry` command."""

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
            from runtelemetry.cli.app import app

            app()


if __name__ == "__main__":
    main()
