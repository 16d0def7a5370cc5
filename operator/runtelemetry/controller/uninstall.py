"""The last step of an uninstall: with no controller, a finalizer would block a namespace's deletion."""

import asyncio

from runtelemetry import kube, logs
from runtelemetry.controller.retry import persistently
from runtelemetry.controller.state.resources import key_of
from runtelemetry.controller.vertex import finalizer


def main() -> None:
    logs.configure()
    asyncio.run(persistently("release the finalizers", _release_all))


async def _release_all() -> None:
    async with kube.connect() as api:
        async for body in api.items(kube.resources_path()):
            await finalizer.hold(api, key_of(body), body["metadata"].get("finalizers", ()), wanted=False)
