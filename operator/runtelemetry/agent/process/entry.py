"""The entry point of the agent's container."""

import os
import signal
from typing import NoReturn

_ENDING = {signal.SIGTERM, signal.SIGINT}


def main() -> NoReturn:
    # First of all, before the slow imports: a trainer can end before we have started, and the kernel
    # discards a signal to PID 1 unless it is blocked or handled. Every thread inherits the mask.
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)
    try:
        from runtelemetry.agent.process.sidecar import serve

        serve(os.environ, wait_for_end=lambda: signal.sigwait(_ENDING))
    except BaseException:
        import traceback

        traceback.print_exc()
        signal.sigwait(_ENDING)
    finally:
        # Always 0, and without waiting for a thread that is stuck in a request.
        os._exit(0)
