"""The real product on the simulated cloud, in virtual time, with every invariant watched.

Build a `World` inside `clock.run_virtual`. Times given to it and by it are seconds since the start.
"""

import asyncio
import base64
import json
import logging
import random
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Self

from fleetkeeper.config import Config
from fleetkeeper.config.parse import parse_config
from fleetkeeper.control.operator.configure import apply_config
from fleetkeeper.control.status import status
from fleetkeeper.core.status import Status
from fleetkeeper.settings import CLIENT_ID
from fleetkeeper.simulator.batch.pool import Batch
from fleetkeeper.simulator.ci import Ci
from fleetkeeper.simulator.clock import EPOCH, Tasks, now
from fleetkeeper.simulator.cloud import ENDPOINT, FLEETKEEPER, Cloud, Faults, ScaleSet, Switches, Timings
from fleetkeeper.simulator.cloud.events import app_id
from fleetkeeper.simulator.cloud.standalone import MachinePool, MachineSwitches
from fleetkeeper.simulator.guests import Guests
from fleetkeeper.simulator.host import Host, is_expected, queue_for_event
from fleetkeeper.simulator.hosting import FLEX, Hosting
from fleetkeeper.simulator.instance import HostFaults, Instance, Surroundings
from fleetkeeper.simulator.invariants import Invariants
from fleetkeeper.simulator.journal import Journal
from fleetkeeper.simulator.links import HostLink
from fleetkeeper.simulator.scheduler import CiScheduler
from fleetkeeper.simulator.storage import MemoryBlobs, MemoryQueues, MemoryTables
from fleetkeeper.simulator.table_load import TableLoad

APP_URL = "https://fleetkeeper.invalid"
"""Where VMs are told to call back. Nothing connects to it."""


class _Swallowed(logging.Handler):
    """Collects the unexpected exceptions that the product logs and carries on from."""

    def __init__(self, errors: list[Exception]) -> None:
        super().__init__(logging.WARNING)
        self._errors = errors

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, Exception) and not is_expected(error):
            self._errors.append(error)


class World:
    def __init__(
        self,
        seed: int = 0,
        *,
        switches: Switches | None = None,
        timings: Timings | None = None,
        faults: Faults | None = None,
        hosting: Hosting | None = None,
        settings: dict[str, str] | None = None,
    ) -> None:
        hosting = hosting or FLEX
        self.seed = seed
        self.rng = random.Random(f"{seed}/world")
        """For the story's own choices. Nothing inside the world draws on it."""
        self.cloud = Cloud(seed, switches=switches, timings=timings, faults=faults)
        self.add_set, self.add_node_pool = self.cloud.add_set, self.cloud.aks.add_node_pool
        self.tables, self.queues, self.blobs = MemoryTables(), MemoryQueues(now), MemoryBlobs()
        self.table_load = TableLoad(hosting.tables)
        self.journal, self.host_faults, self.tasks = Journal(), HostFaults(), Tasks()
        around = Surroundings(
            cloud=self.cloud,
            tables=self.tables,
            queues=self.queues,
            blobs=self.blobs,
            journal=self.journal,
            settings={CLIENT_ID: app_id(FLEETKEEPER)} | (settings or {}),
            rng=random.Random(f"{seed}/host"),
            faults=self.host_faults,
            storage_latency=hosting.storage_latency,
            table_load=self.table_load,
        )
        self._around = around
        self.hooks, self._schedulers = around.hooks, around.schedulers
        self.app = Instance(around, sheltered=True).app()
        """For calling use cases directly: it is never slow, down or killed."""
        self.host = Host(around, hosting)
        self.guests = Guests(self.cloud)
        self.invariants = Invariants(around, self.host, self.guests)
        self.cis: dict[str, Ci] = {}
        self.batches: dict[str, Batch] = {}
        self.cloud.events.subscribers.append(self.send_event)
        self._swallowed = _Swallowed(self.host.errors)

    async def __aenter__(self) -> Self:
        logging.getLogger("fleetkeeper").addHandler(self._swallowed)
        asyncio.get_running_loop().set_exception_handler(self._loop_error)
        return self

    async def __aexit__(self, *error: object) -> None:
        logging.getLogger("fleetkeeper").removeHandler(self._swallowed)
        await self.tasks.close()
        for ci in self.cis.values():
            await ci.close()
        for batch in self.batches.values():
            await batch.close()
        await self.host.close()

    @property
    def time(self) -> float:
        return now() - EPOCH

    def add_machines(self, pool: str, switches: MachineSwitches | None = None, **network: Any) -> MachinePool:
        """Deploy a group and a network for `machines` pools, and return the VMs that this pool will have.

        Call it before time passes. `network` is for `Standalone.add_pool`.
        """
        standalone = self.cloud.standalone
        standalone.switches = switches or standalone.switches
        machines = standalone.add_pool(pool, **network)
        settings = self._around.settings
        if missing := {
            k: v for k, v in machines.app_settings(ENDPOINT, APP_URL).items() if k not in settings
        }:
            settings.update(missing)
            self.app = Instance(self._around, sheltered=True).app()
        return machines

    def add_ci(self, pool: str, *scale_sets: ScaleSet) -> Ci:
        """Put workers on these sets. They check in and push demand if the pool is configured so."""
        ci = self.cis[pool] = Ci(HostLink(self.host), pool, seed=self.seed)
        self.guests.staff(scale_sets, ci.hire)
        self._brief_cis()
        return ci

    def stand_in_for(self, demand_type: str) -> None:
        """Have each pool's CI play this kind of scheduler."""
        self._schedulers[demand_type] = lambda app, name, pool: CiScheduler(self.cis[name.lower()], pool)

    def add_batch(self, pool: str, *scale_sets: ScaleSet) -> Batch:
        """Put agents on these sets, for a pool with demand `jobs`."""
        batch = self.batches[pool] = Batch(self.host, self.app, pool, self.seed)
        self.guests.staff(scale_sets, batch.hire)
        return batch

    async def configure(self, config: Config | None = None, /, **pools: dict[str, Any]) -> None:
        """Apply a whole configuration, or one made of these pools."""
        await apply_config(self.app, config or parse_config(json.dumps({"pools": pools})))
        self._brief_cis()

    async def status(self) -> Status:
        return await status(self.app)

    def send_event(self, body: bytes) -> None:
        self.tasks.spawn(self.queues.send(queue_for_event(body), base64.b64encode(body).decode()))

    async def run_for(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def run_until(self, time: float) -> None:
        await asyncio.sleep(time - self.time)

    async def wait_for(self, condition: Callable[[], object], by: float, step: float = 1) -> float:
        """Run until the condition holds, and return the time. It is an error to reach `by` first."""
        while not condition():
            if self.time >= by:
                raise AssertionError(f"The condition still did not hold at {by:g} s.")
            await asyncio.sleep(min(step, max(by - self.time, 0.001)))
        return self.time

    async def problems(self) -> list[str]:
        """Broken invariants and limits, unexpected exceptions and miscounted tasks. Ask once, at the end."""
        await self.invariants.check_history(self.app)
        limits: Sequence[str] = (*self.tables.refusals, *self.queues.refusals, *self.blobs.refusals)
        crashes = ("".join(traceback.format_exception(error)).rstrip() for error in self.host.errors)
        return [
            *map(str, self.invariants.violations),
            *(f"A storage limit was broken: {limit}" for limit in dict.fromkeys(limits)),
            *dict.fromkeys(crashes),
            *[line for batch in self.batches.values() for line in await batch.problems()],
        ]

    def _brief_cis(self) -> None:
        for name, pool in self.invariants.policies.pools().items():
            if ci := self.cis.get(name) or self.cis.get(name.lower()):
                ci.follow(
                    checks_in=pool.reports and pool.demand.type not in self._schedulers,
                    pushes=pool.demand.type == "push",
                )

    def _loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if isinstance(error, Exception) and not is_expected(error):
            self.host.errors.append(error)
