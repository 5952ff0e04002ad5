"""Checks that a pause or a hold stands until an operator lifts it, whatever becomes of the configuration."""

from fleetkeeper.control.store import rows
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.status import Decision
from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import FLEETKEEPER, Call, ScaleSet
from fleetkeeper.simulator.invariants.base import Check, Scene


class SafeguardCheck(Check):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._paused: dict[ScaleSet, float] = {}
        self._held: set[str] = set()
        """vmIds."""
        scene.around.journal.on_decision.append(self._decided)

    def _decided(self, decision: Decision) -> None:
        if decision.action in ("pause", "resume"):
            pool = self.scene.policies.pools().get(decision.pool)
            for found in filter(
                None, (self.cloud.find(entry.id) for entry in (pool.scale_sets if pool else ()))
            ):
                if decision.action == "pause":
                    self._paused.setdefault(found, now())
                else:
                    self._paused.pop(found, None)
        elif decision.action in ("order", "release"):
            for _, node in self.scene.stored(rows.NODE, Node, rows.partition(decision.pool)):
                if node.vm.name in decision.nodes:
                    (self._held.add if node.order == "hold" else self._held.discard)(node.id)

    def call_arrived(self, call: Call) -> None:
        scale_set = call.scale_set
        if call.caller != FLEETKEEPER or not call.is_write or scale_set is None:
            return
        if now() - self._paused.get(scale_set, now()) > self.scene.around.reaction_time():
            self.broke(15, f"a {call.kind} was sent to {scale_set.name}, which was paused and never resumed")
        for vm in filter(None, (scale_set.named(each) for each in call.instance_ids or ())):
            if vm.vm_id in self._held:
                self.broke(15, f"a {call.kind} named {vm.name}, which was held and never released")
