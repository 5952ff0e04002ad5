"""What operators have put in force on a pool: a pause, an override, drains, and orders for its nodes."""

from collections.abc import Iterable

from msgspec.structs import replace

from fleetkeeper.common.durations import format_time, readable_time
from fleetkeeper.common.wording import counted
from fleetkeeper.config import Pool
from fleetkeeper.control.store.fleet import Fleet, Override, PauseNote
from fleetkeeper.core.status import Intervention, PoolStatus, SetStatus, StandingOrder

_WHILE_PAUSED = "Nothing is created, reimaged or deleted."
_ORDERS = {
    "hold": "node[s] [is|are] held for inspection",
    "drain": "node[s] [is|are] drained or draining",
    "reimage": "node[s] [is|are] to be reimaged",
    "remove": "node[s] [is|are] to be deleted",
    "force_remove": "node[s] [is|are] to be deleted, busy or not",
}


def in_force(fleet: Fleet, name: str, sets: Iterable[SetStatus], now: float) -> tuple[Intervention, ...]:
    """List everything that operators have put in force on a pool, each with the command that undoes it."""
    override = fleet.override_of(name)
    found = []
    if fleet.record.paused:
        found.append(_pause("Every pool is paused", fleet.record.pause_note, "fleetkeeper resume --all"))
    if override.detached:
        detached = _pause("The pool is detached", override.pause_note, f"fleetkeeper resume {name}")
        found.append(replace(detached, text=f"{detached.text} It may be removed with its VMs left running."))
    elif override.paused:
        found.append(_pause("The pool is paused", override.pause_note, f"fleetkeeper resume {name}"))
    if now < override.until:
        found.append(_override(name, override))
    found += _drains(name, fleet.config.pools[name], override)
    return (*found, *(_order(name, order) for entry in sets for order in entry.orders))


def with_pause_explained(pool: PoolStatus) -> PoolStatus:
    """Remove the talk of observe mode from the status of a pool that is not configured to observe.

    A pass treats a paused pool as in observe mode and says so, which would mislead the operator.
    """
    if pool.mode == "observe":
        return pool
    reason = pool.reason
    for entry in pool.why:
        if entry.code == "observe":
            reason = reason.replace(entry.text, "It is paused." if pool.paused else "").strip()
    return replace(pool, reason=reason, why=tuple(entry for entry in pool.why if entry.code != "observe"))


def _pause(state: str, note: PauseNote | None, undo: str) -> Intervention:
    """A pause that a restore or an earlier release made has no note."""
    if note is None:
        return Intervention(kind="pause", text=f"{state}. {_WHILE_PAUSED}", undo=undo)
    who = f"by {note.by}, " if note.by else ""
    why = f"Reason: {note.reason.rstrip('.')}." if note.reason else "No reason was given."
    text = f"{state} ({who}since {readable_time(note.at)}). {why} {_WHILE_PAUSED}"
    since = format_time(note.at)
    return Intervention(
        kind="pause", text=text, undo=undo, by=note.by, reason=note.reason or None, since=since
    )


def _override(pool: str, override: Override) -> Intervention:
    view = override.view()
    undo = f"fleetkeeper override {pool} --clear"
    return Intervention(kind="override", text=f"Override: {view.text}", until=view.until, undo=undo)


def _drains(name: str, pool: Pool, override: Override) -> list[Intervention]:
    if override.draining:
        text = "The pool is being drained: each VM is deleted when its work ends."
        return [Intervention(kind="draining", text=text, undo=f"fleetkeeper drain {name} --cancel")]
    return [
        Intervention(
            kind="draining",
            text=f"{entry.label} is being drained: each VM is deleted when its work ends.",
            undo=f"fleetkeeper drain {name} --scale-set {entry.label} --cancel",
        )
        for entry in pool.scale_sets
        if entry.ref.key in override.draining_sets
    ]


def _order(pool: str, order: StandingOrder) -> Intervention:
    state = counted(order.count, _ORDERS.get(order.order, f"node[s] [has|have] the order {order.order}"))
    more = f" and {order.count - len(order.nodes)} more" if order.count > len(order.nodes) else ""
    node = order.nodes[0] if order.count == 1 else "NODE"
    return Intervention(
        kind=order.order,
        text=f"{state}: {', '.join(order.nodes)}{more}.",
        undo=f"fleetkeeper node release {pool}/{node}",
    )
