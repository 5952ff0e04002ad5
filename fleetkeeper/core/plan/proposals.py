"""What a planning step returns: nodes to close, explanations for `why`, and times to look again."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fleetkeeper.core.cloud import FailureKind
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.plan.view import SetPlan
from fleetkeeper.core.reasons import Reason, stronger

Closings = dict[str, Reason]
"""The reason to close each node, by vmId."""


class Why(NamedTuple):
    """One thing that holds the pool back."""

    code: str
    text: str
    scale_set: SetPlan | None = None
    next_try: float | None = None
    help: str | None = None
    """This and `command` replace the advice in the code's row of `why_codes`."""
    command: str | None = None
    failure: FailureKind | None = None
    ceiling: int | None = None
    quota: str = ""
    """The quota in the way. One set may be held back by several, each for another of its offerings."""
    job: str | None = None


class Shortage(NamedTuple):
    """Why work that suits an offering has no node."""

    code: str
    """The `why` code of the limit in the way."""
    nodes: int


@dataclass
class Proposals:
    """What one planning step proposes. Each step fills its own, and `ranked` merges them."""

    closings: Closings = field(default_factory=dict)
    why: list[Why] = field(default_factory=list)
    look_again: list[float] = field(default_factory=list)

    def close(self, node: Node, reason: Reason) -> None:
        self.closings[node.id] = stronger(self.closings.get(node.id), reason)


def ranked(*proposals: Proposals) -> Proposals:
    """Merge the proposals, with the winning reason for each node and each explanation only once."""
    closings: Closings = {}
    for each in proposals:
        clashes = closings.keys() & each.closings.keys()
        winners = {vm_id: stronger(closings[vm_id], each.closings[vm_id]) for vm_id in clashes}
        closings |= each.closings | winners
    why: dict[object, Why] = {}
    for entry in (entry for each in proposals for entry in each.why):
        why.setdefault((entry.code, entry.scale_set, entry.quota), entry)
    return Proposals(closings, list(why.values()), [at for each in proposals for at in each.look_again])
