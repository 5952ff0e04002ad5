"""The true number of a set's VMs lies within the estimate, however its reads lag and its replies are lost."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from fleetkeeper.compute.scale_set.ledger import ScaleSetLedger
from fleetkeeper.config import Pool
from fleetkeeper.core.cloud import ScaleSet, Vm
from fleetkeeper.core.intents import Launch
from fleetkeeper.core.ledger import Books
from fleetkeeper.core.node.lifecycle import Close, Commit, Reported, apply
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Incarnation, Report
from fleetkeeper.core.observe.presence import identify
from fleetkeeper.core.sets import SetState

POOL = Pool.model_validate(
    {
        "scale_sets": [
            "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/a"
        ],
        "demand": {"type": "push"},
        "max_nodes": 100,
    }
)
LEDGER = ScaleSetLedger(POOL.scale_sets[0])
FATES = {
    # What Fleetkeeper has stored, and whether the write may have landed.
    "unsent": ({"state": "pending"}, [False]),
    "being sent": ({"state": "sending"}, [False, True]),
    "accepted": ({"state": "running"}, [True]),
    "done": ({"state": "ended", "outcome": "succeeded"}, [True]),
    "refused": ({"state": "ended", "outcome": "refused"}, [False]),
    "unanswered": ({"state": "ended", "outcome": "unknown"}, [False, True]),
    "failed": ({"state": "ended", "outcome": "failed"}, [False, True]),
}
LAG = st.integers(0, 60)


@st.composite
def histories(draw):
    """Growths or a delete, what became of each, and two reads of the set that lag by different amounts."""
    first = draw(st.integers(0, 5))
    born, doomed = {f"old{n}": (0, None) for n in range(first)}, set()
    log, versions, clock, asked = [], [(0, first)], 1000, first
    for number in range(draw(st.integers(0, 3))):
        if log and log[-1].state in ("pending", "sending"):
            break
        clock += draw(st.integers(1, 90))
        stored, may_land = FATES[draw(st.sampled_from(sorted(FATES)))]
        count, landed = draw(st.integers(1, 4)), draw(st.sampled_from(may_land))
        times = {} if stored["state"] == "pending" else {"sent_at": clock}
        times |= {"answered_at": clock + 1} if stored["state"] in ("running", "ended") else {}
        notes = {"capacity": asked + count} | ({"etag": str(len(versions))} if times else {})
        growth = {"count": count, "notes": notes, "created_at": clock}
        log.append(Launch(id=f"g{number}", set_key="a", **growth, **stored, **times))
        if landed:
            born |= {f"g{number}-{n}": (clock, log[-1].id) for n in range(asked + count - versions[-1][1])}
            versions.append((clock, asked + count))
        asked += count if log[-1].outcome != "refused" else 0
    if not log:
        doomed = set(draw(st.lists(st.sampled_from(sorted(born)), max_size=3))) if born else set()
    read_at = clock + draw(st.integers(-30, 200))
    set_lag, list_lag = draw(LAG), draw(LAG)
    shown = [capacity for at, capacity in versions if at <= read_at - set_lag]
    spec = ScaleSet(capacity=shown[-1], etag=str(len(shown)), id="a", region="weu")
    nodes = [
        _node(name, origin, name in doomed) for name, (at, origin) in born.items() if at <= read_at - list_lag
    ]
    state = replace(SetState(), spec=spec, listed_at=read_at, log=tuple(w for w in log if w.state == "ended"))
    exist = len(born) - draw(st.integers(0, len(doomed)))
    return state, nodes, [w for w in log if w.state != "ended"], max(read_at, clock + 1), exist


def _node(name, origin, doomed):
    vm = Vm(vm_id=name, instance_id=name, name=name, provisioning="succeeded", power="running")
    node = Node(vm=vm, set_key="a", incarnation=Incarnation(0), origin=origin)
    return apply(node, Close("c", "scale_in", 0), Commit("d", "remove", 0)) if doomed else node


def _bounds(books, now):
    """The floor that no capacity write goes below, and the figure that ceilings count."""
    floor = LEDGER.notes_for(Launch(id="next", set_key="a", created_at=now, count=1), books).get("floor", 0)
    return floor, len(books.nodes) + LEDGER.estimate(books, POOL, now).unlisted[""]


@given(histories())
@settings(max_examples=500, derandomize=True, deadline=None)
def test_the_truth_lies_within_the_bounds(history):
    state, nodes, intents, now, exist = history
    at_least, at_most = _bounds(Books(state, nodes, intents), now)
    assert at_least <= exist <= at_most


@given(histories())
@settings(max_examples=200, derandomize=True, deadline=None)
def test_the_bounds_meet_once_reads_cover_every_write(history):
    state, nodes, intents, now, exist = history
    settled = not intents and all(state.listed_at >= write.answered_at + 65 for write in state.log)
    if settled and not any(node.commitment for node in nodes):
        assert _bounds(Books(state, nodes, intents), now) == (exist, exist)


def test_a_vm_listed_while_its_growth_reads_as_unsent_is_not_credited_to_the_growth_before():
    growth = {"set_key": "a", "count": 1}
    earlier = Launch(id="g0", created_at=1000, state="running", sent_at=1000, answered_at=1000.5, **growth)
    unsent = Launch(id="g1", created_at=1002, **growth)
    first = _node("first", "g0", doomed=False)
    new = Vm(vm_id="new", instance_id="1", name="new", created_at=1002.5)
    nodes = identify(
        "a", [first.vm, new], Books(SetState(), [first], [earlier, unsent]), LEDGER, POOL, "c", 1003
    )
    assert [node.origin for node in nodes] == ["g0", "g1"]


def test_a_vm_that_has_a_reimaged_node_s_instance_id_stays_closed_and_is_not_known_to_have_run():
    old = Node(
        vm=Vm(vm_id="old", instance_id="0", name="a_0"), set_key="a", incarnation=Incarnation(0, has_run=True)
    )
    old = apply(old, Reported(Report(1)), Close("c", "reimage", 2), Commit("i", "reimage", 3))
    failed = replace(old.vm, vm_id="new", provisioning="failed", power="unknown")
    (node,) = identify("a", [failed], Books(SetState(), [old], []), LEDGER, POOL, "d", 100)
    assert node.commitment and replace(node, vm=failed).stopped
