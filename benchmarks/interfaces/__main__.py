"""`python -m benchmarks.interfaces [--fleet NAME] [--part NAME] [--matching REGEX]`"""

import argparse
import asyncio
import re

from benchmarks.interfaces import commands, routes, start_up, views
from benchmarks.interfaces.fleet import LARGE, SMALL, Size
from benchmarks.interfaces.server import Cost, serving

_SIZES = {size.name: size for size in (SMALL, LARGE)}
_PARTS = {"views": views.measure, "commands": commands.measure, "routes": routes.measure}
"""The routes come last, because the last of them detach every pool."""
_START_UP = "start-up"
_COLUMNS = ("total ms", "client", "app", "storage", "requests", "calls", "rows read", "KB read", "KB sent")
_SLOWEST_SHOWN = 10


def _print_row(name: str, cost: Cost) -> None:
    seconds = (cost.seconds, cost.client_cpu, cost.app_cpu, cost.storage_wait)
    figures = (
        *(each * 1000 for each in seconds),
        *(cost.requests, cost.storage_calls, cost.rows_read),
        *(cost.bytes_read / 1000, cost.bytes_sent / 1000),
    )
    print(*(f"{figure:9,.0f}" for figure in figures), "", name, flush=True)


async def _measure(size: Size, parts: list[str], pattern: re.Pattern[str]) -> None:
    print(f"\nThe {size.name} fleet: {len(size.pools)} pools, {sum(size.pools):,} nodes, {size.days} days.")
    costs = {}
    async with serving(size) as server:
        if _START_UP in parts and size is SMALL:
            print(await start_up.measure(server))
        print(*(f"{column:>9}" for column in _COLUMNS))
        for part in filter(parts.__contains__, _PARTS):
            async for name, cost in _PARTS[part](server, lambda name: bool(pattern.search(name))):
                costs[name] = cost
                _print_row(name, cost)
    print("The slowest were:")
    for name in sorted(costs, key=lambda name: -costs[name].seconds)[:_SLOWEST_SHOWN]:
        _print_row(name, costs[name])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces")
    parser.add_argument("--fleet", action="append", choices=_SIZES, help="By default, both.")
    parser.add_argument("--part", action="append", choices=[_START_UP, *_PARTS], help="By default, all.")
    parser.add_argument("--matching", type=re.compile, default="", help="Measure only names that match.")
    options = parser.parse_args()
    for name in options.fleet or _SIZES:
        asyncio.run(_measure(_SIZES[name], options.part or [_START_UP, *_PARTS], options.matching))
    print()
    for names, reason in (commands.LEFT_OUT | routes.LEFT_OUT).items():
        print(f"Left out: {', '.join(names)} ({reason}).")


if __name__ == "__main__":
    main()
