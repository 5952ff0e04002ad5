"""A world under a scenario's names, and the record that measures are read from."""

from collections import Counter, defaultdict
from typing import NamedTuple

from fleetkeeper.control.ports import acting
from fleetkeeper.core.status import PoolStatus
from fleetkeeper.simulator.batch.audit import Tally, tally
from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import Call, ScaleSet, Vm, Watcher
from fleetkeeper.simulator.cloud.wire import StopCause
from fleetkeeper.simulator.instance import CURRENT, Invocation
from fleetkeeper.simulator.world import World


class Census(NamedTuple):
    """A set's VMs that are up, just after one has started or stopped."""

    at: float
    scale_set: ScaleSet
    working: int
    broken: int


class Listing(NamedTuple):
    at: float
    scale_set: ScaleSet
    exact: bool
    """The pass that made it reported just as many models as were in use."""


class Stage(Watcher):
    def __init__(self, world: World) -> None:
        self.world, self.cloud = world, world.cloud
        self.sets: dict[str, ScaleSet] = {}
        """By their names in the configuration."""
        self.pools: dict[str, list[ScaleSet]] = {}
        self.model_changes: list[tuple[float, ScaleSet, bool]] = []
        """Each attempt from outside, and whether Azure accepted it."""
        self.censuses: list[Census] = []
        self.listings: list[Listing] = []
        self.statuses: dict[str, PoolStatus] = {}
        self.tallies: dict[str, Tally] = {}
        self._up: Counter[tuple[ScaleSet, bool]] = Counter()
        self._models: defaultdict[Invocation | None, dict[ScaleSet, int]] = defaultdict(dict)
        self.cloud.watchers.append(self)
        world.journal.on_pass.append(self._passed)

    async def count_tasks(self) -> None:
        """Bring `tallies` up to date."""
        for name, batch in self.world.batches.items():
            self.tallies[name] = await tally(self.world.app, batch.job_ids)

    def vm_started(self, vm: Vm) -> None:
        self._count(vm, 1)

    def vm_stopped(self, vm: Vm, cause: StopCause, caller: str) -> None:
        self._count(vm, -1)

    def call_answered(self, call: Call) -> None:
        invocation, lists = CURRENT.get(), call.kind in ("list_vms", "list_flexible_vms")
        if lists and call.scale_set and not call.error and invocation and not acting.get():
            if invocation not in self._models:
                invocation.task.add_done_callback(lambda _: self._models.pop(invocation, None))
            self._models[invocation].setdefault(call.scale_set, call.scale_set.models_in_use)

    def _count(self, vm: Vm, change: int) -> None:
        scale_set = vm.scale_set
        self._up[scale_set, vm.disk.broken is not None] += change
        self.censuses.append(Census(now(), scale_set, self._up[scale_set, False], self._up[scale_set, True]))

    def _passed(self, pool: str, status: PoolStatus) -> None:
        self.statuses[pool] = status
        listed = self._models.pop(CURRENT.get(), {})
        for reported in status.scale_sets.values():
            scale_set = self.cloud.find(reported.id)
            if scale_set and scale_set in listed:
                exact = reported.models.at_least == reported.models.at_most == listed[scale_set]
                self.listings.append(Listing(now(), scale_set, exact))
