"""The relay process: it starts the trainer, moves its output until it ends, and ends in the same way."""

import os
import signal
import sys
from contextlib import suppress
from time import monotonic, sleep

from runtelemetry.relay.channels import Channel, open_channels, readable, warn
from runtelemetry.relay.notices import notice
from runtelemetry.relay.parent import fill_closed_streams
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
        warn("the relay needs Linux; the console is neither throttled nor archived")
        become(command)
    channels: list[Channel] = []
    try:
        fill_closed_streams()
        channels = open_channels()
        for channel in channels:
            channel.attach()
        trainer = Trainer(command, channels, under_run="--under-run" in flags)
    except Exception as error:  # There may be no room for us both, so become the one that matters.
        for channel in channels:
            channel.detach()
        warn(f"the console is neither throttled nor archived, after {error!r}")
        become(command)

    try:
        # Imported only now, so that the trainer does not wait for it.
        from runtelemetry.relay.console import Console

        _relay(trainer, channels, Console(channels, settings_json, spool_dir, flags))
    except Exception as error:
        warn(f"the console is no longer throttled or archived, after {error!r}", channels[-1].target)
        _relay(trainer, channels, None)
    _leave_a_copier(channels)
    trainer.end_alike()


def _relay(trainer: Trainer, channels: list[Channel], console: "Console | None") -> None:
    trainer.hurry = lambda: _end_if_stalled(trainer, channels, console)
    reads, next_tick = 0, monotonic() + _TICK_SECONDS
    while trainer.status is None:
        moved = _move(readable(channels, _TICK_SECONDS, also=trainer.ended), console)
        reads += 1
        if reads > _CALM_READS_PER_TICK and moved < _SMALL_READ_BYTES:
            sleep(_NAP_SECONDS)
        if monotonic() >= next_tick:
            reads, next_tick = 0, monotonic() + _TICK_SECONDS
            for channel in channels:
                channel.follow_size()
                channel.follow_modes()
            if console:
                console.tick()

    for channel in channels:
        channel.detach()
    # What the trainer itself wrote is in the pipes by now, and gets out however long our reader takes.
    for _ in range(_LARGEST_PIPE_READS):
        _move(readable(channels, 0), console)
    deadline = monotonic() + LINGER_SECONDS
    while any(channel.is_open for channel in channels) and (left := deadline - monotonic()) > 0:
        _move(readable(channels, left), console)
    if console:
        console.finish(trainer.wait(), trainer.ended_at, trainer.stopped)


def _end_if_stalled(trainer: Trainer, channels: list[Channel], console: "Console | None") -> None:
    """Once we are told to end, a reader that takes nothing must not keep us. The archive still gets all."""
    while not (stalled := next((each for each in channels if each.take_over_if_stalled()), None)):
        sleep(_TICK_SECONDS)
    for _ in range(_LARGEST_PIPE_READS):
        for channel in readable(channels, 0):
            chunk = channel.read()
            if console:
                console.recorder.record(channel.number, chunk)
            if channel is not stalled:
                channel.offer(chunk)
    if console:
        console.recorder.finish(trainer.wait(), trainer.ended_at, trainer.stopped)
    if channels[-1] is not stalled:
        channels[-1].offer(notice("nobody reads stdout, so its end was not shown"))
    os._exit(trainer.wait())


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
