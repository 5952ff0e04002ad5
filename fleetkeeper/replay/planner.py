"""Shows a replay's fleet to the product's own planner, and turns its answer into orders."""

from collections.abc import Sequence
from dataclasses import replace as with_fields

from msgspec.structs import replace

from fleetkeeper.common.limits import MAX_NODES
from fleetkeeper.compute.scale_set.ledger import ScaleSetLedger
from fleetkeeper.core import cloud
from fleetkeeper.core.demand import Demand, Load
from fleetkeeper.core.forecast import DemandHistory
from fleetkeeper.core.ledger import Offering, Traits
from fleetkeeper.core.node import states as nodes
from fleetkeeper.core.node.lifecycle import with_incarnation
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Incarnation
from fleetkeeper.core.plan.proposals import ranked
from fleetkeeper.core.plan.sizing import size
from fleetkeeper.core.plan.triage import triage
from fleetkeeper.core.plan.view import PoolView
from fleetkeeper.core.quota import QuotaState, place_key
from fleetkeeper.core.reasons import Action, Reason
from fleetkeeper.core.resources import Resources
from fleetkeeper.core.sets import PoolState, SetState
from fleetkeeper.core.snapshot import PoolSnapshot
from fleetkeeper.replay.fleet import Fleet
from fleetkeeper.replay.machines import Machine, Orders, ScaleSet

_REGION, _SIZE = "replay", "replay"
_ACTIONS: dict[str, Action] = {
    "reimaging": "reimage",
    "parking": "park",
    "starting": "start",
    "deleting": "remove",
    "deleting_parked": "remove",
}


class _Ledger(ScaleSetLedger):
    """Shows the planner a set as the replay assumes it to be."""

    def __init__(self, scale_set: ScaleSet) -> None:
        super().__init__(scale_set.config)
        self._set = scale_set

    def traits(self, state: SetState) -> Traits:
        traits = super().traits(state)
        if not self._set.by_name:
            return traits
        return with_fields(traits, batch_sizes={"remove": MAX_NODES}, most_vms=MAX_NODES)

    def offerings(self, state: SetState) -> Sequence[Offering]:
        return [Offering("", state.sizes_offered(self._set.config), self._set.spot, self._set.listed_price)]


class Planner:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._keys = {each: each.config.ref.key for each in fleet.sets}
        self._quotas = {place_key(each.config.ref.subscription, _REGION): QuotaState() for each in fleet.sets}
        self._shown: dict[Machine, tuple[object, Node]] = {}
        """Each machine's node, which is made again only when what it was made from has changed."""

    def decide(self, history: DemandHistory) -> Orders:
        fleet = self._fleet
        self._shown = {machine: self._show(machine) for machine in fleet.machines}
        snapshot = PoolSnapshot(
            name="replay",
            token="replay",
            memory=PoolState(forecast=history),
            sets={key: self._set_state(each) for each, key in self._keys.items()},
            ledgers={key: _Ledger(each) for each, key in self._keys.items()},
            nodes={node.vm.vm_id: node for _, node in self._shown.values()},
            demand=Demand(waiting=fleet.work),
        )
        view = PoolView(snapshot, fleet.pool, fleet.now)
        triaged = triage(view)
        sizing = size(view, triaged.closings, self._quotas)
        machines = {node.vm.vm_id: machine for machine, (_, node) in self._shown.items()}
        closings = ((machines[i], reason) for i, reason in ranked(triaged, sizing.proposals).closings.items())
        return Orders(
            {each: sizing.asked[key] for each, key in self._keys.items() if sizing.asked[key]},
            [machines[node.id] for node in sizing.started],
            {machine: reason for machine, reason in closings if _is_news(machine, reason)},
        )

    def _set_state(self, scale_set: ScaleSet) -> SetState:
        spec = cloud.ScaleSet(id=scale_set.config.id, region=_REGION, capacity=scale_set.machines, size=_SIZE)
        return SetState(
            spec=spec, listed_at=self._fleet.now, sizes={_SIZE: cloud.Size(_SIZE, scale_set.cpus)}
        )

    def _show(self, machine: Machine) -> tuple[object, Node]:
        facts = machine.state, machine.since, machine.jobs, len(machine.attempts), machine.closed_for
        shown = self._shown.get(machine)
        return shown if shown and shown[0] == facts else (facts, self._node(machine))

    def _node(self, machine: Machine) -> Node:
        name, since, state = str(machine.number), machine.since, machine.state
        vm = cloud.Vm(vm_id=name, instance_id=name, name=name, size=_SIZE)
        node = Node(vm=vm, set_key=self._keys[machine.scale_set], incarnation=Incarnation(machine.born_at))
        if state == "booting":
            return with_incarnation(node, health=nodes.Booting(since))
        if state == "parked":
            parked = nodes.Parked("", machine.closed_for or "park", since, since)
            return replace(node, vm=replace(vm, power="deallocated"), service=parked)
        if state != "serving":
            return replace(node, service=nodes.Committed("", "park", since, True, "", _ACTIONS[state], since))
        load = Load(len(machine.attempts), Resources(machine.scale_set.cpus - machine.free_cpus))
        health = nodes.Reporting(nodes.Report(since, load, since, machine.jobs))
        service = nodes.Confirmed("", machine.closed_for, since) if machine.closed_for else nodes.Open()
        return replace(with_incarnation(node, health=health), service=service)


def _is_news(machine: Machine, reason: Reason) -> bool:
    """Whether the closing changes anything. The fleet itself closes the machines that are used up."""
    if machine.state == "parked":
        return reason != "park"
    return machine.state == "serving" and reason not in ("max_jobs", "cannot_reimage")
