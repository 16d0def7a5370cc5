"""The life of an agent on this machine: beside a command, or on its own."""

import fcntl
import logging
import os
import shlex
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from runtelemetry.agent.pipeline.redaction import describe
from runtelemetry.agent.process.agent import Agent
from runtelemetry.agent.sources.lives import LOCAL_CONTAINER
from runtelemetry.cli.local import summary
from runtelemetry.cli.local.settings import UsageError
from runtelemetry.cli.local.stderr import BackgroundStderr
from runtelemetry.cli.local.trainer import Trainer
from runtelemetry.contract import names
from runtelemetry.contract.record import DeliveryRecord, TrainerExit
from runtelemetry.contract.settings import Settings
from runtelemetry.reading import local_runs
from runtelemetry.relay import launch
from runtelemetry.relay.parent import fill_closed_streams

log = logging.getLogger(__name__)

_ENDING = {signal.SIGTERM, signal.SIGINT}


class _Session:
    def __init__(self, settings: Settings, is_named: bool) -> None:
        self.settings = _with_own_state(settings)
        if not is_named and (others := local_runs.other_folders(settings)):
            log.warning(
                "Warning: this continues the run %s, which was stored from %s, so their curves will be "
                "merged. Give --name for a run of its own.",
                settings.identity.run_name,
                " and ".join(others),
            )
        local_runs.remember(self.settings)
        self.agent = Agent(self.settings)

    def finish(self) -> DeliveryRecord:
        """The last flush. Its record counts what this command did, and the losses that are news."""
        news = self.agent.reporting.news
        with summary.progress_bar() as show:
            record = self.agent.drain(lambda record: show(news(record)))
        return news(record)


def sync(settings: Settings, follow: bool, is_named: bool) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)
    _log_to_stderr()
    session = _Session(settings, is_named)
    session.agent.start()
    if follow:
        log.info("Following %s until SIGTERM or Ctrl-C", settings.paths[0])
        signal.sigwait(_ENDING)
    _on_signals(_ENDING, lambda *_: session.agent.give_up())
    record = session.finish()
    print(*summary.lines(record), sep="\n", flush=True)
    session.agent.reporting.mark_reported()
    _exit(0 if summary.is_whole(record) else 1)


def run(settings: Settings, command: list[str], resource_file: Path, is_named: bool) -> NoReturn:
    fill_closed_streams()
    trainer = Trainer()
    stderr = BackgroundStderr()
    _log_to_stderr()
    session = None
    try:
        settings = _with_folder(settings)
        session = _Session(settings, is_named)
        command = _under_relay(session.settings, command)
        session.agent.lives.assume_killed(time.time())
        session.agent.lives.expect(time.time())
        session.agent.start()
    except Exception as error:
        log.warning("Running with no telemetry, after %s", describe(error))
        session = None
    variables = names.trainer_variables(settings.paths[0])
    code = trainer.run(command, variables, interrupt=session.agent.give_up if session else lambda: None)
    try:
        if session:
            now = time.time()
            session.agent.lives.hear(TrainerExit(code, now, trainer.stopped), now)
            _report(session.finish(), settings, resource_file)
            session.agent.reporting.mark_reported()
    except Exception as error:
        log.warning("The last flush failed: %s", describe(error))
    stderr.wait()
    _exit(code)


def _report(record: DeliveryRecord, settings: Settings, resource_file: Path) -> None:
    for line in summary.lines(record) if record.sinks else ():
        log.info("%s", line)
    if any(sink.pending_items for sink in record.sinks.values()):
        identity = settings.identity
        again = ["-f", str(resource_file), "--name", identity.run_name, settings.paths[0]]
        as_rank = f"RANK={identity.rank} WORLD_SIZE={identity.world_size} " * (identity.world_size != 1)
        log.info("To send the rest: %sruntelemetry sync %s", as_rank, shlex.join(again))


def _under_relay(settings: Settings, command: list[str]) -> list[str]:
    if settings.console is None:
        return command
    spool = Path(settings.console_dir, LOCAL_CONTAINER)
    spool.mkdir(parents=True, exist_ok=True)
    return launch.wrap_locally(
        command,
        msgspec.json.encode(settings.console).decode(),
        str(spool),
        archive=settings.storage is not None,
        checkpoints=settings.cloud_logging is not None,
        under_run=True,
    )


def _with_folder(settings: Settings) -> Settings:
    """A manifest that was written for a cluster may name a folder that cannot be made here."""
    first, *others = settings.paths
    try:
        Path(first).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        first = tempfile.mkdtemp(prefix="runtelemetry-")
        log.warning("%s, so RUNTELEMETRY_DIR is %s. Choose a folder with --dir.", error, first)
    return replace(settings, paths=(first, *others))


def _with_own_state(settings: Settings) -> Settings:
    """Hold the state folder until this process ends."""
    state = Path(settings.state_dir)
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(os.open(state / "lock", os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UsageError(
            f"another runtelemetry is sending {settings.paths[0]} as {settings.identity.run_name}; "
            "wait for it, or choose another --name"
        ) from None
    except OSError as error:
        log.warning(
            "%s, so what is sent will not be remembered. Set XDG_STATE_HOME to a local folder.", error
        )
        state = Path(tempfile.mkdtemp(prefix="runtelemetry-"))
        return replace(settings, state_dir=str(state), console_dir=str(state / "relay"))
    return settings


def _on_signals(numbers: set[signal.Signals], handle: Callable[[int], None]) -> None:
    def attend() -> None:
        while True:
            handle(signal.sigwait(numbers))

    threading.Thread(target=attend, name="signals", daemon=True).start()


def _log_to_stderr() -> None:
    logging.basicConfig(format="[runtelemetry] %(message)s", level=logging.ERROR)
    logging.getLogger("runtelemetry").setLevel(logging.INFO)


def _exit(code: int) -> NoReturn:
    """Without waiting for a thread that is stuck in a request."""
    with suppress(OSError):
        if sys.stdout:  # It is None if it was closed when we started.
            sys.stdout.flush()
    os._exit(code)
