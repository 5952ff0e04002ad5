"""Names the VMs that are paid for, cannot say whether they work, and so are kept."""

from collections.abc import Iterator

from fleetkeeper.common.durations import readable_time
from fleetkeeper.common.wording import counted, money
from fleetkeeper.core.demand import NAME_CLASH
from fleetkeeper.core.node.blockers import given_up_at
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.plan.proposals import Why
from fleetkeeper.core.plan.view import PoolView

SILENT_VM = "silent_vm"
"""The code of each such explanation starts with this. The alert on stuck pools watches for it."""
_SHOWN_AFTER = 480.0
"""A VM is named after this long a silence. The alert runs every 5 minutes, so mail goes out within 15."""
_DELETED_SOON = 660.0
"""A VM that `remove_lost_after` deletes after at most this long a silence needs no person."""
_MOST_NAMED = 5


def silent_vms(view: PoolView) -> Iterator[Why]:
    kept = []
    for node in view.in_phase("lost", "unheard", "closed", "ready"):
        since = _silent_since(view, node)
        if since is not None and _needs_a_person(view, node, since):
            kept.append((since, node))
    kept.sort(key=lambda silence: (silence[0], silence[1].id))
    for number, (since, node) in enumerate(kept[:_MOST_NAMED]):
        scale_set = view.sets[node.set_key]
        price = view.offering_of(node).hourly_price
        cost = (
            f"{money(price, view.snapshot.currency)} an hour"
            if price is not None
            else f"the full price of a {_size_name(view, node)} VM"
        )
        text = (
            f"{node.vm.name} has been silent since {readable_time(since)}. "
            f"It may still be working, so it is kept, and costs {cost}."
        )
        yield Why(f"{SILENT_VM}_{number}", text, scale_set, command=_removal_command(view, node))
    if unnamed := len(kept[_MOST_NAMED:]):
        text = counted(unnamed, "more silent VM[s] [is|are] kept and paid for.")
        yield Why(f"{SILENT_VM}_{_MOST_NAMED}", text)


def _silent_since(view: PoolView, node: Node) -> float | None:
    report = node.report
    if report is not None:
        if report.load == NAME_CLASH:
            return report.since
        return report.at if node.lost else None
    if node.lost:
        return (node.booting_since or node.born_at) + view.pool.boot_timeout
    if node.booting_since is not None or not view.pool.reports:
        return None
    # An adopted VM may be far older than Fleetkeeper's first chance to hear it.
    return max(node.born_at, view.snapshot.memory.hearing_since)


def _needs_a_person(view: PoolView, node: Node, since: float) -> bool:
    if node.order == "hold" or not node.listed:
        return False
    deleted_soon = given_up_at(node, view.pool) - since < _DELETED_SOON
    return view.now - since >= (_DELETED_SOON if deleted_soon else _SHOWN_AFTER)


def _size_name(view: PoolView, node: Node) -> str:
    return view.size_of(node).name or "running"


def _removal_command(view: PoolView, node: Node) -> str:
    """Return the command that deletes the VM. Fleetkeeper deletes only in a managed pool that it sizes."""
    scale_set = view.sets[node.set_key]
    if view.pool.mode == "manage" and view.pool.owns_size:
        return f"fleetkeeper node remove {view.snapshot.name}/{scale_set.label}/{node.vm.name} --force"
    return scale_set.config.ref.delete_command(node.vm.instance_id)
