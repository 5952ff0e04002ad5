"""Writes back what a pass has changed, in an order that is safe to be killed at any point.

A new model goes first, because nodes refer to it. Disruption slots go before the nodes that take them, and a
node's row takes along the history of its change. The rest goes last and together: until then the listing does
not count as done, and no new intent exists.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, MAX_TRANSACTION, Conflict, Write
from fleetkeeper.control.reconcile.loading import Loaded
from fleetkeeper.control.reconcile.merging import merge_node
from fleetkeeper.control.store import heartbeats, history, rows, storage
from fleetkeeper.control.store.lease import Lease
from fleetkeeper.control.store.nodes import index, write_of
from fleetkeeper.control.store.sets import IntentRow
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Gone
from fleetkeeper.core.plan import Plan
from fleetkeeper.core.plan.closing_history import closing_decisions
from fleetkeeper.core.sets import SetState
from fleetkeeper.core.snapshot import PoolSnapshot
from fleetkeeper.core.status import Decision

_ROWS_PER_WRITE = MAX_TRANSACTION - 2
"""Each transaction also holds the lease's row and one row of history."""
_GONE_KEPT = 600.0
"""A node's row is kept for this many seconds after its VM has gone."""


class StalePlan(Exception):
    """Something that the plan rests on has changed. The pass starts over."""


class Store:
    """Stores one pass's changes. Call its three `save_` methods in the order in which they are defined."""

    def __init__(self, app: App, lease: Lease, loaded: Loaded, snapshot: PoolSnapshot, pool: Pool) -> None:
        self._app = app
        self._lease = lease
        self._loaded = loaded
        self._snapshot = snapshot
        self._pool = pool
        self._transactions = 0
        self._sets = dict(loaded.sets)
        """The sets as they are stored."""
        self.nodes: dict[str, Node] = {}
        """The nodes as they are stored, once `save_slots_and_nodes` has returned."""
        self.contested = False
        """Whether a decision about a node was dropped, because the node changed meanwhile."""

    async def save_models_and_sizes(self) -> None:
        """Store new models and sizes early: nodes refer to models, and demand sources read the sizes."""
        model_decisions = [each for each in self._snapshot.decisions if each.action == "model"]
        writes = []
        for key, state in self._snapshot.sets.items():
            old = self._sets.get(key, SetState())
            if model_decisions or state.models.issued != old.models.issued or state.sizes != old.sizes:
                self._sets[key] = replace(
                    old, spec=state.spec, models=state.models, sizes=state.sizes, relist=True
                )
                writes.append(Write(rows.SET + key, storage.encode(self._sets[key]), ANY))
        if writes:
            await self._write(writes, model_decisions)

    async def save_slots_and_nodes(self, plan: Plan) -> None:
        """Store the disruption slots, then the nodes that changed, and then delete the rows of gone nodes."""
        loaded, observed, now = self._loaded, self._snapshot.nodes, self._app.now()
        grants_a_slot = any(
            node.disruption_slot and not observed[vm_id].disruption_slot for vm_id, node in plan.nodes.items()
        )
        if grants_a_slot or plan.slots != loaded.slots:
            slots = Write(rows.SLOTS, storage.encode(plan.slots), loaded.etags.get(rows.SLOTS))
            await self._write([slots], [])

        before = loaded.nodes
        self.nodes = {
            vm_id: node
            for vm_id, node in (observed | plan.nodes).items()
            if node.listed or not _is_long_gone(node, now)
        }
        # Most nodes are the very objects that were loaded, and `is` saves comparing their fields.
        changed = sorted(
            vm_id
            for vm_id, node in self.nodes.items()
            if node is not before.get(vm_id) and node != before.get(vm_id)
        )
        renamed = (
            self.nodes[vm_id]
            for vm_id in changed
            if vm_id not in before or self.nodes[vm_id].names != before[vm_id].names
        )
        await index(self._app, self._snapshot.name, renamed)
        # New rows go first, so that a node which a reimage gave a new vmId is not lost with its old row.
        changed.sort(key=lambda vm_id: vm_id in before)
        for batch in storage.batches(changed, _ROWS_PER_WRITE):
            await self._write_nodes(batch)
        dropped = [node for vm_id, node in before.items() if vm_id not in self.nodes]
        await heartbeats.forget(self._app, self._snapshot.name, dropped)
        to_delete = [*(rows.NODE + node.id for node in dropped), *self._beyond_repair()]
        for keys in storage.batches(to_delete, _ROWS_PER_WRITE):
            found = self._findings(key.removeprefix(rows.NODE) for key in keys)
            await self._write([Write(key, None, ANY) for key in keys], found)

    def _findings(self, vm_ids: Iterable[str]) -> list[Decision]:
        stored = set(vm_ids)
        return [finding for vm_id, finding in self._snapshot.findings if vm_id in stored]

    def _beyond_repair(self) -> list[str]:
        """Return the keys of damaged rows that nothing replaces.

        A node's row is among them only once every set has been listed, and none has the VM.
        """
        all_listed = not any(state.relist for state in self._snapshot.sets.values())
        unlisted = self._loaded.damaged_nodes - self.nodes.keys() if all_listed else set()
        others = [key for key in self._loaded.damaged if key.startswith((rows.INTENT, rows.RELIST))]
        return [*others, *(rows.NODE + vm_id for vm_id in sorted(unlisted))]

    async def save_sets_and_intents(
        self, plan: Plan, answered: list[str], extra: list[Write], release: bool
    ) -> None:
        """Store the rest of the plan, and delete the hints that were `answered`.

        A set's state, its ended and new intents and its decisions always share a transaction. The last
        transaction takes the `extra` writes along, and gives up the lease if `release` is set.
        """
        snapshot, etags = self._snapshot, self._loaded.etags
        by_set = {key: [write] for key, write in self._changed_sets(snapshot.sets | plan.sets).items()}
        for intent in snapshot.ended:
            key = rows.INTENT + intent.id
            by_set.setdefault(intent.set_key, []).append(Write(key, None, etags[key]))
        for intent in plan.intents:
            by_set.setdefault(intent.set_key, []).append(
                Write(rows.INTENT + intent.id, storage.encode(IntentRow(intent)), None)
            )
        decisions = [each for each in (*snapshot.decisions, *plan.decisions) if each.action != "model"]
        batch: list[Write] = []
        labels_written: set[str] = set()
        for key, writes in by_set.items():
            if len(batch) + len(writes) > _ROWS_PER_WRITE - len(extra):
                await self._write(batch, [each for each in decisions if each.scale_set in labels_written])
                batch = []
                decisions = [each for each in decisions if each.scale_set not in labels_written]
            batch += writes
            labels_written.update(entry.label for entry in self._pool.scale_sets if entry.ref.key == key)
        await self._write([*batch, *extra], decisions, release)
        for key in answered:
            # A hint that was renewed stays, and whoever renewed it has woken the pool.
            with suppress(Conflict):
                await self._app.tables.write(*rows.of_pool(snapshot.name), [Write(key, None, etags[key])])

    def _changed_sets(self, sets: dict[str, SetState]) -> dict[str, Write]:
        return {
            key: Write(rows.SET + key, storage.encode(sets[key]) if key in sets else None, ANY)
            for key in dict.fromkeys((*self._sets, *sets))
            if sets.get(key) != self._sets.get(key)
        }

    async def _write(self, writes: list[Write], decisions: list[Decision], release: bool = False) -> None:
        try:
            await self._transact(writes, decisions, release)
        except Conflict:
            raise StalePlan from None

    async def _transact(self, writes: list[Write], decisions: list[Decision], release: bool = False) -> None:
        self._transactions += 1
        await self._lease.write([*writes, *history.writes(self._app, decisions, self._transactions)], release)
        await history.announce(self._app, decisions)

    async def _write_nodes(self, ids: list[str]) -> None:
        """Store these nodes in one transaction. If another writer changed any, merge and try again."""
        app, name = self._app, self._snapshot.name
        base = {vm_id: self._loaded.nodes[vm_id] for vm_id in ids if vm_id in self._loaded.nodes}
        etags = {vm_id: self._loaded.etags.get(rows.NODE + vm_id) for vm_id in ids}

        async def merge(vm_id: str) -> None:
            row = await app.tables.get(*rows.node(name, vm_id))
            if row and row.etag != etags[vm_id]:
                theirs = storage.decode(row.text, Node)
                self.nodes[vm_id] = self._merged(base[vm_id], self.nodes[vm_id], theirs)
                base[vm_id], etags[vm_id] = theirs, row.etag

        async def write(attempt: int) -> None:
            await asyncio.gather(*map(merge, base if attempt else ()))
            pairs = [(old, self.nodes[vm_id]) for vm_id, old in base.items()]
            decisions = [*self._findings(ids), *closing_decisions(name, self._pool, app.now(), pairs)]
            await self._transact([write_of(self.nodes[vm_id], etags[vm_id]) for vm_id in ids], decisions)

        await storage.retrying(app.random, write)

    def _merged(self, base: Node, mine: Node, theirs: Node) -> Node:
        merged, is_whole = merge_node(base, mine, theirs)
        if not is_whole and base.commitment != mine.commitment:
            raise StalePlan
        self.contested |= not is_whole
        return merged


def _is_long_gone(node: Node, now: float) -> bool:
    return isinstance(node.presence, Gone) and now - node.presence.since > _GONE_KEPT
