"""The entry point of the agent's container."""

import os
import signal
from collections.abc import Callable
from typing import NoReturn


def main() -> NoReturn:
    # Signals are blocked before any other import: a trainer can end before we have started, and the
    # kernel discards a signal to process 1 unless it is blocked or handled.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        from runtelemetry.agent.process.init import Init

        Init(_serve).run()
    except BaseException:
        import traceback

        traceback.print_exc()
        signal.sigwait({signal.SIGTERM, signal.SIGINT})
    finally:
        os._exit(0)


def _serve(wait_for_end: Callable[[], object]) -> None:
    """Only the child imports the agent, so a restart gives back all its memory."""
    from runtelemetry.agent.process.sidecar import serve

    serve(os.environ, wait_for_end)
