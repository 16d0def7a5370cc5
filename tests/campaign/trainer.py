"""A whole trainer: a few writers of each kind, chosen by the seed."""

from tests.campaign.event_writers import ParallelRun, ResumingRun
from tests.campaign.log_writers import Artifact, Log

# By default all of checkpoints/ is excluded, which must not hide the event files in it.
_RUN_FOLDERS = ("", "eval", "checkpoints/exp1/tensorboard")
_OTHERS = ((Log, "train.log"), (Log, "logs/train.jsonl"), (Artifact, "metrics.json"))


class Trainer:
    def __init__(self, volume, random, hosts):
        self._volume, self._random = volume, random
        self._writers = [
            kind(volume, random, name) for kind, name in random.sample(_OTHERS, random.randint(0, 2))
        ]
        for folder in random.sample(_RUN_FOLDERS, random.randint(1, 2)):
            kind = random.choice((ResumingRun, ResumingRun, ParallelRun))
            habits = ["python", "fractional", "c++"]
            if kind is ParallelRun:
                habits.append("c++")
            elif len(hosts) > 1:  # Files with no host's name may go to different ranks, and split the curve.
                habits.remove("c++")
            self._writers.append(kind(volume, random, folder, hosts, random.choice(habits)))
        volume.write("checkpoints/exp1/model.ckpt", b"weights that must stay where they are")

    def begin(self):
        return [writer.act() for writer in self._writers]

    def act(self):
        """A few things happen between two scans. Returns their names."""
        self._volume.settle_all(after_scans=2)  # The agent waits only a minute for a hole to be filled.
        return [self._random.choice(self._writers).act() for _ in range(self._random.randint(1, 3))]
