"""Puts a configuration in force, and carries operators' pauses, overrides and drains over to it."""

import asyncio

from msgspec.structs import replace

from fleetkeeper.common.errors import StateConflict
from fleetkeeper.config import Config, Pool
from fleetkeeper.config.parse import normalised_json
from fleetkeeper.config.sets import MachinesSet
from fleetkeeper.control.app import App
from fleetkeeper.control.operator.leases import holding_leases
from fleetkeeper.control.operator.safeguards import check_change, find_pool, pools_to_check
from fleetkeeper.control.store.fleet import Fleet, FleetRecord, Override
from fleetkeeper.control.wake import wake


async def apply_config(app: App, config: Config, after: int = 0) -> Fleet:
    """Store the configuration, unless a safeguard forbids the change, and wake every pool.

    The new revision's number is above both the one in force and `after`.
    """
    config = app.fleet.as_deployed(config)
    for name, pool in config.pools.items():
        for entry in pool.scale_sets:
            if isinstance(entry, MachinesSet):
                entry.machines.place(f"pools.{name}.machines")
    text = normalised_json(config)
    before = await app.fleet.read_to_replace()
    earlier_pools = dict.fromkeys((*before.record.retired, *before.pools))
    retired = tuple(name for name in earlier_pools if find_pool(config, name) is None)

    def with_new_config(record: FleetRecord) -> FleetRecord:
        # The safeguards were checked against `before`, and say nothing of pools that were added since.
        if record.config not in (before.record.config, text):
            raise StateConflict(
                "Another configuration was applied meanwhile. Nothing was changed; try again."
            )
        return replace(
            record,
            config=text,
            revision=max(record.revision, after) + 1,
            retired=retired,
            overrides=_carried_overrides(record.overrides, before.config, config),
        )

    # Without the leases, a pass could buy a VM or close a worker between the check and the change.
    async with holding_leases(app, pools_to_check(app, before, config)):
        await check_change(app, before, config)
        fleet = await app.fleet.change(with_new_config, mends=True)
    await asyncio.gather(*(wake(app, name) for name in (*fleet.pools, *retired)))
    return fleet


def _carried_overrides(overrides: dict[str, Override], old: Config, new: Config) -> dict[str, Override]:
    """Return the overrides under the pools' new spellings."""
    spellings = {name.lower(): name for name in new.pools}
    return {
        spellings.get(name.lower(), name): _carried(override, old.pools.get(name), find_pool(new, name))
        for name, override in overrides.items()
    }


def _carried(override: Override, old: Pool | None, new: Pool | None) -> Override:
    """A removed pool's pause and sizes are kept for its return. A drain ends with what it drained."""
    if old is None or new is None:
        return override.without_drains()
    caps = {}
    for old_set in old.scale_sets:
        new_set = new.find_set(old_set.ref.key)
        if new_set is not None and old_set.label in override.set_max_nodes:
            caps[new_set.label] = override.set_max_nodes[old_set.label]
    draining_sets = tuple(key for key in override.draining_sets if new.find_set(key) is not None)
    return replace(override, set_max_nodes=caps, draining_sets=draining_sets)
