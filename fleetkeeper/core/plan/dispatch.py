"""Turns decisions into intents: for each set its starts and launches, and one batch of closed nodes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec.structs import replace

from fleetkeeper.common.wording import counted
from fleetkeeper.core.intents import ActOnVms, Call, Intent, Kind, Launch, Trim, adds_nodes
from fleetkeeper.core.node.blockers import ready_for
from fleetkeeper.core.node.lifecycle import released
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.nouns import DONE
from fleetkeeper.core.plan.delays import launch_delay, start_delay
from fleetkeeper.core.plan.proposals import Proposals, Why
from fleetkeeper.core.plan.sizing import Sizing
from fleetkeeper.core.plan.troubles import quoted
from fleetkeeper.core.plan.view import OfferingPlan, PoolView, SetPlan
from fleetkeeper.core.reasons import RULES, Action, action_for
from fleetkeeper.core.sets import SetState
from fleetkeeper.core.snapshot import decision
from fleetkeeper.core.status import Decision
from fleetkeeper.core.why_codes import row_of

_MOST_COUNTED_OUT = 500
_TURNS: tuple[Action, ...] = ("remove", "reimage", "park")
_WHY_LAUNCHED = {
    "dearer_set": "They replace nodes that cost more.",
    "max_age": "They replace nodes that are older than max_age.",
    "cannot_upgrade": "They replace nodes on an old image, which Azure cannot update in place.",
}

AnIntent = TypeVar("AnIntent", Launch, ActOnVms, Trim)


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
    def launches(self) -> list[Launch]:
        return [intent for intent in self.intents if isinstance(intent, Launch)]


def dispatch(view: PoolView, sizing: Sizing, planned: Mapping[str, Node]) -> Dispatch:
    """Make the intents for every set. `planned` has the nodes that this plan has changed."""
    sent = Dispatch()
    for scale_set in view.sets.values():
        sent.sets[scale_set.key] = _SetDispatcher(view, scale_set, sent).run(sizing, planned)
    return sent


def actions_in_turn(last: str) -> tuple[Action, ...]:
    """Order the actions so that the one after `last` comes first. They take turns, so none is starved."""
    first = next((index + 1 for index, action in enumerate(_TURNS) if action == last), 0)
    return *_TURNS[first:], *_TURNS[:first]


class _SetDispatcher:
    """Adds one set's intents to `sent`."""

    def __init__(self, view: PoolView, scale_set: SetPlan, sent: Dispatch) -> None:
        self._view, self._set, self._sent = view, scale_set, sent
        self._state = scale_set.state
        self._new: list[Intent] = []

    def run(self, sizing: Sizing, planned: Mapping[str, Node]) -> SetState:
        scale_set, now = self._set, self._view.now
        is_blocked = scale_set.estimate.launch_waits_for is not None
        self._remember(blocked_since=(self._state.blocked_since or now) if is_blocked else None)
        self._start(sizing)
        for offering in self._view.offerings_of(scale_set):
            self._launch(offering, sizing)
        if scale_set.writable:
            self._batch_or_trim(self._ready_batches(planned))
        return self._state

    def _start(self, sizing: Sizing) -> None:
        scale_set = self._set
        nodes = [node for node in sizing.started if node.set_key == scale_set.key]
        if not nodes:
            return
        nodes = nodes[: scale_set.traits.batch_sizes["start"]]
        if delay := start_delay(scale_set):
            text = f"{scale_set.label} will start {counted(len(nodes), 'parked node[s]')} {delay.text}."
            self._explain(Why("waiting", text, scale_set, delay.until))
        else:
            self._act("start", nodes, sizing.cause)

    def _launch(self, offering: OfferingPlan, sizing: Sizing) -> None:
        scale_set, count = self._set, sizing.asked[offering.key]
        if not count:
            return
        if delay := launch_delay(offering):
            text = f"{offering.label} will grow by {count} {delay.text}."
            self._explain(Why("waiting", text, scale_set, delay.until))
            return
        replaces = tuple(sizing.replacements.get(offering.key, ()))
        counted_out = [
            node.id
            for node in sizing.counted_out
            if node.set_key == scale_set.key and node.vm.provisioning != "deleting"
        ]
        launch = self._intent(
            Launch,
            count=count,
            offering=offering.offering.name,
            replaces=replaces,
            counted_out=tuple(counted_out[:_MOST_COUNTED_OUT]),
        )
        reason = _why_it_grows(sizing) if count > len(replaces) else _WHY_LAUNCHED[replaces[0].reason]
        self._add(self._with_notes(launch), reason, count=count)
        self._state = self._state.grown(self._view.now, scale_set.traits.write_refill)

    def _batch_or_trim(self, batches: list[tuple[Call, list[Node]]]) -> None:
        """Send the first batch that the set takes now. If no batch is ready, send a trim if one is due."""
        sendable = [(call, nodes) for call, nodes in batches if self._may_send(call)]
        if batches and not sendable:
            behind_growth = any(map(adds_nodes, (*self._new, *self._set.intents)))
            is_starved = behind_growth and any(call != "park" for call, _ in batches)
            starved_since = self._state.starved_since or self._view.now
            self._remember(starved_since=starved_since if is_starved else None)
            return
        self._remember(starved_since=None)
        if sendable:
            call, nodes = sendable[0]
            intent = self._act(call, nodes, _reasons_of(nodes))
            self._remember(last_batch=intent.action)
        elif self._may_trim():
            nodes, estimate = self._set.nodes, self._set.estimate
            count = estimate.abandoned or estimate.leftovers
            trim = self._intent(Trim, count=count, nodes=tuple(node.id for node in nodes))
            reason = f"For a minute, Azure has counted {counted(count, 'VM[s] that [does|do] not exist')}."
            if estimate.leftovers:
                reason = counted(count, "network card[s], [address|addresses] or disk[s] outlived a VM.")
            self._add(self._with_notes(trim), reason, count=count)

    def _may_send(self, kind: Kind) -> bool:
        scale_set = self._set
        beside_new = all(scale_set.traits.may_overlap(kind, intent.kind) for intent in self._new)
        return beside_new and not scale_set.state.relist and scale_set.may_send(kind)

    def _may_trim(self) -> bool:
        if not self._set.estimate.may_trim or "trim" not in self._view.pool.permissions.writes:
            return False
        return not self._state.backoff(self._view.now, "remove") and self._may_send("trim")

    def _ready_batches(self, planned: Mapping[str, Node]) -> list[tuple[Call, list[Node]]]:
        """Return each call that closed nodes are ready for, with its nodes, in the order of their turns."""
        view, pool = self._view, self._view.pool
        ready: defaultdict[Action, list[Node]] = defaultdict(list)
        for node in self._within_reach(planned):
            free = released(node) if node.awaits_second_call else node
            action = action_for(node.closed_for, pool)
            if action and ready_for(action, free, pool, view.now):
                ready[action].append(node)
        # A reimage that is half done goes before all else, as if the last batch had been a removal.
        is_half_done = any(node.awaits_second_call for node in ready["reimage"])
        batches = []
        for action in actions_in_turn("remove" if is_half_done else self._state.last_batch):
            if ready[action] and not self._is_held_back(action, len(ready[action])):
                call, nodes = self._next_call(action, ready[action])
                batches.append((call, nodes[: self._set.traits.batch_sizes[call]]))
        return batches

    def _within_reach(self, planned: Mapping[str, Node]) -> list[Node]:
        """Return the closed nodes that a new batch could take."""
        snapshot, scale_set = self._view.snapshot, self._set
        as_planned = [planned.get(old.id, old) for old in scale_set.nodes]
        nodes = [node for node in as_planned if node.closing]
        if not nodes:
            return []
        taken = {vm_id for each in scale_set.intents if not isinstance(each, Launch) for vm_id in each.nodes}
        nodes = [node for node in nodes if node.id not in taken]
        # A silent node may have gone, and its instance id passed to a VM that no listing shows yet.
        nodes = [node for node in nodes if node.order or node.id not in snapshot.silent]
        if snapshot.scheduler_unreachable:
            nodes = [node for node in nodes if node.stopped]
        if scale_set.write_is_hung:
            # A creation waits in the same queue, and a delete that meets it takes far longer than a boot.
            nodes = [node for node in nodes if node.order or node.vm.provisioning != "creating"]
        return nodes

    def _is_held_back(self, action: Action, count: int) -> bool:
        """Whether the set refuses the action for now. If it does, `why` says so."""
        scale_set = self._set
        waiting = counted(count, f"node[s] of {scale_set.label} [waits|wait]")
        if action not in scale_set.traits.batch_sizes:
            text = f"{waiting} to be {DONE[action]}, which Azure cannot do to these VMs."
            self._explain(Why("cannot_upgrade", text, scale_set))
            return True
        is_futile = action == "remove" and scale_set.would_refuse_deletes
        backoff = self._state.backoffs[action] if is_futile else self._state.backoff(self._view.now, action)
        if backoff is None:
            return False
        text = f"{waiting} to be {DONE[action]}. The last try failed {quoted(backoff.failure)}."
        next_try = None if is_futile else backoff.retry_at
        self._explain(Why(f"{action}_backoff", text, scale_set, next_try, failure=backoff.failure.kind))
        return True

    def _next_call(self, action: Action, nodes: list[Node]) -> tuple[Call, list[Node]]:
        """Return the action's next call, and its nodes. A stale node is upgraded, and reimaged after that."""
        if action != "reimage":
            return action, nodes
        upgraded = [node for node in nodes if node.awaits_second_call]
        to_upgrade = [node for node in nodes if not node.commitment and self._gets_latest_model(node)]
        if to_upgrade and not upgraded:
            return "upgrade", to_upgrade
        only_to_wipe = [node for node in nodes if not node.commitment and not self._gets_latest_model(node)]
        return "reimage", upgraded + only_to_wipe

    def _gets_latest_model(self, node: Node) -> bool:
        if not node.stale or not self._set.can_upgrade:
            return False
        # A used-up or sick node is wiped on its old model while the new model is on trial.
        is_only_wiped = node.closed_for in ("max_jobs", "sick") and not node.disruption_slot
        return self._state.models.latest.proven or not is_only_wiped

    def _act(self, call: Call, nodes: Sequence[Node], reason: str) -> ActOnVms:
        intent = self._intent(ActOnVms, kind=call, nodes=tuple(node.id for node in nodes))
        self._add(intent, reason, nodes=nodes)
        return intent

    def _intent(self, shape: type[AnIntent], **fields: Any) -> AnIntent:
        view = self._view
        return shape(
            id=f"{view.snapshot.token}-{len(self._sent.intents)}",
            set_key=self._set.key,
            created_at=view.now,
            due_at=view.now,
            planned_under=view.pool.size_settings,
            **fields,
        )

    def _with_notes(self, write: Launch | Trim) -> Launch | Trim:
        ledger = self._view.snapshot.ledgers[self._set.key]
        return replace(write, notes=ledger.notes_for(write, self._set.books))

    def _add(self, intent: Intent, reason: str, nodes: Sequence[Node] = (), count: int = 0) -> None:
        view = self._view
        self._new.append(intent)
        self._sent.intents.append(intent)
        made = decision(
            name=view.snapshot.name,
            pool=view.pool,
            now=view.now,
            action=intent.kind,
            reason=reason,
            set_key=self._set.key,
            nodes=nodes,
            count=count,
        )
        self._sent.decisions.append(made)

    def _explain(self, why: Why) -> None:
        self._sent.proposals.why.append(why)

    def _remember(self, **changes: object) -> None:
        self._state = replace(self._state, **changes)


def _why_it_grows(sizing: Sizing) -> str:
    """Say why the pool wants more nodes, and what keeps it from asking for them all."""
    limits = [why.text for why in sizing.proposals.why if row_of(why.code).explains == "shortage"]
    if not sizing.unmet or not limits:
        return sizing.cause
    return f"{sizing.cause} {counted(sizing.unmet, 'more node[s]')} cannot be added. {limits[-1]}"


def _reasons_of(nodes: list[Node]) -> str:
    reasons = Counter(node.closing.reason for node in nodes if node.closing)
    if len(reasons) == 1:
        return RULES[next(iter(reasons))].sentence
    return " ".join(
        f"{counted(count, 'node[s]')}: {RULES[reason].sentence}" for reason, count in reasons.most_common()
    )
