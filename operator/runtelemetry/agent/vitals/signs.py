"""Puts the news of both sources together into a pod's vital signs. It is pure, and can be saved."""

import msgspec

from runtelemetry.agent.vitals.pulse import LEAST_STALL_SECONDS, UNKNOWN_RHYTHM_SECONDS, Pulse
from runtelemetry.agent.vitals.samples import News, Sample
from runtelemetry.agent.vitals.track import Track
from runtelemetry.contract.settings import Health
from runtelemetry.contract.vitals import HealthState, Vitals
from runtelemetry.runs.tags import EVALUATION, counts_steps, for_summary


class Signs(msgspec.Struct):
    began_at: float  # When this life of the trainer began.
    life: int = 0
    expects_steps: bool = False  # There is a relay, or an event file.
    console: Track = msgspec.field(default_factory=Track)
    events: Track = msgspec.field(default_factory=Track)
    pulse: Pulse = msgspec.field(default_factory=Pulse)
    first_step: int | None = None
    total: int | None = None

    def restart(self, life: int, now: float) -> None:
        """The values stay until there are new ones, and the health is judged afresh."""
        self.life, self.began_at, self.pulse = life, now, Pulse()
        self.console.forgive()
        self.events.forgive()

    def take_console(self, news: News, now: float) -> None:
        if news.begins_again:
            self.console, self.first_step = Track(), self.first_step if self.life else None
        for sample in news.samples:
            self.console.add(sample, now)
        self.total = news.total or self.total
        self._take("console", self.console, news, now)

    def take_events(self, samples: list[Sample], now: float, is_old: bool = False) -> None:
        """What `is_old` was written before this life began, and says nothing of its health."""
        track, news = self.events, News(samples)
        for sample in samples:
            track.add(sample, now)
        for step, values in samples:
            # Once there is a loss, only it counts: a monitor's thread writes on while the trainer hangs.
            if track.loss_tag in values if track.loss_tag else any(map(counts_steps, values)):
                if step != track.step:
                    news.advance(step if track.loss_tag else max(step or 0, news.step or 0))
            else:
                news.busy |= any(map(EVALUATION.search, values))
        if is_old:
            track.step = track.step if news.step is None else news.step
            track.forgive()
        else:
            self.expects_steps = True
            self._take("events", track, news, now)

    @property
    def step(self) -> int | None:
        return max((each.step for each in (self.console, self.events) if each.step is not None), default=None)

    def vitals(self, health: Health, now: float) -> Vitals | None:
        step, pace = self.step, self.pulse.seconds_per_step
        state, message = self.verdict(now, health.stall_seconds) if health.enabled else (None, "")
        track = self.events if self.events.loss_tag else self.console
        values = self.console.values | self.events.values
        if step is None and not (state or values):
            return None
        total = self.total if self.total and step is not None and step <= self.total else None
        usual_gap = self.pulse.usual_gap
        return Vitals(
            step=step,
            total_steps=total,
            metrics=for_summary(values, track.loss_tag),
            loss_tag=track.loss_tag,
            curve=track.even_curve(),
            first_step=self.first_step,
            seconds_per_step=pace,
            seconds_left=(total - step) * pace if total and pace and step is not None else None,
            health=state,
            health_message=message,
            is_regular=usual_gap is not None and usual_gap < LEAST_STALL_SECONDS,
        )

    def verdict(self, now: float, stall_seconds: float | None = None) -> tuple[HealthState | None, str]:
        if evidence := self.console.non_finite(now) or self.events.non_finite(now):
            return "NonFinite", evidence
        if self.pulse.alive_at is None:
            is_starting = self.expects_steps and now - self.began_at < UNKNOWN_RHYTHM_SECONDS
            return ("Starting", "No step has been seen yet") if is_starting else (None, "")
        if evidence := self.pulse.stall(now, stall_seconds):
            return "Stalled", evidence + ("" if self.step is None else f". The last was step {self.step}")
        if evidence := self.pulse.slowness():
            return "Slowed", evidence
        return "Healthy", ""

    def _take(self, source: str, track: Track, news: News, now: float) -> None:
        if self.pulse.alive_at is None:
            self.pulse.first_wait = now - self.began_at
        if news.step is not None:
            if self.pulse.alive_at is None:  # The other source's step is from before a resume.
                self.console.step = self.events.step = None
            track.step = news.step
            if self.first_step is None:
                losses = (each.step for each in news.samples if track.loss_tag in each.values)
                self.first_step = min([news.step, *(step for step in losses if step is not None)])
        self.pulse.take(source, news, self.step, now)
