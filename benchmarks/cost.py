"""The monthly bill for Fleetkeeper itself, from executions, calls and log lines counted in the simulator.

The load is one pool that is busy all month with CI jobs of 5 to 15 minutes, whose nodes check in.
Another load is the pools that `fleetkeeper github connect` writes, with no job to run.
The host and its meter are those of `simulator.hosting.FLEX`.

The prices of Flex are from Microsoft's pages. The others agree with third parties' copies of Azure's price
list. Cold starts are not billed. Each queue is polled once a second, even while its function has no instance.
Left out are stored data, Event Grid, Key Vault, the alert on dropped events, further time series of alerts,
the timers' leases, metrics, private endpoints, batch jobs and NAT gateways.
"""

import json
import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from unittest.mock import patch

from benchmarks import github
from fleetkeeper.config.runner_pools import SIZES, runner_pool
from fleetkeeper.control.store import storage
from fleetkeeper.local.bundle import ROOT
from fleetkeeper.simulator.clock import now, run_virtual
from fleetkeeper.simulator.hosting import WARM
from fleetkeeper.simulator.world import World
from fleetkeeper.sources.http import Api

MONTH = 730 * 3600
MEMORY_GB = 2

_COUNTED_FOR = 840
"""This many seconds hold a whole number of ticks, and of rounds of calls at either pace."""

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

TARGETS = {0: 9, 10: 15, 200: 45, 2000: 250}
"""Dollars, by the number of busy nodes, with default settings."""
_SET_SIZE = 500
_REPOSITORIES = 20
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


async def measure(nodes: int, *, spot: bool = False, seconds: float = _COUNTED_FOR) -> Usage:
    async with World() as world:
        sizes = [min(_SET_SIZE, nodes - start) for start in range(0, nodes, _SET_SIZE)] or [0]
        sets = [world.add_set(f"linux-{number}", size, spot=spot) for number, size in enumerate(sizes)]
        ci = world.add_ci("linux", *sets)
        pool = {"mode": "manage", "demand": {"type": "push"}, "busy": "check-in"}
        await world.configure(
            linux=pool | {"scale_sets": [each.id for each in sets], "max_nodes": nodes or 1}
        )
        ci.sustain(nodes, lambda: world.rng.uniform(300, 900))
        await world.run_for(450)  # Until jobs end at their steady rate.
        usage = await _count(world, seconds)
        if len(ci.running) < 0.9 * nodes or world.host.errors:
            raise RuntimeError(f"the pool was not working: {len(ci.running)} jobs ran, {world.host.errors}")
        return usage


async def measure_idle_github(pools: int) -> Usage:
    """Every repository was pushed to that day, so each is polled for jobs whose webhook was lost."""
    organization = github.Organization(github.WORKLOADS[0])
    for name in organization.names[_REPOSITORIES:]:
        del organization.github.repositories[name]
    played = organization.config.pools[github.POOLS[0]].demand
    login = played.model_dump(include={"address", "owner", "app", "webhook_secret"})
    with patch.object(Api, "_exchange", organization.exchange):
        async with World(settings=dict(organization.app.settings)) as world:
            for size in SIZES[:pools]:
                world.add_machines(size.label)
            await world.configure(
                None, **{size.label: runner_pool(size, 10, login) for size in SIZES[:pools]}
            )
            await world.run_for(450)
            usage = await _count(world, _COUNTED_FOR)
            troubles = [why.text for pool in (await world.status()).pools.values() for why in pool.why]
            if troubles or world.host.errors:
                raise RuntimeError(f"the pools were not at ease: {troubles}, {world.host.errors}")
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


def _print_table(heading: str, columns: dict[str, dict[str, str]]) -> None:
    print(f"| {heading} | {' | '.join(columns)} |")
    print("|---" + "|--:" * len(columns) + "|")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(column[row] for column in columns.values())} |")
    print()


def main() -> None:
    """Print Markdown tables, and the verdict on each target."""
    usages = {nodes: run_virtual(measure(nodes)) for nodes in TARGETS}
    columns = {f"{nodes:,}": _column(nodes, usage) for nodes, usage in usages.items()}
    columns["200, spot"] = _column(200, run_virtual(measure(200, spot=True)))
    _print_table("Busy nodes", columns)
    idle = {str(pools): _column(0, run_virtual(measure_idle_github(pools))) for pools in (1, len(SIZES))}
    _print_table("Idle GitHub pools", idle)
    for nodes, most in TARGETS.items():
        met = sum(bill(usages[nodes]).values()) <= most
        print(f"At {nodes:,} nodes, the target of ${most:,.2f} is {'met' if met else 'missed'}.")


if __name__ == "__main__":
    main()
