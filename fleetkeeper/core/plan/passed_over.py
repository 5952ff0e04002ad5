"""Handles a scheduler that leaves work waiting although some nodes seem to have room for it.

Some rule that the source cannot see must keep the work off those nodes, so whole nodes are bought for it: one
at first, and more as each new one takes work. If a new node is left empty too, buying cannot help, and stops.
"""

from itertools import islice
from typing import NamedTuple

from fleetkeeper.common.wording import counted
from fleetkeeper.core.demand import Work
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.nouns import work_phrase
from fleetkeeper.core.plan.packing import Backlog
from fleetkeeper.core.plan.proposals import Why
from fleetkeeper.core.plan.supply import Supply, room_on
from fleetkeeper.core.plan.view import PoolView
from fleetkeeper.core.sets import PassedOver

_TIME_TO_USE_ROOM = 90.0
"""How long a scheduler may take to use room."""
_TRIES_AGAIN_AFTER = 3600.0
_ROOMS_KEPT = 200


class Verdict(NamedTuple):
    memory: PassedOver = PassedOver()
    why: tuple[Why, ...] = ()
    nodes: int = 0
    """How many whole nodes to find for the work that seems to fit on the refused nodes."""
    refused: frozenset[str] = frozenset()
    """The vmIds of the nodes whose room the scheduler has left unused for too long."""
    rest: tuple[Work, ...] = ()
    """The work that does not fit on the refused nodes."""


def judge(view: PoolView, supply: Supply, work: list[Work]) -> Verdict:
    """Find the nodes that the scheduler passes over, and decide how many nodes to add because of them."""
    known, now = view.snapshot.memory.passed_over, view.now
    ready = [node for node in supply.serving if node.phase == "ready"]
    # A scheduler cannot pass over work that is not in its queue yet.
    stranded = [each for each in work if each.stranded]
    backlog = Backlog(each for each in work if not each.stranded)

    def fits_some_work(node: Node) -> bool:
        room = room_on(view, node, not node.idle)
        return room is not None and backlog.fits(*room)

    # The clock runs for every open node that some waiting item fits, and restarts when the node starts a job.
    roomy = list(islice(filter(fits_some_work, ready), _ROOMS_KEPT))
    rooms = {
        node.id: max(known.rooms.get(node.id, now), node.report.since if node.report else now)
        for node in roomy
    }
    refused = [node for node in roomy if now - rooms[node.id] >= _TIME_TO_USE_ROOM]
    waiting = backlog.left
    for node in refused:
        if room := room_on(view, node, not node.idle):
            backlog.fill(node.id, *room)
    items = waiting - backlog.left

    expired = known.gave_up_at is not None and now - known.gave_up_at >= _TRIES_AGAIN_AFTER
    since, gave_up_at = (None, None) if expired else (known.since, known.gave_up_at)
    if not items:
        return Verdict(PassedOver(rooms, since, gave_up_at))
    since = since or now
    unplaced = work_phrase(view.pool.demand.type, "[is|are] waiting although some nodes seem to have room.")
    text = counted(items, unplaced)
    if gave_up_at or any(node.born_at >= since and node.idle for node in refused):
        why = Why("passed_over", f"{text} A new node was passed over too, so no more are added.")
        return Verdict(PassedOver(rooms, since, gave_up_at or now), (why,))
    new_nodes_at_work = sum(node.born_at >= since and not node.idle for node in ready)
    why = Why("passed_over", f"{text} The scheduler will not use that room, so nodes are added.")
    return Verdict(
        memory=PassedOver(rooms, since),
        why=(why,),
        nodes=min(items, 1 + new_nodes_at_work),
        refused=frozenset(node.id for node in refused),
        rest=(*backlog.waiting, *stranded),
    )
