"""The verdicts, on a simulated clock."""

import math
import random
from collections import Counter

import pytest

from runtelemetry.agent.sources.records import parse
from runtelemetry.agent.vitals.console_reader import ConsoleReader
from runtelemetry.agent.vitals.event_reader import samples_in
from runtelemetry.agent.vitals.samples import News, Sample
from runtelemetry.agent.vitals.signs import Signs
from runtelemetry.contract.settings import Health
from testkit.event_logs import record, tensor
from testkit.fakes import console

SCAN_SECONDS = 10
RUNS = 1000


class Run:
    """A trainer with one way to report, and with the pauses that healthy ones have."""

    def __init__(self, seed, fault=None):
        self.chance = chance = random.Random(seed)
        self.fault, self.fault_at = fault, None
        self.source = chance.choice(["console", "events"])
        self.report_seconds = chance.uniform(5, 50 if fault else 200)
        # A writer flushes every 120 s, and a pipe's buffer holds some number of lines.
        self.held_seconds = 0 if fault else chance.choice([0, 120 if self.source == "events" else 600])
        self.happenings = sorted(self._happenings(), key=lambda each: each[0])

    def _happenings(self):
        """Each is a time, a kind and a sample."""
        chance, now, step = self.chance, self.chance.uniform(10, 2400), 0
        pause_every, fault_from = chance.randrange(15, 40), chance.randrange(70, 90)
        resume_at = None if self.fault else chance.randrange(20, 160)
        for report in range(1, 81 if not self.fault else 200):
            broken = self.fault and report >= fault_from
            if broken and self.fault_at is None:
                self.fault_at = now
            if broken and self.fault == "hang":
                return
            now += (
                self.report_seconds
                * chance.uniform(0.85, 1.15)
                * (2 if broken and self.fault == "slow" else 1)
            )
            step += 10
            values = {"loss": 2.0, "grad_norm": math.inf if chance.random() < 0.03 else 1.0}
            if broken and self.fault in ("nan", "hidden"):
                values = {"loss": math.nan if self.fault == "nan" else 0.0, "grad_norm": math.nan}
                self.fault_at = now if report == fault_from else self.fault_at
            arrival = math.ceil(now / self.held_seconds) * self.held_seconds if self.held_seconds else now
            yield arrival, "sample", Sample(step, values)
            if report == resume_at:
                yield arrival + 1, "restart", None
                now, step = arrival + chance.uniform(60, 1800), step - 100
            elif report % pause_every == 0 and not self.fault:
                kind = chance.choice(["quiet", "announced", "bar"])
                seconds = chance.uniform(5, 60 if kind == "quiet" else 600)
                yield from [(now + 0.1, kind, None)] * (kind == "announced")
                yield from ((now + tick, kind, None) for tick in range(1, int(seconds), 30) if kind == "bar")
                now += seconds

    def verdicts(self):
        """When each verdict was first given."""
        signs, first, end = Signs(0, expects_steps=True), {}, self.happenings[-1][0]
        by_scan = {}
        for at, kind, sample in self.happenings:
            by_scan.setdefault(math.ceil(at / SCAN_SECONDS) * SCAN_SECONDS, []).append((kind, sample))
        after = range(0, 600 if self.fault == "hang" else 0, SCAN_SECONDS)
        # A stall is likeliest just before an arrival, so the scans in between can be left out.
        scans = {*by_scan, *(at - SCAN_SECONDS for at in by_scan), *(end // 10 * 10 + each for each in after)}
        for now in sorted(scans | {at + SCAN_SECONDS for at in by_scan}):
            samples = [sample for _, sample in by_scan.get(now, ()) if sample]
            if samples and self.source == "events":
                signs.take_events(samples, now)
            elif samples:
                signs.take_console(News(samples, stepped=True, step=samples[-1].step), now)
            for kind, _ in by_scan.get(now, ()):
                if kind == "restart":
                    signs.restart(signs.life + 1, now)
                elif kind != "sample":
                    signs.take_console(
                        News(busy=kind == "bar", pause="began" if kind != "bar" else None), now
                    )
            first.setdefault(signs.verdict(now)[0], now)
        return first


def test_a_thousand_healthy_runs_raise_at_most_five_alarms():
    alarms = Counter(state for seed in range(RUNS) for state in Run(seed).verdicts())
    assert alarms.pop("Healthy") == alarms.pop("Starting") == RUNS
    assert alarms.total() <= 5, alarms


@pytest.mark.parametrize(
    ("fault", "verdict", "within"),
    [
        ("hang", "Stalled", 300),
        ("nan", "NonFinite", 30),
        ("hidden", "NonFinite", 30),
        ("slow", "Slowed", 900),
    ],
)
def test_a_thousand_faulty_runs_are_all_caught(fault, verdict, within):
    for seed in range(RUNS // 4):
        run = Run(seed, fault)
        assert 0 <= run.verdicts()[verdict] - run.fault_at <= within, seed


class Watched:
    def __init__(self):
        self.signs, self.reader, self.now = Signs(0, expects_steps=True), ConsoleReader(), 0

    def prints(self, *lines, every=10):
        for line in lines:
            self.now += every
            data = line if isinstance(line, bytes) else f"{line}\n".encode()
            self.signs.take_console(self.reader.feed(data), self.now)
        return self

    def steps(self, first=1, count=10):
        return self.prints(*(f"step {step}/100 loss=2" for step in range(first, first + count)))

    def after(self, seconds=0, **health):
        return self.signs.vitals(Health(**health), self.now + seconds)


def test_the_vital_signs_of_a_steady_run():
    vitals = Watched().steps(11, 40).after()
    assert (vitals.first_step, vitals.step, vitals.total_steps, vitals.seconds_left) == (11, 50, 100, 500)
    assert (vitals.metrics, vitals.curve, vitals.is_regular) == ({"loss": 2}, (2,) * 32, True)


def test_a_stall_shows_however_much_else_is_printed_and_clears_itself():
    run = Watched().steps().prints(*["still here"] * 28)
    assert run.after().health_message == "No step for 5 min; they came every 10 s. The last was step 10"
    assert run.steps(11, 1).after().health == "Healthy"


@pytest.mark.parametrize(
    ("lines", "healthy", "stalled"),
    [(["Saving checkpoint"], 880, 900), (["Saving checkpoint", "Saved checkpoint"], 260, 280)],
)
def test_an_announced_pause_is_waited_for(lines, healthy, stalled):
    run = Watched().steps().prints(*lines)
    assert (run.after(healthy).health, run.after(stalled).health) == ("Healthy", "Stalled")


@pytest.mark.parametrize(("start_up", "health"), [(20, "Stalled"), (400, "Healthy")])
def test_one_burst_of_steps_is_a_hang_unless_a_buffer_may_have_held_it(start_up, health):
    burst = "".join(f"step {step} loss=2\n" for step in range(50)).encode()
    assert Watched().prints(burst, every=start_up).after(280).health == health


def test_settings_and_silence():
    assert Watched().steps(count=1).after(31, stall_seconds=30).health == "Stalled"
    assert Watched().steps().after(9999, enabled=False).health is None
    assert (Watched().after(60).health, Watched().after(4000)) == ("Starting", None)


@pytest.mark.parametrize(
    "lines",
    [
        [console.megatron(1), console.megatron(2, "nan"), console.megatron(3, "nan")],
        ["{'loss': 0.0, 'grad_norm': nan, 'epoch': 0.53}"] * 2,
        ["step 1 loss=2", *(f"step {step} grad_norm=nan" for step in (2, 3, 4))],
        [f"step {step} loss=2 grad_norm=inf" for step in range(25)],
    ],
)
def test_a_hidden_nan_is_seen_at_the_last_of_these_lines(lines):
    assert Watched().prints(*lines[:-1]).after().health == "Healthy"
    assert Watched().prints(*lines).after().health == "NonFinite"


def test_event_files_win_for_a_tag_and_a_monitors_points_are_no_steps():
    run = Watched().steps()
    run.signs.take_events([Sample(10, {"loss": 2.25})], run.now)
    run.signs.take_events([Sample(9000, {"gpu/temperature": 60})], run.now + 280)
    vitals = run.after(280)
    assert (vitals.metrics["loss"], vitals.step, vitals.health) == (2.25, 10, "Stalled")


def test_the_loss_in_a_bar_of_ones_own_tells_of_nan_and_makes_no_curve():
    frames = (f"\rtrain: 5%|#| {step}/99 [00:01<00:09, 9.9it/s, loss=nan]\r".encode() for step in (1, 2, 3))
    vitals = Watched().prints(*frames).after()
    assert (vitals.health, vitals.curve) == ("NonFinite", ())


@pytest.mark.parametrize("as_tensor", [False, True])
def test_few_records_of_many_values_are_decoded_and_a_rare_tag_is_among_them(as_tensor):
    def value(tag, number):
        return tensor(tag, "scalars", number) if as_tensor else {"tag": tag, "simple_value": number}

    tags = [*(f"metric/{number}" for number in range(40)), "loss"]
    framed = [record(step, *(value(tag, 1 / (step + 1)) for tag in tags)) for step in range(300)]
    samples = samples_in(parse(b"".join([record(0, value("accuracy", 0.5)), *framed])).payloads)
    assert len(samples) <= 30 and [each.step for each in samples[-3:]] == [297, 298, 299]
    assert (samples[0].values["accuracy"], len(samples[-1].values)) == (0.5, len(tags))
