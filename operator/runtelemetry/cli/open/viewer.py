"""Stock TensorBoard on the mirror. It runs in this process, so neither can outlive the other."""

import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from runtelemetry.api.status import Summary
from runtelemetry.cli.open.follower import Follower
from runtelemetry.cli.output import warn
from runtelemetry.errors import LookupFailedError
from runtelemetry.reading.cache import Cache, default_folder
from runtelemetry.reading.lookup import Where
from runtelemetry.reading.mirror import Selection


class Viewer(ExitStack):
    """As a context, it removes its part of the cache however it ends."""

    def fetch(
        self, names: Sequence[str], runs: dict[str, Summary], where: Where, room: int, selection: Selection
    ) -> None:
        try:
            cache = Cache(default_folder(), room)
            self.callback(cache.close)
            self._follower = Follower(names, where, cache, selection)
            self.callback(self._follower.stop)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is not signal.SIG_IGN:
                    self.callback(signal.signal, number, signal.signal(number, self._interrupt))
            self._follower.fetch(runs)
        except OSError as error:
            remedy = "set XDG_CACHE_HOME to a folder with room, on a disk that allows hard links"
            raise LookupFailedError(f"cannot write to {default_folder()}: {error}; {remedy}") from None

    def serve(self, flags: Sequence[str]) -> None:
        from tensorboard.main import run_main

        self._follower.start()
        ours = [f"--logdir={self._follower.logdir}", "--reload_interval=1", f"--load_fast={_fast_loader()}"]
        sys.argv = ["tensorboard", *ours, *flags]
        with suppress(KeyboardInterrupt):
            run_main()

    def _interrupt(self, *_: object) -> None:
        self._follower.is_stopped = True  # The threads that are fetching stop after their block.
        raise KeyboardInterrupt


def _fast_loader() -> str:
    from tensorboard.data import server_ingester

    try:
        server_ingester.get_server_binary()
    except server_ingester.NoDataServerError:
        warn("TensorBoard has no fast loader for this system, so a resumed run will show its abandoned steps")
        return "false"
    return "true"
