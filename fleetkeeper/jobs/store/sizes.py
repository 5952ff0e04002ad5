"""What a pool's sets and nodes offer, as this process last saw it. Every heartbeat that has room needs it."""

import math
from collections.abc import Mapping
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from fleetkeeper.config import Pool, SetConfig
from fleetkeeper.control.app import App
from fleetkeeper.control.checkin.tokens import Caller
from fleetkeeper.control.store import storage
from fleetkeeper.control.store.fleet import FleetStore
from fleetkeeper.control.store.nodes import load_node
from fleetkeeper.control.store.sets import list_sets
from fleetkeeper.core.cloud import Vm
from fleetkeeper.core.resources import Resources
from fleetkeeper.core.sets import SetState
from fleetkeeper.jobs.rules.protocol import Call
from fleetkeeper.jobs.rules.supply import Offer, PoolSummary, Supply, capacity

SUMMARY = "summary"
_SETS_MAX_AGE = 30.0
_SUMMARY_MAX_AGE = 5.0

_caches: "WeakKeyDictionary[FleetStore, dict[str, SizeCache]]" = WeakKeyDictionary()


class SizeCache:
    def __init__(self, pool_name: str) -> None:
        self._name = pool_name
        self._sets: dict[str, SetState] = {}
        self._read_for: tuple[SetConfig, ...] = ()
        self._vms: dict[tuple[str, str], Vm] = {}
        """VMs by vmId and the agent's session. A resize reboots the VM, and so starts a new session."""
        self._summary = PoolSummary()
        self._sets_at = self._summary_at = -math.inf

    @staticmethod
    def of(app: App, pool: str) -> "SizeCache":
        return _caches.setdefault(app.fleet, {}).setdefault(pool.lower(), SizeCache(pool))

    async def sets(self, app: App, pool: Pool, *, fresh: bool = False) -> dict[str, SetState]:
        """The sets' states, read again when `pool` changes so that its `cpus` meet current sizes."""
        if fresh or pool.scale_sets != self._read_for or not 0 <= app.now() - self._sets_at < _SETS_MAX_AGE:
            self._sets, self._sets_at, self._vms = await list_sets(app, self._name), app.now(), {}
            self._read_for = pool.scale_sets
        return self._sets

    async def summary(self, app: App, *, fresh: bool = False) -> PoolSummary:
        if fresh or not 0 <= app.now() - self._summary_at < _SUMMARY_MAX_AGE:
            stored = await storage.load(app.tables, storage.JOBS, self._name.lower(), SUMMARY, PoolSummary)
            self.saw_summary(stored.value if stored else PoolSummary(), app.now())
        return self._summary

    def saw_summary(self, summary: PoolSummary, now: float) -> None:
        self._summary, self._summary_at = summary, now

    async def supply(self, app: App, pool: Pool) -> Supply:
        return Supply(_offers(pool, await self.sets(app, pool)), await self.summary(app), app.now())

    async def fleet_size(self, app: App, pool: Pool) -> int:
        return sum(state.spec.capacity or 0 for state in (await self.sets(app, pool)).values() if state.spec)

    async def offer_of(self, app: App, caller: Caller, call: Call) -> Offer:
        """The calling node's own size, which differs from its set's after a resize or in a mix."""
        state = (await self.sets(app, caller.pool, fresh=caller.set_key not in self._sets)).get(
            caller.set_key
        )
        vm = self._vms.get((caller.vm_id, call.session))
        if vm is None and (node := await load_node(app, self._name, caller.vm_id)):
            vm = self._vms[caller.vm_id, call.session] = node.value.vm
        entry = caller.pool.find_set(caller.set_key)
        if not (vm and entry and state and state.spec):
            return Offer(Resources(), True, caller.set_key)
        size = state.size_of(entry, vm)
        return Offer(replace(capacity(size), cpus=size.cpus or call.cpus), state.is_spot(vm), caller.set_key)


def _offers(pool: Pool, sets: Mapping[str, SetState]) -> list[Offer]:
    """Each size that a new VM may have, in those of the pool's sets that have been read."""
    return [
        Offer(capacity(size), spot, entry.ref.key)
        for entry in pool.scale_sets
        if (state := sets.get(entry.ref.key)) and state.spec
        for size, spot in state.kinds_offered(entry)
    ]
