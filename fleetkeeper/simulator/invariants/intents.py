"""Checks that each call to Azure is the one that a stored intent describes, and has a decision of its own."""

from collections import Counter

from fleetkeeper.common.durations import format_time
from fleetkeeper.compute.counted.capacity import CapacityWrite
from fleetkeeper.config.set_ids import parse_any_set_id
from fleetkeeper.control.app import App
from fleetkeeper.control.store import history, rows
from fleetkeeper.control.store.sets import IntentRow
from fleetkeeper.core.intents import ActOnVms, Intent
from fleetkeeper.core.node.node import Node
from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import FLEETKEEPER, Call
from fleetkeeper.simulator.invariants.base import Check, Scene

_KINDS = {
    "resize": ("grow", "trim"),
    "delete": ("remove",),
    "upgrade": ("upgrade",),
    "reimage": ("reimage",),
    "deallocate": ("park",),
    "start": ("start",),
    "create_vm": ("grow",),
    "delete_vm": ("remove",),
    "delete_part": ("trim",),
}
_BY_NAME = ("create_vm", "delete_vm", "delete_part")
_TRIES_BY_NAME = 3
"""A call that names its resource does nothing more when it is repeated."""
_MOST_READ = 1_000_000


class IntentCheck(Check):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._sent: dict[str, tuple[str, Intent]] = {}
        """By id: each intent that reached Azure, and its pool's partition."""
        self._calls: Counter[tuple[object, ...]] = Counter()

    def call_arrived(self, call: Call) -> None:
        if call.caller != FLEETKEEPER or not call.is_write or call.scale_set is None:
            return
        key, name = parse_any_set_id(call.scale_set.entry_id).key, call.scale_set.name
        stored = ((pool, row.intent) for pool, row in self.scene.stored(rows.INTENT, IntentRow))
        found = [
            (pool, i)
            for pool, i in stored
            if (i.set_key, i.state) == (key, "sending") and _describes(i, call)
        ]
        if not found:
            self.broke(4, f"a {call.kind} was sent to {name}, and no stored intent describes it")
            return
        pool, intent = self._sent[found[0][1].id] = found[0]
        same = intent.id, call.kind, call.path, call.capacity
        self._calls[same] += 1
        if self._calls[same] > _most_tries(intent, call):
            self.broke(4, f"one intent sent the same {call.kind} to {name} {self._calls[same]} times")
        if call.instance_ids and call.kind != "create_vm":
            nodes = (node for _, node in self.scene.stored(rows.NODE, Node, pool))
            taken = {n.vm.instance_id for n in nodes if n.commitment and n.commitment.intent == intent.id}
            if free := sorted(set(call.instance_ids) - taken):
                self.broke(
                    4, f"a {call.kind} named instance {free[0]} of {name}, which is not committed to it"
                )

    async def check_history(self, app: App) -> None:
        fleet = await app.fleet.read()
        recent = [
            (pool, i)
            for pool, i in self._sent.values()
            if now() - i.created_at < fleet.config.history_retention / 2
        ]
        for pool in dict.fromkeys(pool for pool, _ in recent):
            decisions = await history.read(app, pool, _MOST_READ)
            unused = Counter((d.action, d.at, d.count) for d in decisions if not d.dry_run)
            for intent in (intent for own, intent in recent if own == pool):
                count = len(intent.nodes) if isinstance(intent, ActOnVms) else intent.count
                mark = intent.kind, format_time(intent.created_at), count
                unused[mark] -= 1
                if unused[mark] < 0:
                    self.broke(12, f"no decision of its own explains the {intent.kind} of {mark[1]}")


def _most_tries(intent: Intent, call: Call) -> int:
    if call.kind in _BY_NAME:
        return _TRIES_BY_NAME
    # A capacity write is conditional on the set's version, so its one repetition cannot land too.
    return 2 if intent.kind == "grow" and call.if_match == CapacityWrite.of(intent).etag else 1


def _describes(intent: Intent, call: Call) -> bool:
    if intent.kind not in _KINDS.get(call.kind, ()):
        return False
    if isinstance(intent, ActOnVms):
        return set(call.instance_ids or ()) <= set(intent.instances)
    if call.kind == "create_vm":
        return any(call.vm == f"fk-{intent.id}-{number}".lower() for number in range(intent.count))
    return call.kind == "delete_part" or CapacityWrite.of(intent).capacity == call.capacity
