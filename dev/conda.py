"""`python -m dev.conda PACKAGE PREFIX` installs one conda-forge package.

It is a process of its own because rattler's threads can crash an interpreter that is shutting down.
"""

import asyncio
import os
import sys

import rattler

from dev import CACHE


async def install(package: str, prefix: str) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=CACHE / "conda" / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=CACHE / "conda" / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
    os._exit(0)
