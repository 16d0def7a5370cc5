"""Bars of any make are calm, and what is shown of them is in order."""

import io
import random
import re

import pytest
from rich.console import Console, Group
from rich.live import Live
from rich.progress import Progress
from rich.text import Text

from testkit.fakes import console
from testkit.fakes.console import ERR, Run

BARS = {
    "ultralytics": console.ultralytics,
    "brackets": lambda n: b"[%-20s] %d/300 ETA 0:00:09\n" % (b"=" * (n // 15), n),
    "erased": lambda n: ("\r\x1b[2KEpoch 0/9 ━━━━╺━━━ %d/300 0:00:01 • 0:00:09 9.9it/s" % n).encode(),  # noqa: UP031
    "names": lambda n: b"\r%d%% %d/300 file%s.jpg" % (n // 3, n, bytes([97 + n % 26])),
    "tqdm with a suffix": lambda n: console.lightning(n) + b" accuracy=0.%d" % n,
    "tqdm with a sad label": lambda n: console.lightning(n).replace(b"Epoch", b"Retrying failed rows"),
}


@pytest.mark.parametrize("name", BARS)
@pytest.mark.parametrize("seconds_each", [0, 0.25])
def test_a_bar_of_any_make_is_calm_and_its_last_frame_is_shown(name, seconds_each):
    run = Run(progress_seconds=30).feed(*map(BARS[name], range(1, 301)), seconds_each=seconds_each).finish()
    assert len(run.out.splitlines()) <= 10
    assert b"300/300" in run.out


def test_a_table_that_holds_bars_is_no_progress_bar():
    table = "".join(f"class {n} ████████ {n}% {n}/100\n" for n in range(30)).encode()
    assert Run(progress_seconds=30).feed(table).finish().out == table


def rich_output(draw):
    terminal = Console(file=io.StringIO(), force_terminal=True, width=100, _environ={"TERM": "xterm"})
    draw(terminal)
    return terminal.file.getvalue().encode()


@pytest.mark.parametrize("tasks", [1, 4])
def test_richs_rows_are_calm_and_messages_above_them_are_all_shown(tasks):
    def draw(terminal):
        with Progress(console=terminal, auto_refresh=False) as progress:
            ids = [progress.add_task(f"task{number}", total=300) for number in range(tasks)]
            for step in range(300):
                for each in ids:
                    progress.advance(each)
                progress.refresh()
                if step % 10 == 5:
                    terminal.print(f"saved{step}", highlight=False)

    shown = Run(progress_seconds=30).feed(rich_output(draw), b"done\n").finish().out
    assert re.findall(rb"saved(\d+)", shown) == [b"%d" % step for step in range(5, 300, 10)]
    assert shown.count(b"\n") < 30 + 5 * tasks + 10
    assert all(re.search(rb"task%d[^\n]*100%%" % number, shown) for number in range(tasks))
    assert shown.endswith(b"\x1b[?25hdone\n")  # The cursor is brought back.


def test_rows_that_hold_no_bar_are_calm_too():
    def draw(terminal):
        with Live(console=terminal, auto_refresh=False) as live:
            for step in range(300):
                live.update(
                    Group(Text("Training"), Text(f"step {step}"), Text(f"loss 0.{step}")), refresh=True
                )

    shown = Run(progress_seconds=30).feed(rich_output(draw)).finish().out
    assert shown.count(b"\n") < 20
    assert b"step 299" in shown and b"loss 0.299" in shown


@pytest.mark.parametrize("seed", range(20))
def test_no_frame_is_shown_after_what_was_printed_later(seed):
    generator, run = random.Random(seed), Run(progress_seconds=5)
    forms = (
        b"\rEpoch 0: 1%%|#| %d/9999 [00:12<00:18,  9.90it/s]",
        b"\n\rinner: 1%%|#| %d/9999 [00:12<00:18,  9.90it/s]\x1b[A",
        b"\rline %d/9999\n",
    )
    for number in range(500):
        run.feed(generator.choices(forms, (10, 10, 1))[0] % number, seconds_each=generator.choice([0, 0, 1]))
    numbers = [int(number) for number in re.findall(rb"(\d+)/9999", run.finish().out)]
    assert numbers == sorted(numbers) and numbers[-1] == 499


def test_hugging_faces_spacing_follows_its_own_bar_after_a_longer_one():
    def frame(count, total):
        return b"\r %d%%|#   | %d/%d [00:12<00:18,  9.90it/s]\r" % (100 * count // total, count, total)

    run = Run(steps=100, progress_seconds=30).feed(frame(90_000, 90_000), b"\n", stream=ERR)
    for step in range(10, 5001, 10):
        run.feed(frame(step, 5000), b" ", stream=ERR).feed(console.hugging_face(step))
    assert run.finish().out.count(b"\n") == 51
