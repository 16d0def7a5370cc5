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
    second: tuple[int, int] | None = None  # The latest number and the stride of a count that began again.

    def is_from(self, rank: str) -> bool:
        """Local ranks print the same steps with other values, and a curve must be of one rank."""
        self.unheard = 0 if rank == self.rank else self.unheard + 1
        if self.unheard > _SILENT_LINES:
            self.rank, self.unheard = rank, 0
        return not self.unheard

    def is_second_count(self, number: int, epoch: int | None) -> bool:
        """An evaluation, a fold or a stage counts from its start, and lasts while it keeps its stride.

        A resume goes back too, but to the middle, which its second line shows.
        """
        before, self.second = self.second, None
        if epoch != self.epoch:
            return False
        last, stride = before or (self.number, 0)
        gap, is_behind = number - last, number <= self.number
        if gap < 0:
            self.second = (number, 0) if is_behind else None
        elif gap == 0:
            self.second = before
        elif before and stride:
            self.second = (number, gap) if is_behind or gap == stride else None
        elif before and last <= gap and (is_behind or gap == last or number != self.number + self.stride):
            self.second = number, gap
        return self.second is not None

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
    in_evaluation: bool = False  # A line has announced one, and the training has not gone on since.
    has_crashed: bool = False  # A traceback has come since then, so a launcher may have restarted it.
    has_left_out: bool = False  # A second count has gone further than the first, with no points.
    loss_lines: int = 0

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
        if has_loss(values):
            self._doubt_first_line(number, news)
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
        elif name.startswith("plain") and not self.has_crashed and counter.is_second_count(number, epoch):
            self._of_second_count(name, number > counter.number, values, news)
            return
        elif (number, epoch) == (counter.number, counter.epoch):
            step = counter.step(*counts)
            news.samples.append(Sample(step, self._owned(name, values)))
            return
        if counter.held:
            news.samples.append(Sample(counter.held.step, self._owned(name, counter.held.values)))
            counter.held = None
        step = counter.step(*counts)
        self.in_evaluation = self.has_crashed = False
        self.furthest = max(self.furthest, step or 0)
        news.advance(step if step == self.furthest else None, None if counter.restarts or epoch else total)
        news.samples.append(Sample(step, self._owned(name, values)))

    def evaluation(self, number: int, values: Values, news: News) -> None:
        """A number that lags behind the training counts the evaluation's own batches."""
        news.busy = True
        if number >= self.furthest >= 0 and not any(each.restarts for each in self.counters.values()):
            news.samples.append(Sample(number, values))

    def _of_second_count(self, name: str, is_ahead: bool, values: Values, news: News) -> None:
        """It makes no points. Unless it is an evaluation's, it still tells how the training is doing."""
        news.busy = True
        self.has_left_out |= is_ahead
        if not self.in_evaluation:
            news.advance(None)
            news.samples.append(Sample(None, self._owned(name, values)))

    def _doubt_first_line(self, number: int, news: News) -> None:
        """Settings or a checkpoint may be printed with a step and a loss. The next line is far behind."""
        self.loss_lines += 1
        is_plain = self.leader.startswith("plain")
        if self.loss_lines == 2 and is_plain and number < self.furthest / 2 and not self.in_evaluation:
            self.counters, self.owners, self.furthest = {}, {}, -1
            news.samples, news.begins_again = [], True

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
