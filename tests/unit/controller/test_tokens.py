import asyncio

from runtelemetry.contract import names
from runtelemetry.controller.check_in.tokens import BusyError, Caller, Tokens


class SlowApi:
    """Vouches for any token, as the pod of that name."""

    reviews = 0

    async def create(self, _path, review):
        self.reviews += 1
        await asyncio.sleep(0)
        extra = {
            f"authentication.kubernetes.io/pod-{key}": [review["spec"]["token"]] for key in ("name", "uid")
        }
        user = {"username": "system:serviceaccount:research:default", "extra": extra}
        return {"status": {"authenticated": True, "audiences": [names.TOKEN_AUDIENCE], "user": user}}


def test_a_crowd_is_turned_away_while_known_pods_are_heard():
    api = SlowApi()

    async def scenario():
        tokens = Tokens(api)
        await tokens.caller("known")
        crowd = [*(f"new-{number}" for number in range(1000)), "known"]
        return await asyncio.gather(*map(tokens.caller, crowd), return_exceptions=True)

    *crowd, known = asyncio.run(scenario())
    heard = [each for each in crowd if not isinstance(each, BusyError)]
    assert known == Caller("research", "known", "known")
    assert 0 < len(heard) == api.reviews - 1 < 100
