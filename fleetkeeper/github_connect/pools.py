"""Adds the runner pools to a configuration, and leaves the pools that it has as they are."""

import copy
import zlib
from collections.abc import Mapping
from typing import Any

from fleetkeeper.config.runner_pools import RunnerSize, runner_pool
from fleetkeeper.formats.machines import MachinesReport
from fleetkeeper.github_connect.target import Target

HIGHEST_CEILING = 200
"""However large the quotas are, a runaway workflow starts no more VMs of one size than this."""
CEILING_IF_UNKNOWN = 10
_LONGEST_NAME = 64

Json = dict[str, Any]


def ceiling(machines: MachinesReport) -> int:
    """A size that fits no quota still gets one node, so that its pool asks and `why` can name the quota."""
    if machines.at_once is None:
        return CEILING_IF_UNKNOWN
    return max(1, min(machines.at_once, HIGHEST_CEILING))


def pool_of(config: Json, target: Target, size: RunnerSize) -> str | None:
    """Return the name of the pool that runs the target's jobs with this size's label, if there is one."""
    for name, pool in config["pools"].items():
        if _serves(pool["demand"], target) and size.label in map(str.lower, pool["demand"]["labels"]):
            return str(name)
    return None


def connected_pools(config: Json, target: Target, private_key: str) -> list[Json]:
    """Return the target's pools that sign in with the App that this command manages."""
    return [
        pool
        for pool in config["pools"].values()
        if _serves(pool["demand"], target) and _uses_key(pool["demand"], private_key)
    ]


def with_runner_pools(
    config: Json,
    target: Target,
    machines: Mapping[RunnerSize, MachinesReport],
    demand: Json,
    *,
    changes: Json,
    fit_quotas: bool,
) -> Json:
    """Return the configuration with a pool for each size that the region has.

    New pools get `demand`. Those of an earlier run get only `changes`, and the ids of an App that was made or
    installed anew.
    """
    config = copy.deepcopy(config)
    pools, private_key = config["pools"], demand["app"]["private_key"]
    for pool in pools.values():
        if _uses_key(pool["demand"], private_key):
            pool["demand"]["app"] = demand["app"]
    earlier = connected_pools(config, target, private_key)
    for pool in earlier:
        pool["demand"] |= changes
    for size, report in machines.items():
        name = pool_of(config, target, size)
        if name is None and report.problem is None:
            pools[_free_name(pools, target, size)] = runner_pool(size, ceiling(report), demand)
        elif name and fit_quotas and pools[name] in earlier and report.at_once is not None:
            pools[name]["max_nodes"] = max(ceiling(report), _highest_floor(pools[name]))
    return config


def _highest_floor(pool: Json) -> int:
    """A configuration is refused if max_nodes is below the pool's min_nodes, or a schedule's."""
    return max(int(each.get("min_nodes") or 0) for each in (pool, *pool.get("schedules", ())))


def _serves(demand: Json, target: Target) -> bool:
    if demand["type"] != "github":
        return False
    if (demand["address"], demand["owner"].lower()) != (target.api, target.owner):
        return False
    if target.repository is None:
        return bool(demand["scope"] == "organization")
    return target.repository in map(str.lower, demand.get("repositories", ()))


def _uses_key(demand: Json, private_key: str) -> bool:
    return bool(demand.get("app", {}).get("private_key") == private_key)


def _free_name(pools: Json, target: Target, size: RunnerSize) -> str:
    """The label, unless another owner's pool or one of the user's own has that name."""
    taken = {name.lower() for name in pools}
    longer = f"{size.label}-{target.repository or target.owner}"
    unique = f"{size.label}-{zlib.crc32(f'{target.site}/{target}'.encode()):08x}"
    return next((name for name in (size.label, longer[:_LONGEST_NAME]) if name not in taken), unique)
