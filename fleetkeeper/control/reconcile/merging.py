"""Puts a pass's changes to a node on top of a change that a check-in or an action stored meanwhile."""

from typing import NamedTuple

from msgspec.structs import replace

from fleetkeeper.core.models import as_listed
from fleetkeeper.core.node.node import Node

_DECISIONS = frozenset({"service", "order", "refresh"})
"""The parts of a node that every decision of a pass rests on."""
_PARTS = (*_DECISIONS, "incarnation", "cordoned")


class Merged(NamedTuple):
    node: Node
    is_whole: bool
    """This is False if the pass's decisions about the node were dropped, and must be made again."""


def merge_node(base: Node, mine: Node, theirs: Node) -> Merged:
    """Merge two changes to one node.

    `base` is the node as the pass read it, `mine` as the pass left it, and `theirs` as it is stored now.

    What the pass saw in Azure is always applied again, to the stored node, with all that follows from it.
    What the pass decided stands only if the other writer changed nothing that the decision rests on.
    """
    merged = _with_listing(theirs, base, mine)
    decided = _differences(_with_listing(base, base, mine), mine)
    if decided and _differences(base, theirs) & (_DECISIONS | decided):
        return Merged(merged, is_whole=False)
    return Merged(replace(merged, **{part: getattr(mine, part) for part in decided}), is_whole=True)


def _with_listing(node: Node, base: Node, mine: Node) -> Node:
    """Return `node` with what the pass saw in Azure, which `mine` holds."""
    to_forget = node.to_forget if mine.to_forget == base.to_forget else mine.to_forget
    listed = as_listed(node, mine.vm, mine.models, mine.stale)
    return replace(listed, presence=mine.presence, to_forget=to_forget)


def _differences(one: Node, other: Node) -> set[str]:
    return {part for part in _PARTS if getattr(one, part) != getattr(other, part)}
