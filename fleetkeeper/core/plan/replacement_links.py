"""Which old nodes have a replacement, from what the launches and their VMs say that they replace."""

from collections import Counter
from collections.abc import Iterator

from fleetkeeper.core.cloud import offering_key
from fleetkeeper.core.intents import Replacement
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.observe import writes
from fleetkeeper.core.plan.view import PoolView, SetPlan
from fleetkeeper.core.reasons import Reason, standing_of

_COUNTED_ON = ("ready", "unheard", "closed", "booting", "reimaging")


class ReplacementLinks:
    """A replacement that is on its way is kept for the node that it replaces, so no other work counts on it.

    Once that node has gone for any other reason, the new VM is ordinary supply.
    """

    def __init__(self, view: PoolView) -> None:
        self._view = view
        self.awaited: dict[str, Reason] = {}
        """By vmId: the old nodes whose replacement is still on its way."""
        self.delivered: dict[str, Reason] = {}
        """By vmId: the old nodes whose replacement has come up."""
        self.reserved_nodes: set[str] = set()
        """The vmIds of the replacements that are booting."""
        self.reserved_requests = Counter[str]()
        """By offering key: the replacements that no listing shows yet."""
        for scale_set in view.sets.values():
            for key, replacement in _open_requests(scale_set):
                self.reserved_requests[key] += self._note(replacement, self.awaited)
            for node in scale_set.nodes:
                if node.replaces is not None:
                    self._note_new_node(node, node.replaces)
        for vm_id in self.awaited:
            # A large node may have several replacements, and waits for the last of them.
            self.delivered.pop(vm_id, None)

    def _note_new_node(self, node: Node, replacement: Replacement) -> None:
        if not self._is_counted_on(node):
            return
        if node.phase != "booting" or node.incarnation.generation > 0:
            self._note(replacement, self.delivered)
        elif self._note(replacement, self.awaited):
            self.reserved_nodes.add(node.id)

    def _note(self, replacement: Replacement, old_nodes: dict[str, Reason]) -> bool:
        """Return whether any of the nodes to be replaced is still there."""
        known = self._view.snapshot.nodes
        still_there = [i for i in replacement.vm_ids if i in known and self._is_counted_on(known[i])]
        old_nodes.update(dict.fromkeys(still_there, replacement.reason))
        return bool(still_there)

    def _is_counted_on(self, node: Node) -> bool:
        standing = standing_of(node.closed_for, self._view.pool)
        return node.phase in _COUNTED_ON and standing not in ("out", "surplus")


def _open_requests(scale_set: SetPlan) -> Iterator[tuple[str, Replacement]]:
    """The replacements that the set's launches have yet to bring, each with the key of its offering."""
    for launch in writes.launches(scale_set.books.writes):
        still_open = scale_set.estimate.open_launches.get(launch.id, 0)
        # VMs are bound to a launch's requests in order, and the replacements are its last.
        for replacement in launch.replaces[-still_open:] if still_open else ():
            yield offering_key(scale_set.key, launch.offering), replacement
