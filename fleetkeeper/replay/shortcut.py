"""What the planner decides for one scale set and jobs that each take a whole VM, worked out by counting.

The planner is too slow for a long trace. A test holds the two to the same results.
"""

from fleetkeeper.config import Pool
from fleetkeeper.core.reasons import Reason
from fleetkeeper.replay.fleet import Fleet
from fleetkeeper.replay.machines import Machine, Orders

_MOST_IN_A_SET = 1000


def can_count(pool: Pool) -> bool:
    return len(pool.scale_sets) == 1 and pool.max_hourly_cost is None


def by_counting(fleet: Fleet, minimum: int, spares: int) -> Orders:
    pool, now, scale_set = fleet.pool, fleet.now, fleet.sets[0]
    closings: dict[Machine, Reason] = {}
    for machine in fleet.parked:
        if now < machine.since + (pool.park_for or 0):
            break
        closings[machine] = "park_for"

    needed, serving = fleet.waiting + spares, fleet.busy + len(fleet.idle)
    coming = fleet.coming + (0 if scale_set.by_name else len(fleet.used_up))
    lacking = max(0, needed - len(fleet.idle) - coming, minimum - serving - coming)
    start = [machine for machine in fleet.parked if machine not in closings] if lacking else []
    start = sorted(start, key=lambda machine: (-machine.since, machine.number))[:lacking]
    limits = pool.max_nodes, scale_set.config.max_nodes, None if scale_set.by_name else _MOST_IN_A_SET
    ceiling = min(limit for limit in limits if limit is not None)
    buy = min(lacking - len(start), ceiling - scale_set.machines)

    if len(fleet.idle) > needed:
        staying = serving + (
            sum(machine.state == "reimaging" for machine in fleet.machines) if minimum else 0
        )
        best_first = sorted(fleet.idle, key=lambda m: (m.closed_for is not None, -m.born_at, m.number))
        for machine in reversed(best_first[needed:]):
            if staying > minimum and (machine.closed_for or now >= machine.since + scale_set.idle_timeout):
                is_clean = pool.max_jobs is None or not machine.jobs
                closings[machine] = "park" if pool.park_for is not None and is_clean else "scale_in"
                staying -= 1
    return Orders({scale_set: buy} if buy > 0 else {}, start, closings)
