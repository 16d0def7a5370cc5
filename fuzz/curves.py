"""Any bytes through what reads the console in the agent: the curves, the vital signs and the signatures."""

import msgspec

from runtelemetry.agent.sources.records import parse
from runtelemetry.agent.vitals.console_reader import ConsoleReader
from runtelemetry.agent.vitals.curve_files import Outbox
from runtelemetry.agent.vitals.event_reader import samples_in
from runtelemetry.agent.vitals.signs import Signs
from runtelemetry.contract.settings import Health
from runtelemetry.contract.vitals import Vitals
from runtelemetry.runs.signatures import explain
from testkit.fakes import console

SEEDS = [
    *(b"".join(make(step) for step in (1, 2, 2, 300)) for make in console.STEP_LINES + console.BARS),
    b"Epoch 2/3\n" + console.keras(299) + console.keras(300, "nan") + b"\n",
    b"".join(console.marked(step) + console.hugging_face(step) for step in (10, 20, 30)),
    b"epoch 1 step 9/10 loss=1e999\nepoch 2 step 1/10 loss: tensor(2.5)\neval step 11 loss 3\nsaving\n",
    console.TRACEBACK,
    *console.STACKS,
]


def saved(state):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=type(state))


def check(data):
    reader, signs, outbox, drawn = ConsoleReader(), Signs(0), Outbox(), {}
    size, has_begun_again = 1 + len(data) // 5, False
    for start in range(0, len(data), size):
        news = reader.feed(data[start : start + size])
        if news.begins_again:
            assert not has_begun_again, "only the first line can be taken back"
            drawn, has_begun_again = {}, True
        for step, values in news.samples:
            for tag in values if step is not None else ():
                assert step > drawn.get(tag, -1), "curves only go forward"
                drawn[tag] = step
        signs.take_console(news, start)
        outbox.add(news.samples, start)
        reader, signs = saved(reader), saved(signs)
    written = parse(outbox.data)
    assert written.obstacle is None
    signs.take_events(samples_in([*written.payloads, data]), len(data))
    msgspec.json.decode(msgspec.json.encode(saved(signs).vitals(Health(), 1e4)), type=Vitals | None)
    evidence = explain(data.decode(errors="replace"), raised=True)
    assert len(msgspec.json.encode(evidence)) < 40_000
