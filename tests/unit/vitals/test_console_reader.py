import random
from collections import defaultdict

import pytest

from fuzz import curves
from runtelemetry.agent.vitals.console_reader import ConsoleReader
from runtelemetry.agent.vitals.step_pattern import StepPattern
from testkit.fakes import console


def drawn(*pieces, pattern=None):
    reader, found = ConsoleReader(), defaultdict(dict)
    for piece in pieces:
        data = piece if isinstance(piece, bytes) else f"{piece}\n".encode()
        for step, values in reader.feed(data, pattern and pattern.find).samples:
            for tag in values if step is not None else ():
                found[tag][step] = values[tag]
    return found


@pytest.mark.parametrize(
    ("line", "values"),
    [
        (
            " [2026-08-22 10:00:00.1] iteration      120/    5000 | elapsed time per iteration (ms): 12.5 |"
            " lm loss: 2.345678E+00 | grad norm: 0.512 |",
            {"elapsed time per iteration (ms)": 12.5, "lm loss": 2.345678, "grad norm": 0.512},
        ),
        (" validation loss at iteration 120 | lm loss value: 2.5E+00 | ", {"eval/lm loss value": 2.5}),
        (
            "Training epoch 3, iteration 19/4999 | lr: 0.0003 | global_step: 120 | reduced_train_loss: 2.346",
            {"lr": 0.0003, "reduced_train_loss": 2.346},
        ),
        (
            "[rank0]:[titan] 10:00:00,123 - root - INFO - \x1b[31mstep: 120  \x1b[32mloss:  2.34568  "
            "memory: 42.10GiB(53.20%)  tps: 12,345  tflops: 1,234.56  mfu: N/A",
            {"loss": 2.34568, "memory": 42.1, "tps": 12345, "tflops": 1234.56},
        ),
        ("[titan] 10:00:00,123 - root - INFO - validate step: 120  loss:  2.5", {"eval/loss": 2.5}),
        (
            "I0102 11:00:00.1 14 metric_logger.py:221] completed step: 120, TFLOP/s/device: 12.5, loss: 2.3",
            {"TFLOP/s/device": 12.5, "loss": 2.3},
        ),
        ("Completed eval after train step 120, loss=2.346, x=0.000", {"eval/loss": 2.346, "eval/x": 0}),
        ("[batch=120/5000]:\n\t Train loss/train/total: 2.3457", {"loss/train/total": 2.3457}),
        ("step=120, skipped=0, lr=[0.0003], mom=[(0.9, 0.999)]", {"skipped": 0, "lr": 0.0003}),
        (
            "epoch=4/micro_step=480/global_step=120, RunningAvgSamplesPerSec=123.4, MemAllocated=1.2GB",
            {"RunningAvgSamplesPerSec": 123.4, "MemAllocated": 1.2},
        ),
        ("steps: 120 loss: 2.3457 iter time (s): 1.234", {"loss": 2.3457, "iter time (s)": 1.234}),
        ("iter 120: loss 2.3457, time 123.45ms, mfu -100.00%", {"loss": 2.3457, "time": 123.45, "mfu": -100}),
        ("step 120: train loss 2.3457, val loss 2.4012", {"train loss": 2.3457, "val loss": 2.4012}),
        (
            "\x1b[36m(TaskRunner pid=7)\x1b[0m step:120 - actor/grad_norm:np.float64(0.512) - val/acc@1:0.5",
            {"actor/grad_norm": 0.512, "val/acc@1": 0.5},
        ),
        ("(Worker pid=412) Reporting training result 120: {'loss': 2.5}", {"loss": 2.5}),
        ("12:00:01 | INFO | __main__:train:45 - step=120 loss=2.5 id=3f2a n=1.2k v=1.2.3", {"loss": 2.5}),
        ('{"loss": 2.5, "step": 120, "lr": 1e-05}', {"loss": 2.5, "lr": 1e-5}),
        ("Step 120/500, Loss: tensor(2.5), val loss: 3", {"Loss": 2.5, "val loss": 3}),
        ("step 120 loss 2.5", {"loss": 2.5}),
        ("step 120 loss=2.5 val_loss=3 seed=1", {"loss": 2.5, "val_loss": 3, "seed": 1}),
        ("step 120 | validation | loss: 9.0", {"eval/loss": 9}),
        ("step=120 [val] loss=9.0 val_acc=1", {"eval/loss": 9, "val_acc": 1}),
        ("step=120 loss=9.0 (test)", {"eval/loss": 9}),
        ('{"step": 120, "loss": 9, "split": "val"}', {"eval/loss": 9}),
        ('{"step": 120, "loss": 2, "eval": {"loss": 9}}', {"loss": 2, "eval/loss": 9}),
        ("step 120 run=test eval: False loss=2, next eval soon", {"loss": 2}),
        ("Validation at step 120: loss=9", {"eval/loss": 9}),
        ("Best model was at step 120 with loss=0.2", {}),
        ("Stopped early after step 120 with loss=0.2", {}),
        ("time per step: 120, loss=3", {}),
        ("mean step: 120 ms, loss=3", {}),
        ("time per step: 250 ms, step 120, loss=3", {"loss": 3}),
        ("step 120 loss: tensor(0.5, device='cuda:0') on cuda:1 host=node:80", {"loss": 0.5}),
        ("iter 120 G loss: 5.1 D loss: 0.1", {"G loss": 5.1, "D loss": 0.1}),
        ("iter 120 D loss: 0.1", {"D loss": 0.1}),
        ("iter 120 box loss: 1, mask loss: 2, n=1, n=2", {"box loss": 1, "mask loss": 2}),
        ("step 120 a=1.5s b=500ms c=250 ms d=2 min", {"a": 1.5, "b": 0.5, "c": 0.25, "d": 120}),
        (
            "step 120 a=900MB b=1.5 GB c=1KiB d=2 min=1 e=1.2 M",
            {"a": 9e8, "b": 1.5e9, "c": 1024, "d": 2, "min": 1},
        ),
        ("step 120 Val. loss: 9", {"eval/loss": 9}),
        ("[val] step 120 loss=9 val_acc=1", {"eval/loss": 9, "val_acc": 1}),
        ("val_acc=1 step=120 loss=2", {"val_acc": 1, "loss": 2}),
        (
            "step 120 | train loss: 1 acc: 2 | val loss: 3 acc: 4",
            {"train loss": 1, "acc": 2, "val loss": 3, "val acc": 4},
        ),
        ("12:00:01 - train_eval - INFO - step 120 loss=2", {"loss": 2}),
        ("max_steps=120 loss=2.5", {}),
        ("warmup step: 120, lr: 0.1", {}),
        ("Saving checkpoint at step 120, loss=2.5", {}),
        ("loss=2.5", {}),
    ],
)
def test_each_format_gives_its_values_at_its_step(line, values):
    found = drawn("step 1 first_loss=1", line)
    del found["first_loss"]
    assert found == {tag: {120: value} for tag, value in values.items()}


def test_a_line_with_no_loss_counts_once_a_later_step_follows():
    assert drawn("step 1 reward=5", "step 2 reward=6") == {"reward": {1: 5, 2: 6}}


@pytest.mark.parametrize("loss", ["step=19 loss=1", "{'loss': 1.0, 'epoch': 0.1}"])
@pytest.mark.parametrize("line", ["retrying download, iteration {}, timeout=5", "iteration {}, timeout=5"])
def test_after_a_loss_another_count_is_no_step(loss, line):
    reader = ConsoleReader()
    assert reader.feed(f"{loss}\n".encode()).stepped
    news = reader.feed("".join(line.format(count) + "\n" for count in range(50)).encode())
    assert not (news.stepped or news.busy or news.samples)


def test_a_line_with_no_loss_may_go_on_with_the_losss_counter():
    lines = "step 5 loss=1", "speed step 5 tps=7", "step 2 timeout=5", "step 6 lr=2", "speed step 99 tps=8"
    assert drawn(*lines) == {"loss": {5: 1}, "tps": {5: 7}, "lr": {6: 2}}


def test_a_count_before_the_first_loss_does_not_hold_the_step_back():
    assert ConsoleReader().feed(b"iter 8 wait=1\niter 9 wait=1\nstep 1 loss=2\n").step == 1


def test_a_trainer_may_print_its_loss_in_a_sentence():
    assert drawn("At step 1, loss=3", "At step 2, loss=2") == {"loss": {1: 3, 2: 2}}


def test_a_curve_is_of_one_local_rank():
    lines = [console.torchtitan(step, f"{rank}.0", rank) for step, rank in [(1, 0), (1, 1), (2, 1), (2, 0)]]
    assert drawn(*lines)["loss"] == {1: 0, 2: 0}
    buffered = (f"step {step} loss=1" for step in (1, 2, 3, 1, 2, 3, 4, 5, 4, 5, 6))
    assert list(drawn(*buffered)["loss"]) == [1, 2, 3, 4, 5, 6]


def test_two_series_do_not_share_a_tag():
    lines = (f"{who} step: {step}  loss: {len(who)}" for step in (1, 2) for who in ("teacher", "pupil"))
    assert drawn(*lines) == {"loss": {1: 7, 2: 7}, "pupil/loss": {1: 5, 2: 5}}


@pytest.mark.parametrize(
    ("counts", "steps"),
    [
        (["1 step 5/10", "1 step 10/10", "2 step 5/10", "3 step 5/10"], [5, 10, 15, 25]),
        (["1 step 5", "2 step 5", "2 step 9"], [5]),
        (["1 step 5/99", "2 step 15/99"], [5, 15]),
        (["4 step 5/10", "4 step 9/10", "5 step 5/10"], []),
        (["4 step 35", "5 step 45"], [45]),
    ],
)
def test_a_counter_may_begin_again_with_each_epoch(counts, steps):
    assert list(drawn(*(f"epoch {each} loss=1" for each in counts))["loss"]) == steps


def test_an_evaluations_own_batches_are_no_steps():
    assert "eval/loss" not in drawn("step 100 loss=1", "eval step 1 loss=2", "eval step 2 loss=2")


def log_line(step):
    return f"{{'loss': '{step}', 'grad_norm': nan, 'epoch': '{step / 37:.4g}'}}\n".encode()


@pytest.mark.parametrize("lines_in_buffer", [1, 20])
@pytest.mark.parametrize("stray_every", [1, 7, 100, 1000])
def test_hugging_faces_lines_get_their_own_step_or_none(lines_in_buffer, stray_every):
    pieces, buffer = [console.marked(0, 600)], []
    for step in range(1, 601):
        pieces += [console.marked(step, 600)] * (step % stray_every == 3 % stray_every and stray_every < 1000)
        if step % 10 == 0:
            buffer.append(log_line(step))
            if len(buffer) == lines_in_buffer:
                pieces, buffer = [*pieces, b"".join(buffer)], []
            pieces.append(console.marked(step, 600))
    found = drawn(*pieces)["train/loss"]
    assert all(step == value for step, value in found.items())
    assert len(found) == 60 or (lines_in_buffer > 1 and stray_every < 100)


@pytest.mark.parametrize("read_bytes", [50, 997])
def test_it_does_not_matter_where_a_read_parts_hugging_faces_buffered_lines(read_bytes):
    flushes = ([*range(first, first + 100, 2)] for first in (2, 102, 202))
    data = b"".join(b"".join([*map(console.marked, steps), *map(log_line, steps)]) for steps in flushes)
    found = drawn(*console.chunked(data, range(0, len(data), read_bytes)))["train/loss"]
    assert found == {step: step for step in range(2, 301, 2)}


def test_hugging_face_with_no_bar_has_no_curve():
    assert not drawn(*map(log_line, (10, 20, 30)))


def test_lightnings_values_come_one_frame_after_their_count():
    frames = [
        f"\rEpoch {epoch}: 9%|#| {count}/2 [00:01<00:01, 9.9it/s, v_num=0, {values}]"
        for epoch, count, values in [
            *((0, 1, ""), (0, 1, "loss=1"), (0, 2, "loss=1"), (0, 2, "loss=2"), (0, 2, "loss=2, val_loss=9")),
            *((1, 0, "loss=2, val_loss=9"), (1, 1, "loss=2, val_loss=9"), (1, 1, "loss=2, val_loss=9")),
        ]
    ]
    assert drawn("".join(frames)) == {"loss": {0: 1, 1: 2, 2: 2}, "val_loss": {1: 9}}


def test_keras_has_a_point_for_each_epoch_and_none_for_a_later_evaluation():
    last = "300/300 - 12s - 39ms/step - loss: 0.5 - val_loss: 6.0e-04"
    found = drawn("Epoch 3/10", console.keras(120) + b"\r", last, console.keras(300) + b"\n")
    assert found == {"batch_loss": {720: 2.345}, "epoch_loss": {2: 0.5}, "epoch_val_loss": {2: 6e-4}}


def test_the_named_groups_of_a_pattern_are_curves():
    pattern = StepPattern(r"L=(?P<loss>\S+) @(?P<step>\d+)")
    assert drawn("L=2.5 @7", "L=n/a @8", pattern=pattern) == {"loss": {7: 2.5}}


def test_a_pattern_that_is_too_slow_is_given_up(monkeypatch):
    monkeypatch.setattr("runtelemetry.agent.vitals.step_pattern._MOST_SECONDS", 0.05)
    pattern = StepPattern(r"^(a|aa)+(\d)")
    assert drawn("a" * 400, "step 1 loss=2", pattern=pattern) == {"loss": {1: 2}}
    assert "too slow" in pattern.problem


def test_spliced_output_breaks_nothing():
    for seed in range(300):
        chance = random.Random(seed)
        cuts = (each[chance.randrange(len(each)) :][:400] for each in chance.choices(curves.SEEDS, k=5))
        curves.check(b"".join(cuts))


@pytest.mark.parametrize("first", [0, 100])
def test_printed_settings_are_no_step(first):
    lines = (f"step {step} loss 2 lr 0.1" for step in (first, first + 1))
    found = drawn("Namespace(lr=0.5, step=30, gamma=0.1, loss_scale=128)", *lines)
    assert found == {"loss": {first: 2, first + 1: 2}, "lr": {first: 0.1, first + 1: 0.1}}


@pytest.mark.parametrize("stride", [1, 10])
@pytest.mark.parametrize("heading", ["epoch {} ", ""])
def test_an_announced_evaluation_may_print_as_the_training_does(heading, stride):
    lines = []
    for epoch in range(3):
        start = heading.format(epoch)
        lines += [f"{start}step {(3 * epoch + n) * stride} loss 1" for n in range(3)]
        lines += ["Running validation", *(f"{start}step {n * stride} loss 9" for n in range(8))]
    assert drawn(*lines) == {"loss": dict.fromkeys(range(0, 9 * stride, stride), 1)}


def test_a_word_before_the_step_makes_no_curve_of_it():
    assert drawn("Training step: 2, loss: 1", "Validation step=2 loss=9").keys() == {"loss", "eval/loss"}


def lines_at(steps, loss):
    return [f"step {step} loss={loss}" for step in steps]


@pytest.mark.parametrize(("heading", "latest"), [("Testing...", 1), ("Stage 2: finetuning", 9)])
@pytest.mark.parametrize("steps", [(20, 40, 60, 80), (1, 10, 20, 30, 40, 50), range(60)])
def test_a_count_that_begins_again_is_not_spliced_into_the_curve(heading, steps, latest):
    lines = [*lines_at((10, 20, 30), 1), heading, *lines_at(steps, 9)]
    assert drawn(*lines, *lines_at((40, 50), 1)) == {"loss": dict.fromkeys((10, 20, 30, 40, 50), 1)}
    news = ConsoleReader().feed("".join(f"{line}\n" for line in lines).encode())
    assert (news.step, news.samples[-1].values) == (30, {"loss": latest})


@pytest.mark.parametrize("between", [(50, 60, 70), (5,)], ids=["a resume", "a stray line"])
def test_the_curve_goes_on_after_a_step_back_that_begins_nothing(between):
    found = drawn(*lines_at((50, 60, 70), 1), *lines_at(between, 9), *lines_at((80, 90), 1))
    assert found == {"loss": dict.fromkeys((50, 60, 70, 80, 90), 1)}


@pytest.mark.parametrize(
    "first", ["pretrained: step=5000 loss=3", "{'lr': 3, 'iteration': 5000, 'aux_loss': 3}"]
)
def test_a_first_line_that_is_far_ahead_gives_way(first):
    lines = [first, "step 10 loss=1 lr=1", "step 20 loss=1 lr=1"]
    assert drawn("\n".join(lines)) == {tag: {10: 1, 20: 1} for tag in ("loss", "lr")}
    assert [drawn(*lines)[tag][10] for tag in ("loss", "lr")] == [1, 1]


def test_a_trainer_that_its_launcher_restarts_from_scratch_keeps_its_curve():
    again = lines_at(range(1, 6), 1)
    assert list(drawn(*again[:2], "Traceback (most recent call last):", *again)["loss"]) == [1, 2, 3, 4, 5]
