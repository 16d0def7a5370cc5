import asyncio

from runtelemetry.webhook.reads import SharedReads


class SlowApi:
    """Answers with what it held when the read began."""

    def __init__(self):
        self.version, self.reads = 0, 0
        self.started, self.may_answer = asyncio.Event(), asyncio.Event()

    async def get(self, path):
        self.reads += 1
        seen = self.version
        self.started.set()
        await self.may_answer.wait()
        return seen


def test_a_burst_shares_reads_and_nobody_gets_one_that_began_before_it_arrived():
    async def scenario():
        api = SlowApi()
        reads = SharedReads(api)
        early = asyncio.create_task(reads.get("/x"))
        await api.started.wait()
        api.version = 1
        late = asyncio.gather(*(reads.get("/x") for _ in range(100)))
        await asyncio.sleep(0)
        api.may_answer.set()
        return await early, set(await late), api.reads

    assert asyncio.run(scenario()) == (0, {1}, 2)
