"""The relay process: it starts the trainer, moves its output until it ends, and ends in the same way."""

import os
import signal
import sys
from contextlib import suppress
from time import monotonic, sleep

from runtelemetry.relay.channels import Channel, open_channels, readable
from runtelemetry.relay.trainer import Trainer, become

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from runtelemetry.relay.console import Console

_TICK_SECONDS = 0.2
# How long output may go on after the trainer, from a `tee` or another child that it left behind.
LINGER_SECONDS = 1.0
_LARGEST_PIPE_READS = 16
# A flood of single lines is read in batches, which costs a tenth of waking up for each.
_CALM_READS_PER_TICK = 100
_SMALL_READ_BYTES = 8192
_NAP_SECONDS = 0.001


def main(arguments: list[str]) -> "NoReturn":
    """`arguments` are as `launch` makes them."""
    end = arguments.index("--")
    (settings_json, spool_dir, *flags), command = arguments[:end], arguments[end + 1 :]
    if sys.platform != "linux":
        _warn("the relay needs Linux; the console is neither throttled nor archived")
        become(command)
    try:
        channels = open_channels()
        trainer = Trainer(command, {1: channels[0].entrance, 2: channels[-1].entrance})
    except Exception as error:
        _warn(f"the console is neither throttled nor archived, after {error!r}")
        become(command)
    for channel in channels:
        os.close(channel.entrance)

    try:
        # Imported only now, so that the trainer does not wait for it.
        from runtelemetry.relay.console import Console

        _relay(trainer, channels, Console(channels, settings_json, spool_dir, flags))
    except Exception as error:
        _warn(f"the console is no longer throttled or archived, after {error!r}")
        _relay(trainer, channels, None)
    _leave_a_copier(channels)
    trainer.end_alike()


def _relay(trainer: Trainer, channels: list[Channel], console: "Console | None") -> None:
    reads, next_tick = 0, monotonic() + _TICK_SECONDS
    while trainer.status is None:
        moved = _move(readable(channels, _TICK_SECONDS, also=trainer.ended), console)
        reads += 1
        if reads > _CALM_READS_PER_TICK and moved < _SMALL_READ_BYTES:
            sleep(_NAP_SECONDS)
        if monotonic() >= next_tick:
            reads, next_tick = 0, monotonic() + _TICK_SECONDS
            if console:
                console.tick()

    # What the trainer itself wrote is in the pipes by now, and gets out however long our reader takes.
    for _ in range(_LARGEST_PIPE_READS):
        _move(readable(channels, 0), console)
    deadline = monotonic() + LINGER_SECONDS
    while any(channel.is_open for channel in channels) and (left := deadline - monotonic()) > 0:
        _move(readable(channels, left), console)
    if console:
        console.finish(trainer.wait(), trainer.ended_at)


def _move(ready: list[Channel], console: "Console | None") -> int:
    moved = 0
    for channel in ready:
        if chunk := channel.read():
            moved += len(chunk)
            if console:
                console.relay(channel, chunk)
            else:
                channel.write(chunk)
    return moved


def _leave_a_copier(channels: list[Channel]) -> None:
    """A process that outlives the trainer would otherwise die of SIGPIPE on its next line."""
    with suppress(OSError):
        if any(channel.is_open for channel in channels) and os.getpid() != 1 and os.fork() == 0:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            while any(channel.is_open for channel in channels):
                _move(readable(channels, None), None)
            os._exit(0)


def _warn(text: str) -> None:
    with suppress(OSError):
        os.write(2, os.fsencode(f"[runtelemetry] {text}\n"))
