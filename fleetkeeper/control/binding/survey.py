"""One listing of a scheduler's workers, sorted onto the pool's VMs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Generic

from fleetkeeper.control.binding.placement import Roster, host_name
from fleetkeeper.control.binding.port import Host, Listing, Mark, R, Worker
from fleetkeeper.control.binding.unplaced import Unplaced
from fleetkeeper.core.node.node import Node

_NAMES_SHOWN = 3


class Survey(Generic[R]):
    def __init__(
        self, roster: Roster, listing: Listing[R], marks: Mapping[str, Mark], unplaced: Sequence[Unplaced]
    ) -> None:
        self.roster, self.from_cache, self.unplaced = roster, listing.from_cache, unplaced
        self.clashing: set[str] = set()
        """The vmIds of VMs that share the name of some worker."""
        self._clashes: Counter[str] = Counter()
        self._workers: dict[str, list[Worker[R]]] = {}
        for listed in listing.workers:
            worker = self.judged(listed, marks.get(listed.id))
            for node in roster.namesakes(worker):
                self._workers.setdefault(node.id, []).append(worker)
            hosts = roster.hosts_of(worker)
            if len(hosts) > 1:
                self.clashing.update(node.id for node in hosts)
                self._clashes[host_name(worker.name)] = len(hosts)

    def named_after(self, node: Node) -> list[Worker[R]]:
        """Return every worker with the VM's name, including those that are left over or are a successor's."""
        return self._workers.get(node.id, [])

    def running_on(self, node: Node) -> list[Worker[R]]:
        return [worker for worker in self.named_after(node) if self.runs_on(worker, node)]

    def runs_on(self, worker: Worker[R], node: Node) -> bool:
        return not worker.left_over and [host.id for host in self.roster.hosts_of(worker)] == [node.id]

    def judged(self, worker: Worker[R], stored_mark: Mark | None) -> Worker[R]:
        """Return the worker with its mark, and as `left_over` if the mark shows that its boot has ended."""
        mark = worker.mark or stored_mark
        if mark is None:
            return worker
        current = [Host.of(node).incarnation for node in self.roster.namesakes(worker) if not node.gone]
        left_over = mark.incarnation not in current and mark.session == worker.session
        return replace(worker, mark=mark, left_over=left_over)

    def remarks(self) -> tuple[str, ...]:
        clashes = [
            f"{count} VMs are called {name[:80]}, so the scheduler cannot tell them apart and "
            "they are left alone; give each scale set its own computerNamePrefix."
            for name, count in sorted(self._clashes.items())
        ]
        present = [node for node in self.roster.nodes.values() if not node.gone]
        oldest = min(present, key=lambda node: node.vm.created_at or 0, default=None)
        unplaced = [
            f"The worker {each.worker.name[:80]!r} is named after no VM of this pool, so the VMs that it may "
            "run on are kept; begin each worker's name with its VM's host name."
            for each in self.unplaced
            if oldest and each.may_run_on(oldest)
        ]
        return (*clashes[:_NAMES_SHOWN], *unplaced[:_NAMES_SHOWN])
