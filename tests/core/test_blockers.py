"""`why` says of a node just what the gate does with it."""

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.control.reconcile.merging import merge_node
from fleetkeeper.control.store import storage
from fleetkeeper.core.cloud import Vm
from fleetkeeper.core.demand import Load
from fleetkeeper.core.models import as_listed
from fleetkeeper.core.node.blockers import ready_for
from fleetkeeper.core.node.handshake import closed_for, with_load
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Incarnation, ModelSpan
from fleetkeeper.core.plan.why_node import explain_node
from fleetkeeper.core.sets import PoolState

POOL = Pool.model_validate(
    {
        "mode": "manage",
        "scale_sets": [
            "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/a"
        ],
        "demand": {"type": "push"},
        "busy": "check-in",
        "max_nodes": 10,
        "drain_timeout": "10m",
    }
)
VM = Vm(vm_id="v", instance_id="0", name="a_0")
BUSY = with_load(Node(vm=VM, set_key="a", incarnation=Incarnation(0)), Load(1), 100)


def outlook(node, now):
    return explain_node(node, POOL, now, paused=False, halted=False)[-1]


def test_a_forced_removal_is_not_said_to_be_kept_back_by_protection():
    node = replace(BUSY, vm=replace(VM, protected_from_actions=True), order="force_remove")
    node = closed_for(node, "force_remove", "c", 200)
    assert ready_for("remove", node, POOL, 200)
    assert outlook(node, 200) == "It will be deleted shortly."


def test_a_scale_in_is_not_promised_a_drain_timeout_that_never_comes():
    node = closed_for(BUSY, "scale_in", "c", 200)
    assert not ready_for("remove", node, POOL, 10**6)
    assert outlook(node, 200) == "It will be deleted once it confirms that it is closed and idle."


def test_a_drain_timeout_comes_just_when_why_says():
    node = closed_for(replace(BUSY, order="remove"), "remove", "c", 200)
    assert outlook(node, 500).endswith("or after drain_timeout, in 5m.")
    assert [ready_for("remove", node, POOL, now) for now in (799, 800)] == [False, True]


def test_a_check_in_that_races_a_pass_does_not_lose_a_needed_reimage():
    base = Node(vm=VM, set_key="a", incarnation=Incarnation(0, disk="was_parked"), models=ModelSpan(1, 1))
    mine = closed_for(as_listed(base, VM, ModelSpan(2, 2), stale=False), "stale_model", "c", 200)
    theirs = with_load(base, Load(1), 200, "boot")
    merged = merge_node(base, mine, replace(theirs, order="drain")).node
    assert (merged.model, merged.needs_wipe, merged.report) == (2, True, theirs.report)


def test_only_nodes_are_kept_in_memory_once_they_are_read():
    """A pool's own row differs at every pass, so keeping those would use ever more memory."""
    node_text, pool_text = storage.encode(BUSY), storage.encode(PoolState(passed_at=1))
    assert storage.decode(node_text, Node) is storage.decode(node_text, Node)
    assert storage.decode(pool_text, PoolState) is not storage.decode(pool_text, PoolState)
