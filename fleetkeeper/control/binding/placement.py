"""Works out which VM a worker runs on. Schedulers know only names, and Azure reuses names."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from fleetkeeper.control.binding.port import Host, Worker
from fleetkeeper.core.node.node import Node

_SUFFIX_START = re.compile(r"[-_]")
_LONGEST_NAME = 256


def host_name(name: str) -> str:
    """Return a name in lower case and without its domain, since workers register in either form."""
    return name[:_LONGEST_NAME].lower().partition(".")[0]


def _possible_hosts(worker_name: str) -> Iterator[str]:
    """Yield the name itself, and then the name without ever more of its suffixes: `ci-7-b`, `ci-7`, `ci`."""
    name = host_name(worker_name)
    yield name
    for separator in reversed(list(_SUFFIX_START.finditer(name))):
        yield name[: separator.start()]


class Roster:
    """A pool's VMs by every name that they answer to, including the VMs that have lately gone."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = {node.id: node for node in nodes}
        self._by_name: dict[str, list[Node]] = {}
        for node in self.nodes.values():
            for name in {node.id, *map(host_name, node.names)}:
                self._by_name.setdefault(name, []).append(node)

    def knows(self, node: Node) -> bool:
        """Whether the roster has this incarnation of the node, and agrees on whether it has gone."""
        known = self.nodes.get(node.id)
        if known is None:
            return False
        return Host.of(known).incarnation == Host.of(node).incarnation and known.gone == node.gone

    def namesakes(self, worker: Worker[Any]) -> list[Node]:
        """Return every VM that the worker runs on, may run on, or ran on."""
        if worker.issued_to is not None:
            return [self.nodes[worker.issued_to]] if worker.issued_to in self.nodes else []
        return self._named_by(worker.name)

    def vm_is_down(self, worker_name: str) -> bool:
        """Whether the name is that of a VM which has gone or stopped, and of no VM that may be running."""
        namesakes = self._named_by(worker_name)
        return bool(namesakes) and all(node.gone or node.stopped for node in namesakes)

    def _named_by(self, worker_name: str) -> list[Node]:
        for name in _possible_hosts(worker_name):
            if name in self._by_name:
                return self._by_name[name]
        return []

    def hosts_of(self, worker: Worker[Any]) -> list[Node]:
        """Return the VMs that the worker may run on now. More than one is a name clash."""
        present = [node for node in self.namesakes(worker) if not node.gone]
        if len(present) > 1:
            # A VM that is being deleted yields its name to its successor.
            return [node for node in present if node.phase != "deleting"]
        return present
