"""The monthly bill for Fleetkeeper itself, from executions, calls and log lines counted in the simulator.

The load is one pool that is busy all month with CI jobs of 5 to 15 minutes, whose nodes check in.
The host and its meter are those of `simulator.hosting.FLEX`.
docs/cost.md lists the prices, and what is assumed.
"""

import json
import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from fleetkeeper.control.store import storage
from fleetkeeper.local.bundle import ROOT
from fleetkeeper.simulator.clock import now, run_virtual
from fleetkeeper.simulator.hosting import WARM
from fleetkeeper.simulator.world import World

MONTH = 730 * 3600
MEMORY_GB = 2

# US dollars.
ON_DEMAND_GB_SECOND, FREE_GB_SECONDS = 0.000026, 100_000
EXECUTION, FREE_EXECUTIONS = 0.40 / 1e6, 250_000
READY_GB_SECOND, READY_ACTIVE_GB_SECOND = 0.000004, 0.000016
TABLE_CALL = 0.00036 / 1e4
QUEUE_CALL = 0.004 / 1e4
LOG_GB, FREE_LOG_GB = 2.30, 5
ALERTS = 1.50
"""One rule runs every 5 minutes."""

# Assumed, because the simulator has no Functions host.
BYTES_AROUND_A_LOG_LINE = 1000

CASES = [(0, "1m"), (10, "1m"), (200, "1m"), (2000, "1m"), (2000, "5m")]
TARGETS = {0: 15, 10: 67 / 2, 200: 190 / 2, 2000: 727 / 2}
"""Dollars, with the default `lost_after`."""
_SET_SIZE = 500
_HOST = json.loads((ROOT / "host.json").read_text(encoding="utf-8"))


@dataclass
class Usage:
    """What was counted in `seconds` of virtual time."""

    seconds: float
    billed: dict[str, list[float]] = field(default_factory=dict)
    """By scale group: the seconds of each instance."""
    executions: Counter[str] = field(default_factory=Counter)
    """By function."""
    calls: Counter[str] = field(default_factory=Counter)
    """By storage service."""
    log_bytes: int = 0

    def monthly(self, count: float) -> float:
        return count * MONTH / self.seconds


class _LogMeter(logging.Handler):
    def __init__(self, usage: Usage) -> None:
        super().__init__()
        self._usage = usage

    def emit(self, record: logging.LogRecord) -> None:
        self._usage.log_bytes += len(record.getMessage()) + BYTES_AROUND_A_LOG_LINE


async def measure(nodes: int, lost_after: str, seconds: float = 600) -> Usage:
    async with World() as world:
        sizes = [min(_SET_SIZE, nodes - start) for start in range(0, nodes, _SET_SIZE)] or [0]
        sets = [world.add_set(f"linux-{number}", size) for number, size in enumerate(sizes)]
        ci = world.add_ci("linux", *sets)
        pool = {"mode": "manage", "demand": {"type": "push"}, "busy": "check-in", "lost_after": lost_after}
        await world.configure(
            linux=pool | {"scale_sets": [each.id for each in sets], "max_nodes": nodes or 1}
        )
        ci.sustain(nodes, lambda: world.rng.uniform(300, 900))
        await world.run_for(450)  # Until jobs end at their steady rate.
        usage = await _count(world, seconds)
        if len(ci.running) < 0.9 * nodes or world.host.errors:
            raise RuntimeError(f"the pool was not working: {len(ci.running)} jobs ran, {world.host.errors}")
        return usage


async def _count(world: World, seconds: float) -> Usage:
    usage = Usage(seconds)
    began, invoked = now(), world.host.invoked.copy()
    before, log, meter = _storage_calls(world), logging.getLogger("fleetkeeper"), _LogMeter(usage)
    level = log.level
    log.addHandler(meter)
    log.setLevel(logging.INFO)
    try:
        await world.run_for(seconds)
    finally:
        log.removeHandler(meter)
        log.setLevel(level)
    usage.calls = _storage_calls(world) - before
    usage.executions = world.host.invoked - invoked
    usage.billed = {group.name: group.billed_seconds(began) for group in world.host.groups.values()}
    return usage


def _storage_calls(world: World) -> Counter[str]:
    calls: Counter[str] = Counter()
    for operation, count in (world.tables.counts + world.queues.counts).items():
        if "." in operation:
            calls[operation.split(".")[0]] += count
    return calls


def _functions(usage: Usage, always_ready: Collection[str]) -> float:
    """The first instance of an always-ready group is the one kept ready. It has no free grant."""
    ready = sum(sum(usage.billed[group][:1]) for group in always_ready)
    on_demand = sum(map(sum, usage.billed.values())) - ready
    free_executions = 0 if always_ready else FREE_EXECUTIONS
    return (
        max(0, MEMORY_GB * usage.monthly(on_demand) - FREE_GB_SECONDS) * ON_DEMAND_GB_SECOND
        + MEMORY_GB * usage.monthly(ready) * READY_ACTIVE_GB_SECOND
        + len(always_ready) * MEMORY_GB * MONTH * READY_GB_SECOND
        + max(0, usage.monthly(usage.executions.total()) - free_executions) * EXECUTION
    )


def _log_gb(usage: Usage) -> float:
    """Ours, and the two lines that the host adds per execution unless host.json quietens the function."""
    levels = _HOST["logging"]["logLevel"]
    host_lines = sum(
        2 * count
        for name, count in usage.executions.items()
        if levels.get(f"Function.{name}", levels["Function"]) == "Information"
    )
    return usage.monthly(usage.log_bytes + host_lines * BYTES_AROUND_A_LOG_LINE) / 1e9


def bill(usage: Usage, always_ready: Collection[str] = ()) -> dict[str, float]:
    hours, minutes, seconds = map(float, _HOST["extensions"]["queues"]["maxPollingInterval"].split(":"))
    polls = len(storage.TRIGGER_QUEUES) * MONTH / (3600 * hours + 60 * minutes + seconds)
    return {
        "Functions": _functions(usage, always_ready),
        "Tables": usage.monthly(usage.calls["tables"]) * TABLE_CALL,
        "Queues": (usage.monthly(usage.calls["queues"]) + polls) * QUEUE_CALL,
        "Logs and alerts": max(0, _log_gb(usage) - FREE_LOG_GB) * LOG_GB + ALERTS,
    }


def _column(nodes: int, usage: Usage) -> dict[str, str]:
    items = bill(usage)
    counts = {
        "Executions": usage.executions.total(),
        "Table calls": usage.calls["tables"],
        "Queue calls": usage.calls["queues"],
    }
    check_ins = usage.executions["check_in"] / max(nodes, 1) / usage.seconds * 60
    return {
        "Check-ins per node and minute": f"{check_ins:.1f}",
        **{f"{name}, millions": f"{usage.monthly(count) / 1e6:,.1f}" for name, count in counts.items()},
        "Logs, GB": f"{_log_gb(usage):.1f}",
        **{name: f"${dollars:,.2f}" for name, dollars in items.items()},
        "**Total**": f"**${sum(items.values()):,.2f}**",
        "Total with `http` always ready": f"${sum(bill(usage, ['http']).values()):,.0f}",
        "Total with `all` always ready": f"${sum(bill(usage, WARM.always_ready).values()):,.0f}",
    }


def main() -> None:
    """Print a Markdown table, and the verdict on each target."""
    usages = {case: run_virtual(measure(*case)) for case in CASES}
    columns = [_column(nodes, usage) for (nodes, _), usage in usages.items()]
    print(
        f"| Nodes, `lost_after` | {' | '.join(f'{nodes:,}, {lost_after}' for nodes, lost_after in CASES)} |"
    )
    print("|---" + "|--:" * len(CASES) + "|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")
    for nodes, most in TARGETS.items():
        met = sum(bill(usages[nodes, "1m"]).values()) <= most
        print(f"At {nodes:,} nodes, the target of ${most:,.2f} is {'met' if met else 'missed'}.")


if __name__ == "__main__":
    main()
