"""How the trainer ended, which is known only if a relay was there to see it."""

from contextlib import suppress
from pathlib import Path

import msgspec

from runtelemetry.agent.discovery.files import open_below
from runtelemetry.contract.record import TrainerExit
from runtelemetry.contract.settings import Settings
from runtelemetry.relay import files as relay_files


def trainer_exit(settings: Settings) -> TrainerExit | None:
    if not settings.console:
        return None
    # Outside a cluster there is one relay, and no container's name.
    for path in Path(settings.console_dir).glob(f"{settings.container or '*'}/{relay_files.EXIT}"):
        # The trainer can write here too, so it is opened with the same care as a watched file.
        with suppress(OSError, msgspec.DecodeError), open_below(str(path.parent), path.name) as file:
            return msgspec.json.decode(file.read(1024), type=TrainerExit)
    return None
