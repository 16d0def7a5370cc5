"""One rank of a large job that prints a line a second, and what that costs in requests."""

from runtelemetry.contract.settings import Console, Identity, Settings, Storage
from runtelemetry.relay.spool import Recorder
from runtelemetry.stores import layout, open_store
from testkit.event_files import NAME, header, point, write
from testkit.pod import Pod

PODS = 1000


def dollars_a_month(requests, seconds):
    return requests * 30 * 86_400 / seconds * 0.005 / 1000


class Rank(Pod):
    """With `to_log`, its lines go to a text log, and not to its console."""

    def __init__(self, folder, rank, url, endpoint="", events=False, to_log=False):
        home = folder / f"rank-{rank}"
        (home / "volume").mkdir(parents=True)
        settings = Settings(
            Identity("team", "run", rank, PODS, pod=f"pod-{rank}", pod_uid="uid"),
            (str(home / "volume"),),
            storage=Storage(url, "{namespace}/{run_name}/rank-{rank}", endpoint),
            console=None if to_log else Console(),
            state_dir=str(home / "state"),
            console_dir=str(home / "console"),
        )
        super().__init__(settings)
        self.printed, self._events, self._to_log, self._step = b"", events, to_log, 0
        self.relay = Recorder(f"{settings.console_dir}/trainer", find_checkpoints=False)

    def print(self, text):
        self.printed += text
        if self._to_log:
            write(self.folder / "train.log", text)
        else:
            self.relay.record(0, text)

    def train(self, seconds, at_once=10):
        """The agent takes its turns once in `at_once` seconds."""
        for _ in range(seconds // at_once):
            steps = range(self._step, self._step + at_once)
            self.print(
                b"".join(
                    b"INFO step %d/900000 | loss 2.3141 | lr 3.0e-04 | 9120 tokens/s\n" % n for n in steps
                )
            )
            if self._events:
                write(self.folder / NAME, header() * (self._step == 0), *map(point, steps))
            self._step += at_once
            record = self.flush(at_once + 1e-6)
        return record

    def stored(self):
        storage, identity = self.settings.storage, self.settings.identity
        log = f"{layout.pod_folder(storage, identity)}/train.log"
        store = open_store(storage.url, storage.endpoint)
        found = store.list(log if self._to_log else layout.console_folder(storage, identity))
        return b"".join(store.get(each.key) for each in found)
