"""Chooses the nodes that a pool can do without, once they have been idle for `idle_timeout`."""

from typing import NamedTuple

from fleetkeeper.common.wording import counted
from fleetkeeper.config.demand import TargetDemand
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.plan import parking
from fleetkeeper.core.plan.allocator import Allocator
from fleetkeeper.core.plan.proposals import Proposals, Why
from fleetkeeper.core.plan.supply import Packed, Supply, is_leaving
from fleetkeeper.core.plan.view import PoolView
from fleetkeeper.core.reasons import Reason, standing_of

Peaks = tuple[tuple[float, int], ...]


class Floor(NamedTuple):
    """The sizes below which no node is removed."""

    minimum: int
    """The pool's `min_nodes`. It keeps only nodes of the offerings that `min_nodes_on` allows."""
    recent_peak: int


def recent_peaks(view: PoolView, wanted: int, counts_busy: bool) -> Peaks:
    """Return the sizes wanted within `idle_timeout`, largest first, each with when it was last wanted.

    Where nodes cannot say how long they have been idle, the pool holds its peak size for that long instead.
    """
    if counts_busy or isinstance(view.pool.demand, TargetDemand):
        return ()
    known, now = view.snapshot.memory.peaks, view.now
    # The last size stood until now. On the first pass, what is already there gets a full timeout too.
    last = known[-1][1] if known else view.phases.total()
    peaks = [
        (at, size)
        for at, size in known[:-1]
        if now - at < view.pool.idle_timeout and size > max(last, wanted)
    ]
    if last > wanted:
        peaks.append((now, last))
    return (*peaks, (now, wanted))


def scale_in(
    view: PoolView,
    allocator: Allocator,
    supply: Supply,
    packed: Packed,
    floor: Floor,
    counts_busy: bool,
    in_the_way: set[str],
) -> Proposals:
    """Close the spare nodes that have been idle long enough, and any nodes above `max_nodes`.

    The spare nodes that are `in_the_way` of other pools' work are deleted without waiting.
    """
    if view.demand.problem is not None:
        return Proposals()
    if not view.may_disturb:
        return Proposals(why=_why_no_scale_in(view, min(len(packed.spare), supply.total - max(floor))))
    pool, proposals = view.pool, Proposals()
    max_nodes = pool.max_nodes or 0
    if not packed.spare and len(supply.serving) <= max_nodes:
        return proposals

    listed = [node for node in supply.serving if node.listed]
    over_ceiling = len(listed) - max_nodes
    # Nodes out for a reimage are coming back, but a new VM that may yet fail is no reason to give one up.
    staying = [*listed, *filter(_is_out_for_reimage, supply.upcoming)]
    size, above_minimum = len(staying), sum(map(view.holds_floor, staying)) - floor.minimum
    idle_timeouts = {key: pool.idle_timeout_of(key) for key in view.sets}
    candidates = packed.spare + supply.serving[::-1] if over_ceiling > len(packed.spare) else packed.spare
    for node in candidates:
        if node.id not in supply.removable or node.id in proposals.closings:
            continue
        if over_ceiling <= 0:
            if size <= floor.recent_peak or (view.holds_floor(node) and above_minimum <= 0):
                continue
            if counts_busy and node.report and not is_leaving(view, node) and node.id not in in_the_way:
                idle_until = node.report.since + idle_timeouts[node.set_key]
                if view.now < idle_until:
                    proposals.look_again.append(idle_until)
                    continue
        has_room = over_ceiling <= 0 and node.id not in in_the_way
        proposals.close(node, _reason(view, allocator, node, has_room))
        size, over_ceiling = size - 1, over_ceiling - 1
        above_minimum -= view.holds_floor(node)
    return proposals


def _is_out_for_reimage(node: Node) -> bool:
    return node.listed and (node.disruption_slot or node.phase == "reimaging")


def _reason(view: PoolView, allocator: Allocator, node: Node, has_room: bool) -> Reason:
    if node.closed_for and standing_of(node.closed_for, view.pool) == "replaced":
        return node.closed_for
    is_cheapest = not allocator.cheaper[view.offering_of(node)]
    return "park" if has_room and is_cheapest and parking.is_worth_parking(view, node) else "scale_in"


def _why_no_scale_in(view: PoolView, extra: int) -> list[Why]:
    if extra <= 0:
        return []
    text = counted(
        extra, "node[s] [is|are] not needed, and [is|are] kept because this pool deletes no running VM."
    )
    help = "Set busy: check-in, or never." if view.pool.mode == "manage" else "Set mode: manage."
    return [Why("cannot_shrink", text, help=help)]
