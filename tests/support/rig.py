"""A pool whose scheduler is under test, with the scheduler's side driven by hand.

Subclasses supply `answer`, `config` and the verbs `join`, `submit`, `finish`, `take_offline`, `is_open`,
`is_registered` and `power_off`.
"""

import random
import time
import uuid
from contextlib import asynccontextmanager

from fleetkeeper import assembly
from fleetkeeper.config import Pool
from fleetkeeper.control.ports import ANY
from fleetkeeper.control.store import rows, storage
from fleetkeeper.control.store.nodes import write_of
from fleetkeeper.core.cloud import ScaleSet, Size, Vm
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Incarnation
from fleetkeeper.core.sets import SetState
from fleetkeeper.simulator.cloud import ENDPOINT
from fleetkeeper.simulator.storage import MemoryBlobs, MemoryQueues, MemoryTables
from tests.support.front import Front

SET_ID = "/subscriptions/s/resourceGroups/ci/providers/Microsoft.Compute/virtualMachineScaleSets/linux"
TOKEN = "FLEETKEEPER_SECRET_TOKEN"
SIZE = Size("Standard_D2s_v5", 2, 8, architecture="x64")


class WithStoredNodes:
    """A scheduler that finds the rig's nodes in storage, where a pass would have left them."""

    def __init__(self, rig, scheduler):
        self._rig, self._scheduler = rig, scheduler
        self.demand = scheduler.demand

    def __getattr__(self, verb):
        async def call(node):
            writes = [write_of(each, ANY) for each in self._rig.nodes]
            await storage.write_all(self._rig.app.tables, storage.POOLS, rows.partition("ci"), writes)
            return await getattr(self._scheduler, verb)(node)

        return call


class Rig:
    token = "s3cret-token"
    name = "ci"

    def __init__(self):
        self.front = Front(self.answer)
        self.nodes = []
        self.machines = []
        """Stand-ins for nodes, each the home of a worker that was added under a name of its own."""
        self.skew = 0.0
        self.settings = {TOKEN: self.token}
        self._rng = random.Random(0)

    def now(self):
        return time.time() + self.skew

    @asynccontextmanager
    async def running(self):
        async with self.front.serving():
            self.app = assembly.assemble(
                tables=MemoryTables(),
                queues=MemoryQueues(self.now),
                blobs=MemoryBlobs(),
                arm_endpoint=ENDPOINT,
                now=self.now,
                settings=self.settings,
            )
            self.configure()
            spec = ScaleSet(id=SET_ID, region="eastus", size=SIZE.name)
            address = storage.POOLS, rows.partition("ci"), rows.SET + self.pool.scale_sets[0].ref.key
            await storage.save(
                self.app.tables, *address, SetState(spec=spec, sizes={SIZE.name.lower(): SIZE}), None
            )
            yield self
            await assembly.close(self.app)

    def configure(self, pool=None, **demand):
        demand = {**self.config(), "address": self.front.address, "token": TOKEN, **demand}
        self.pool = Pool.model_validate(
            {"scale_sets": [SET_ID], "mode": "manage", "max_nodes": 500, "demand": demand, **(pool or {})}
        )

    def scheduler(self):
        """A new one each time, as for each pass and action."""
        return WithStoredNodes(
            self, self.app.schedulers[self.pool.demand.type](self.app, self.name, self.pool)
        )

    async def demand(self):
        self.skew += 30
        return await self.scheduler().demand(self.nodes)

    async def waiting(self):
        return sum(work.count for work in (await self.demand()).waiting)

    def vm(self, number=None):
        """A new VM in the pool, whose worker has not joined. A used number gives a used name."""
        number = len(self.nodes) if number is None else number
        vm_id = str(uuid.UUID(int=self._rng.getrandbits(128)))
        vm = Vm(
            vm_id=vm_id, instance_id=str(number), name=f"linux_{number}", computer_name=f"linux{number:06X}"
        )
        self.nodes.append(
            Node(vm=vm, set_key=self.pool.scale_sets[0].ref.key, incarnation=Incarnation(self.now()))
        )
        return self.nodes[-1]

    async def worker(self):
        node = self.vm()
        await self.join(node)
        return node

    async def close(self, node):
        """Whether the node is vouched for, once it has been asked as often as its scheduler needs."""
        return await self.scheduler().close(node)

    def update(self, node):
        self.nodes[:] = [node if known.id == node.id else known for known in self.nodes]
        return node
