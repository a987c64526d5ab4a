"""A script that installs one conda-forge package: `conda.py SPEC TARGET INDEX_CACHE PACKAGE_CACHE`.

It has a process of its own so that Ctrl-C ends a download at once, and so that the solver's
threads and memory don't outlast the fetch. Progress goes to stderr, a failure to stdout.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

import rattler


async def install(spec: str, target: Path, index_cache: Path, package_cache: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=index_cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, target, cache_dir=package_cache, show_progress=sys.stderr.isatty()
    )
    if sys.stderr.isatty():
        print(file=sys.stderr, flush=True)  # the last bar leaves its line unfinished


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # os._exit, because rattler's native threads may still call into a finalizing interpreter.
    try:
        asyncio.run(install(sys.argv[1], *map(Path, sys.argv[2:])))
    except Exception as error:  # rattler's errors share no base class
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
