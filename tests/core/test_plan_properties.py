"""Whatever a pool looks like, no plan breaks a ceiling or disturbs a node that may be working."""

from hypothesis import given, settings
from hypothesis import strategies as st

from fleetkeeper.compute.scale_set.ledger import ScaleSetLedger
from fleetkeeper.config import Pool
from fleetkeeper.core.cloud import ScaleSet, Size, Vm
from fleetkeeper.core.demand import Demand, Load, Work
from fleetkeeper.core.model_history import Model, ModelHistory
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import (
    Closing,
    Confirmed,
    Incarnation,
    Lost,
    ModelSpan,
    Open,
    Report,
    Reporting,
    Unheard,
)
from fleetkeeper.core.plan import plan
from fleetkeeper.core.quota import Quota, QuotaState
from fleetkeeper.core.resources import Resources
from fleetkeeper.core.sets import SetState
from fleetkeeper.core.snapshot import PoolSnapshot

NOW = 1_800_000_000.0
SET_ID = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/s{}"
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
one_of, counts = st.sampled_from, st.integers(0, 12)


@st.composite
def pools(draw):
    sets = [
        {
            "id": SET_ID.format(n),
            "hourly_price": draw(one_of([0.1, 0.5])),
            "max_nodes": draw(st.none() | counts),
        }
        for n in range(draw(st.integers(1, 3)))
    ]
    most = draw(counts)
    return Pool.model_validate(
        {
            "mode": "manage",
            "scale_sets": sets,
            "demand": draw(one_of([{"type": "push"}, {"type": "target", "nodes": draw(counts)}])),
            "busy": draw(one_of(["check-in", "check-in", "always"])),
            "strategy": draw(one_of(["ordered", "balanced"])),
            "max_nodes": most,
            "min_nodes": draw(st.integers(0, most)),
            "spare_nodes": draw(st.integers(0, 2)),
            "max_hourly_cost": draw(one_of([None, 1.0, 3.0])),
            "max_unavailable": draw(st.integers(1, 3)),
            "max_age": draw(one_of(["never", "1h"])),
        }
    )


@st.composite
def nodes(draw, set_key, name):
    running, stale = draw(one_of([None, 0, 0, 1])), draw(st.booleans())
    closed_for = draw(one_of([None, None, "scale_in", "stale_model", "dearer_set"]))
    report = Report(NOW - 5, Load(running), NOW - draw(one_of([5, 9000])))
    closed = Confirmed if running == 0 and draw(st.booleans()) else Closing
    return Node(
        vm=Vm(vm_id=name, instance_id=name, name=name, power=draw(one_of(["running"] * 5 + ["deallocated"]))),
        set_key=set_key,
        incarnation=Incarnation(
            born_at=NOW - draw(one_of([100, 9000])),
            has_run=True,
            health=Unheard() if running is None else draw(one_of([Reporting] * 5 + [Lost]))(report),
        ),
        models=ModelSpan.exactly(1 if stale else 2),
        stale=stale,
        service=closed("c", closed_for, NOW - 9) if closed_for else Open(),
    )


@st.composite
def situations(draw):
    pool = draw(pools())
    shapes = st.builds(Work, counts, one_of([None, Resources(1), Resources(3, 10), Resources(8)]))
    snapshot = PoolSnapshot(
        name="p", token="t", demand=Demand(waiting=tuple(draw(st.lists(shapes, max_size=3))))
    )
    for entry in pool.scale_sets:
        key, cpus = entry.ref.key, draw(one_of([2, 8]))
        members = [draw(nodes(key, f"{entry.label}_{n}")) for n in range(draw(st.integers(0, 4)))]
        snapshot.nodes |= {node.id: node for node in members}
        capacity = len(members) + draw(st.integers(0, 2))
        snapshot.ledgers[key] = ScaleSetLedger(entry)
        snapshot.sets[key] = SetState(
            spec=ScaleSet(id=entry.id, region="r", capacity=capacity, size="x", spot=draw(st.booleans())),
            sizes={"x": Size("x", cpus, 4 * cpus)},
            models=ModelHistory((Model(id=1, at=0), Model(id=2, at=1, proven=draw(st.booleans()))), 2),
            listed_at=NOW,
        )
    quota = Quota(name="cores", limit=draw(st.integers(0, 80)), learned_at=NOW, probe_at=NOW + 60)
    snapshot.quotas["s|r"] = QuotaState({"cores": quota})
    return snapshot, pool


@seeded
@given(situations())
def test_growth_stays_within_every_ceiling(situation):
    snapshot, pool = situation
    grown = {i.set_key: i.notes["capacity"] for i in plan(snapshot, pool, NOW).intents if i.kind == "grow"}
    states = {entry: snapshot.sets[entry.ref.key] for entry in pool.scale_sets}
    after = {entry: grown.get(entry.ref.key, state.spec.capacity) for entry, state in states.items()}
    for entry in (entry for entry in states if entry.ref.key in grown):
        assert (
            states[entry].spec.capacity < after[entry] <= (99 if entry.max_nodes is None else entry.max_nodes)
        )
        assert sum(after.values()) <= pool.max_nodes
        assert sum(e.hourly_price * n for e, n in after.items()) <= (pool.max_hourly_cost or 99) + 1e-9
        cores = sum(after[e] * state.sizes["x"].cpus for e, state in states.items() if not state.spec.spot)
        assert states[entry].spec.spot or cores <= snapshot.quotas["s|r"].quotas["cores"].limit


@seeded
@given(situations())
def test_only_stopped_or_confirmed_idle_nodes_are_acted_on(situation):
    snapshot, pool = situation
    intents = plan(snapshot, pool, NOW).intents
    for node in (
        snapshot.nodes[vm_id] for intent in intents if intent.kind != "grow" for vm_id in intent.nodes
    ):
        confirmed = pool.reports and node.closing and node.closing.confirmed and node.report.load.running == 0
        assert node.vm.power == "deallocated" or confirmed
    assert sum(len(i.nodes) for i in intents if i.kind in ("upgrade", "reimage")) <= pool.max_unavailable
    assert len({intent.set_key for intent in intents}) == len(intents)


@seeded
@given(situations())
def test_observe_mode_plans_no_action_and_closes_no_node(situation):
    snapshot, pool = situation
    decided = plan(snapshot, pool.model_copy(update={"mode": "observe"}), NOW)
    assert decided.intents == [] and not any(n.closing for n in (snapshot.nodes | decided.nodes).values())
