"""Turns decisions into writes: for each set a start and a growth, or else one batch of closed nodes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from fleetkeeper.core.model.cloud import MOST_SINGLE_CALLS
from fleetkeeper.core.model.handshake import awaits_action, ready_for
from fleetkeeper.core.model.intents import Intent, Kind
from fleetkeeper.core.model.nodes import Action, Node
from fleetkeeper.core.model.sets import SetState
from fleetkeeper.core.model.snapshot import decision
from fleetkeeper.core.model.status import Decision
from fleetkeeper.core.plan.limits import delay, start_delay
from fleetkeeper.core.plan.proposals import Proposals, Why
from fleetkeeper.core.plan.reasons import describe
from fleetkeeper.core.plan.sizing import Sizing
from fleetkeeper.core.plan.view import PoolView, SetPlan
from fleetkeeper.core.wording import counted

_LARGEST_BATCH = 500
_BATCHES: tuple[Action, ...] = ("remove", "reimage", "park")
_MOVING = "It is cheaper than the set that these nodes are on now."


@dataclass
class Dispatch:
    intents: list[Intent] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    sets: dict[str, SetState] = field(default_factory=dict)
    proposals: Proposals = field(default_factory=Proposals)

    @property
    def starts(self) -> int:
        return sum(len(intent.nodes) for intent in self.intents if intent.kind == "start")

    @property
    def growth(self) -> Counter[str]:
        """By set key."""
        return Counter({intent.set_key: intent.count for intent in self.intents if intent.kind == "grow"})


def dispatch(view: PoolView, sizing: Sizing, planned: Mapping[str, Node]) -> Dispatch:
    """`planned` has the nodes that this plan has changed."""
    sent = Dispatch()
    for each in view.sets.values():
        blocked = each.estimate.growth_waits_for is not None
        state = replace(each.state, blocked_since=(each.state.blocked_since or view.now) if blocked else None)
        starting, growing = _start(view, each, sizing, sent), _grow(view, each, sizing, sent)
        state = state.grown(view.now) if growing else state
        if each.writable:
            state = _batch(view, each, state, _within_reach(view, each, planned), growing or starting, sent)
        sent.sets[each.key] = state
    return sent


def _start(view: PoolView, scale_set: SetPlan, sizing: Sizing, sent: Dispatch) -> bool:
    nodes = [node for node in sizing.started if node.set_key == scale_set.key][
        : _batch_size(scale_set, "start")
    ]
    if not nodes:
        return False
    if put_off := start_delay(view, scale_set):
        text = f"{scale_set.label} will start {counted(len(nodes), 'parked node[s]')} {put_off.text}."
        sent.proposals.why.append(Why("waiting", text, scale_set, put_off.until))
        return False
    _add(view, sent, _intent(view, scale_set, "start", nodes, sent), sizing.cause, nodes)
    return True


def _grow(view: PoolView, scale_set: SetPlan, sizing: Sizing, sent: Dispatch) -> bool:
    count, known = sizing.asked[scale_set.key], scale_set.estimate
    if not count:
        return False
    if put_off := delay(view, scale_set):
        text = f"{scale_set.label} will grow by {count} {put_off.text}."
        sent.proposals.why.append(Why("waiting", text, scale_set, put_off.until))
        return False
    replaced = [
        n for n in sizing.counted_out if n.set_key == scale_set.key and n.vm.provisioning != "deleting"
    ]
    intent = _intent(view, scale_set, "grow", replaced[:_LARGEST_BATCH], sent)
    intent = replace(intent, count=count, capacity=known.capacity + count, floor=known.at_least)
    _add(view, sent, intent, sizing.cause if scale_set.key in sizing.for_work else _MOVING, [])
    return True


def _within_reach(view: PoolView, scale_set: SetPlan, planned: Mapping[str, Node]) -> list[Node]:
    """The closed nodes that a new batch could take."""
    taken = {vm_id for intent in scale_set.intents if intent.kind != "grow" for vm_id in intent.nodes}
    closed = [n for old in scale_set.nodes if (n := planned.get(old.id, old)).closing and awaits_action(n)]
    # A silent node may have gone, and its instance id passed to a VM that no listing shows yet.
    closed = [n for n in closed if n.id not in taken and (n.id not in view.snapshot.silent or n.order)]
    if view.snapshot.scheduler_unreachable:
        closed = [node for node in closed if node.stopped]
    if scale_set.estimate.jammed:
        # Their creation waits in the same queue, and a delete that meets it takes far longer than a boot.
        closed = [node for node in closed if node.vm.provisioning != "creating" or node.order]
    return closed


def _batch(
    view: PoolView, scale_set: SetPlan, state: SetState, closed: list[Node], growing: bool, sent: Dispatch
) -> SetState:
    # The kinds take turns, so that none starves another.
    last = next((place + 1 for place, kind in enumerate(_BATCHES) if kind == state.last_batch), 0)
    kinds = (*_BATCHES[last:], *_BATCHES[:last]) if closed else ()
    ready = [(kind, nodes) for kind in kinds if (nodes := _ready(view, scale_set, kind, closed, sent))]
    known, intents = scale_set.estimate, scale_set.intents
    if growing or not known.may_batch:
        second_step = any(intent.state == "pending" and intent.upgraded for intent in intents)
        behind_growth = growing or any(intent.adds_nodes for intent in intents)
        starved = behind_growth and (second_step or any(kind != "park" for kind, _ in ready))
        return replace(state, starved_since=(state.starved_since or view.now) if starved else None)
    if ready:
        kind, nodes = ready[0]
        upgrade = [n.vm.instance_id for n in nodes if kind == "reimage" and _gets_latest_model(scale_set, n)]
        intent = replace(_intent(view, scale_set, kind, nodes, sent), upgrade=tuple(upgrade))
        _add(view, sent, intent, _reason(nodes), nodes)
        return replace(state, starved_since=None, last_batch=kind)
    if known.may_trim and view.pool.owns_size and not state.backoff(view.now, "remove"):
        intent = _intent(view, scale_set, "trim", scale_set.nodes, sent)
        intent = replace(intent, capacity=len(scale_set.nodes), count=known.empty_capacity)
        _add(view, sent, intent, f"Its capacity has stood {intent.count} above its VMs for a minute.", [])
    return replace(state, starved_since=None)


def _ready(
    view: PoolView, scale_set: SetPlan, kind: Action, closed: list[Node], sent: Dispatch
) -> list[Node]:
    ready = [node for node in closed if ready_for(kind, node, view.pool, view.now)]
    futile = kind == "remove" and scale_set.would_refuse_deletes
    backoff = scale_set.state.backoffs[kind] if futile else scale_set.state.backoff(view.now, kind)
    if ready and backoff:
        text = counted(len(ready), f"node[s] of {scale_set.label} [waits|wait] after a failed {kind}")
        next_try = None if futile else backoff.retry_at
        why = Why(f"{kind}_backoff", f"{text} ({backoff.failure.code}).", scale_set, next_try)
        sent.proposals.why.append(why)
        return []
    return ready[: _batch_size(scale_set, kind)]


def _batch_size(scale_set: SetPlan, kind: Action) -> int:
    """A Flexible set may need a call for each VM, except to delete."""
    one_by_one = kind != "remove" and scale_set.state.spec is not None and scale_set.state.spec.flexible
    return MOST_SINGLE_CALLS if one_by_one else _LARGEST_BATCH


def _intent(view: PoolView, scale_set: SetPlan, kind: Kind, nodes: list[Node], sent: Dispatch) -> Intent:
    return Intent(
        id=f"{view.snapshot.token}-{len(sent.intents)}",
        set_key=scale_set.key,
        subscription=scale_set.config.ref.subscription,
        kind=kind,
        created_at=view.now,
        due_at=view.now,
        nodes=tuple(node.id for node in nodes),
        planned_under=view.pool.size_settings,
    )


def _add(view: PoolView, sent: Dispatch, intent: Intent, reason: str, named: list[Node]) -> None:
    sent.intents.append(intent)
    name, key = view.snapshot.name, intent.set_key
    sent.decisions.append(decision(name, view.pool, view.now, intent.kind, reason, key, named, intent.count))


def _gets_latest_model(scale_set: SetPlan, node: Node) -> bool:
    """A used-up or sick node is wiped on its old model while the new one is on trial."""
    only_wiped = node.closed_for in ("max_jobs", "sick") and not node.disruption_slot
    return node.stale and scale_set.can_upgrade and (not only_wiped or scale_set.state.models.latest.proven)


def _reason(nodes: list[Node]) -> str:
    reasons = Counter(node.closing.reason for node in nodes if node.closing)
    if len(reasons) == 1:
        return describe(*reasons)
    return " ".join(f"{count}: {describe(reason)}" for reason, count in reasons.most_common())
