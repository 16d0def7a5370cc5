"""Decides which step a line's number stands for. In doubt it is none, since a wrong curve is worse."""

import msgspec

from runtelemetry.agent.vitals.samples import News, Sample, Values
from runtelemetry.runs.tags import EVALUATION, loss_rank

MOST_TAGS = 256
_MOST_SERIES = 64
_SILENT_LINES = 64  # Another rank takes over a series after printing so many lines alone.


def has_loss(values: Values) -> bool:
    return any(map(loss_rank, values))


class Counter(msgspec.Struct, array_like=True):
    """The numbers of one series, which either count the run's steps or begin again with each epoch."""

    rank: str
    number: int
    epoch: int | None
    before: int | None  # The steps of earlier epochs. None while that is unknown.
    restarts: bool = False
    unheard: int = 0
    held: Sample | None = None
    stride: int = 1
    evaluating: tuple[int, int] | None = None  # The latest number and stride of an evaluation's own count.

    def is_from(self, rank: str) -> bool:
        """Local ranks print the same steps with other values, and a curve must be of one rank."""
        self.unheard = 0 if rank == self.rank else self.unheard + 1
        if self.unheard > _SILENT_LINES:
            self.rank, self.unheard = rank, 0
        return not self.unheard

    def is_evaluating(self, number: int, epoch: int | None, is_announced: bool) -> bool:
        """An evaluation may print its batches as the training does. It lasts while it keeps its stride."""
        before, self.evaluating = self.evaluating, None
        if epoch != self.epoch:
            return False
        if is_announced and number <= min(self.stride, self.number):
            self.evaluating = number, 0
        elif before:
            stride = number - before[0]
            if number <= self.number or (stride > 0 and before[1] in (0, stride)):
                self.evaluating = number, max(stride, 0)
        return self.evaluating is not None

    def step(self, number: int, total: int | None, epoch: int | None) -> int | None:
        if epoch is not None and self.epoch is not None and epoch != self.epoch:
            if epoch < self.epoch:
                return None
            if number <= self.number:
                self.restarts = True
                known = total and self.before is not None
                self.before = (self.before or 0) + (total or 0) * (epoch - self.epoch) if known else None
            elif not self.restarts:
                self.before = 0
        self.stride = max(number - self.number, 1) if number != self.number else self.stride
        self.number, self.epoch = number, epoch
        return None if self.before is None else self.before + number


class Series(msgspec.Struct):
    """A series is the lines of one format that have the same word before their step."""

    counters: dict[str, Counter] = {}
    owners: dict[str, str] = {}  # The series that each tag belongs to.
    furthest: int = -1
    has_shown_loss: bool = False  # A progress bar may have, too.
    leader: str = ""  # The series that has last shown a training loss.
    unit: str = ""  # What the leader counts: "step" or "iter".
    expects_evaluation: bool = False  # A line has announced one since the last step line.

    def training(
        self,
        name: str,
        rank: str,
        counts: tuple[int, int | None, int | None],
        values: Values,
        news: News,
        unit: str = "step",
    ) -> None:
        """`counts` are the line's number, the total and the epoch."""
        number, total, epoch = counts
        is_announced, self.expects_evaluation = self.expects_evaluation, False
        if has_loss(values):
            self._lead(name, unit, number)
        elif (
            self.has_shown_loss and name.startswith("plain") and not self._goes_on(name, unit, number, epoch)
        ):
            self._aside(name, rank, unit, number, values, news)
            return
        if (counter := self.counters.get(name)) is None:
            if len(self.counters) >= _MOST_SERIES:
                return
            # A run that resumes in a later epoch does not show yet which kind of number it prints.
            counter = self.counters[name] = Counter(rank, number, epoch, None if (epoch or 0) > 1 else 0)
            if name.startswith("plain") and not has_loss(values):
                counter.held = Sample(counter.before if counter.before is None else number, values)
                return  # It may be a setting or a message, unless a later step follows.
        elif counter.held and number <= counter.number:
            return
        elif not counter.is_from(rank):
            if any(value != value for value in values.values()):  # One rank's NaN is the run's.
                news.samples.append(Sample(None, values))
            return
        elif counter.is_evaluating(number, epoch, is_announced):
            news.busy = True
            return
        elif (number, epoch) == (counter.number, counter.epoch):
            step = counter.step(*counts)
            news.samples.append(Sample(step, self._owned(name, values)))
            return
        if counter.held:
            news.samples.append(Sample(counter.held.step, self._owned(name, counter.held.values)))
            counter.held = None
        step = counter.step(*counts)
        self.furthest = max(self.furthest, step or 0)
        news.advance(step if step == self.furthest else None, None if counter.restarts or epoch else total)
        news.samples.append(Sample(step, self._owned(name, values)))

    def evaluation(self, number: int, values: Values, news: News) -> None:
        """A number that lags behind the training counts the evaluation's own batches."""
        news.busy = True
        if number >= self.furthest >= 0 and not any(each.restarts for each in self.counters.values()):
            news.samples.append(Sample(number, values))

    def _lead(self, name: str, unit: str, number: int) -> None:
        """What was counted before the first loss, such as a download's attempts, was not the training."""
        if not self.has_shown_loss:
            self.furthest = -1
            if (counter := self.counters.get(name)) and (counter.held or number <= counter.number):
                del self.counters[name]
        self.has_shown_loss, self.leader, self.unit = True, name, unit

    def _goes_on(self, name: str, unit: str, number: int, epoch: int | None) -> bool:
        counter = self.counters.get(name)
        if counter is None or (name, unit) != (self.leader, self.unit):
            return False
        return number >= counter.number or (epoch or 0) > (counter.epoch or 0)

    def _aside(self, name: str, rank: str, unit: str, number: int, values: Values, news: News) -> None:
        """A hung trainer may count its retries, so such a line only adds values to the loss's own step."""
        leader = self.counters.get(self.leader)
        if any(map(EVALUATION.search, values)):
            self.evaluation(number, values, news)
        elif (
            leader
            and leader.before is not None
            and (rank, unit, number) == (leader.rank, self.unit, leader.number)
        ):
            news.samples.append(Sample(leader.before + number, self._owned(name, values)))

    def _owned(self, series: str, values: Values) -> Values:
        """A tag that two series share, as a teacher's and a student's loss do, gets the later one's word."""
        owners, word = self.owners, series.rpartition(" ")[2]
        if len(owners) < MOST_TAGS:
            for tag in values:
                owners.setdefault(tag, series)
        return {
            tag if owners.get(tag, series) == series else f"{word}/{tag}": value
            for tag, value in values.items()
        }
