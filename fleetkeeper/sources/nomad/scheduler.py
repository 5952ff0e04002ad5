"""Closes a client by eligibility, after which Nomad's leader refuses every plan that places work on it."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from fleetkeeper.control.app import App
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.ports import ANY, Write
from fleetkeeper.control.store import storage
from fleetkeeper.core.config import Pool
from fleetkeeper.core.config.schedulers.nomad import NomadDemand
from fleetkeeper.core.model.demand import Demand
from fleetkeeper.core.model.nodes import Node
from fleetkeeper.sources import matching, rows
from fleetkeeper.sources.http import Pause
from fleetkeeper.sources.nomad import constraints
from fleetkeeper.sources.nomad.api import NomadApi
from fleetkeeper.sources.nomad.capacity import Capacity, learn_offers
from fleetkeeper.sources.nomad.clients import Closure, Member, taken_offline
from fleetkeeper.sources.nomad.memory import Memory
from fleetkeeper.sources.nomad.queue import read_queue
from fleetkeeper.sources.nomad.unmatched import unmatched
from fleetkeeper.sources.nomad.waiting import Judge
from fleetkeeper.sources.nomad.wire import Allocation, Client
from fleetkeeper.sources.roster import Roster, Sizes, answers_to, written_off

_CLOSURE = "nomad-closed-"
_MEMORY = "nomad-memory"


class NomadScheduler:
    def __init__(self, app: App, pool_name: str, pool: Pool) -> None:
        assert isinstance(pool.demand, NomadDemand)
        self._app, self._name, self._pool, self._config = app, pool_name, pool, pool.demand
        self._partition = rows.pool_rows(pool_name)
        self._api = NomadApi(pool.demand, app.settings, Pause(app, pool.demand))
        self._clients: list[Client] | None = None
        self._listing = asyncio.Lock()
        self._roster: Roster | None = None

    async def demand(self, nodes: Sequence[Node]) -> Demand:
        app, roster = self._app, Roster(nodes)
        sizes = await Sizes.read(app, self._name, self._pool)
        sharing = await matching.pools_sharing(app, self._name, self._config)
        pools = {name: other for name, other in sharing.items() if other.region == self._config.region}
        before = await self._memory(self._name)
        async with self._api:
            clients = await self._api.clients()
            # Allocations come before the queue, so that work placed in between is not bought for again.
            allocations = await self._api.allocations()
            members = await self._members(roster, clients, allocations, sizes)
            queue = await read_queue(self._api, self._config, pools)
            memory = await self._learn(before, members, clients)
        self._clients, self._roster = clients, roster
        capacity = Capacity(self._config, memory, sizes, members, queue.groups)
        judge = Judge(self._config, memory, capacity, clients, allocations, app.now())
        demand = judge.demand(queue.groups)
        if (memory := replace(memory, refusals=judge.refusals)) != before:
            await storage.save(app.tables, *rows.address(self._name, _MEMORY), memory, ANY)
        others = {name: await self._memory(name) for name in pools if name != self._name and judge.ruled_out}
        unread = [f"{queue.unread:,} more jobs wait behind the oldest, and are not bought for yet."]
        return replace(
            demand,
            loads={member.node.id: capacity.load(member) for member in members},
            allocatable=capacity.offers,
            unmatched=unmatched(self._name, pools, others, queue, judge.ruled_out),
            remarks=(*unread * bool(queue.unread), *roster.strangers(c.name for c in clients if c.ready)),
        )

    async def close(self, node: Node) -> bool:
        if node.stopped:
            return True
        async with self._api:
            client, closure = await self._registration(node)
            if client is None or not client.ready:
                return written_off(node)
            if taken_offline(client, closure):
                return False
            await self._claim(node, client, closure)
            if client.eligible:
                await self._api.set_eligible(client, False)
            return not await self._api.work_on(client)

    async def reopen(self, node: Node) -> None:
        async with self._api:
            client, closure = await self._registration(node)
            if client and closure and closure.covers(client) and not taken_offline(client, closure):
                await self._api.set_eligible(client, True)
        await self._store(node, None)

    async def evict(self, node: Node) -> None:
        async with self._api:
            client, closure = await self._registration(node)
            if client and client.ready:
                if not taken_offline(client, closure):
                    await self._claim(node, client, closure)
                if client.eligible:
                    await self._api.set_eligible(client, False)
                work = await self._api.work_on(client)
                await together(self._api.move(each) for each in work if each.desired_status == "run")

    async def forget(self, node: Node) -> None:
        """Purging marks a client's allocations lost, so it is kept for clients that are surely dead."""
        closure = await self._closure(node)
        wiped = closure if closure and (node.gone or closure.born_at != node.born_at) else None
        async with self._api:
            for client in await self._named(node):
                unclaimed = node.gone and self._roster and not self._roster.find(client.name)
                if unclaimed or client.status == "down" or (wiped and wiped.covers(client)):
                    await self._api.purge(client)
        if wiped:
            await self._store(node, None)

    async def _members(
        self, roster: Roster, clients: list[Client], allocations: list[Allocation], sizes: Sizes
    ) -> list[Member]:
        found = await self._app.tables.query(*self._partition, *storage.prefix(_CLOSURE))
        closures = {row.key.removeprefix(_CLOSURE): storage.decode(row.text, Closure) for row in found}
        closers = {(c.client_id, c.create_index): (vm_id, c.born_at) for vm_id, c in closures.items()}
        placed: dict[str, list[Allocation]] = {}
        for allocation in allocations:
            placed.setdefault(allocation.node_id, []).append(allocation)
        newest = {node.id: (node, client) for client in clients if (node := roster.find(client.name))}
        return [
            Member(
                node,
                sizes.of(node),
                client,
                placed.get(client.id, ()),
                taken_offline(client, closures.get(node.id)),
            )
            for node, client in newest.values()
            # A client closed for another VM, or before a reimage, is a leftover that has yet to time out.
            if client.ready
            and closers.get((client.id, client.create_index)) in (None, (node.id, node.born_at))
        ]

    async def _learn(self, memory: Memory, members: list[Member], clients: list[Client]) -> Memory:
        """From the newest client, which has the newest image; one of our own VMs if any is up."""
        speeds = [member.mhz / member.size.cpus for member in members if member.size]
        memory = replace(memory, mhz_per_cpu=min(filter(None, speeds), default=memory.mhz_per_cpu))
        memory = replace(memory, offers=memory.offers | learn_offers(members))
        ready = [member.client for member in members] or [client for client in clients if client.ready]
        newest = ready and await self._api.client(max(ready, key=lambda client: client.create_index).id)
        if not newest:
            return memory
        return replace(memory, traits=constraints.traits(newest), seen_at=self._app.now() // 600 * 600)

    async def _memory(self, pool_name: str) -> Memory:
        return await storage.recall(self._app.tables, *rows.address(pool_name, _MEMORY), Memory) or Memory()

    async def _named(self, node: Node) -> list[Client]:
        """Oldest first. One listing serves a whole pass or action."""
        async with self._listing:
            if self._clients is None:
                self._clients = await self._api.clients()
        return [client for client in self._clients if answers_to(node, client.name)]

    async def _registration(self, node: Node) -> tuple[Client | None, Closure | None]:
        """The node's client as it is now, since an operator may have stepped in after the listing."""
        named, closure = await self._named(node), await self._closure(node)
        client = await self._api.client(named[-1].id) if named else None
        if closure and closure.born_at != node.born_at:
            return (None if client and closure.covers(client) else client), None
        return client, closure

    async def _claim(self, node: Node, client: Client, closure: Closure | None) -> None:
        if (claim := Closure.of(node, client)) != closure:
            await self._store(node, claim)

    async def _closure(self, node: Node) -> Closure | None:
        stored = await storage.load(self._app.tables, *self._partition, _CLOSURE + node.id, Closure)
        return stored.value if stored else None

    async def _store(self, node: Node, closure: Closure | None) -> None:
        text = storage.encode(closure) if closure else None
        await self._app.tables.write(*self._partition, [Write(_CLOSURE + node.id, text, ANY)])
