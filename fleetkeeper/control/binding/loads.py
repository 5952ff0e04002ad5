"""What a VM's workers say about it: whether it is alive, and what it runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from fleetkeeper.control.binding.port import Traits, Worker
from fleetkeeper.core.demand import Load
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Reporting, Unwatched
from fleetkeeper.core.resources import Resources

Workers = Sequence[Worker[Any]]


def shows_life(worker: Worker[Any], node: Node) -> bool:
    """Whether the worker shows that its node is alive.

    A worker whose contact our cordon hides keeps a sound node sound, but never makes one so.
    """
    if worker.contact == "hidden":
        return worker.taken_offline or isinstance(node.health, Reporting | Unwatched)
    return worker.contact == "connected"


def is_taken_offline(node: Node, workers: Workers) -> bool:
    """Whether an operator has closed the node. A dead registration beside a live one does not count."""
    live = [worker for worker in workers if shows_life(worker, node)]
    return any(worker.taken_offline for worker in live or workers)


def load_of(node: Node, workers: Workers, used: Mapping[str, Resources], traits: Traits) -> Load | None:
    """Return the sum of the loads of the VM's workers, or None if the VM is silent."""
    running = sum(worker.running for worker in workers)
    if node.phase == "evicted":
        # An evicted node's work is bought for, and a job that is leaving is in the queue again already.
        running -= sum(worker.leaving for worker in workers)
    jobs_started = _jobs_started(node, workers, running)
    has_new_job = (jobs_started or 0) > _jobs_counted(node)
    if not has_new_job and not any(shows_life(worker, node) for worker in workers):
        return None
    busiest = max(reversed(workers), key=lambda worker: (worker.running, worker.id in used))
    return Load(
        running=running,
        used=used.get(busiest.id),
        jobs_started=jobs_started,
        job=busiest.job[:200] if running else "",
        offline=is_taken_offline(node, workers),
        protected_from_scale_in=any(worker.protected_from_scale_in for worker in workers),
        protected_from_interruption=traits.work_ends_only_by_drain,
    )


def _jobs_started(node: Node, workers: Workers, running: int) -> int | None:
    """Return how many jobs the node has started, or None to have them counted from rises in `running`."""
    exact = [worker.jobs_started for worker in workers if worker.jobs_started is not None]
    if exact:
        return sum(exact)
    ended = sum(at > node.born_at for worker in workers for at in worker.jobs_ended_at)
    if ended and ended + running > _jobs_counted(node):
        return ended + running
    return None


def _jobs_counted(node: Node) -> int:
    return node.report.jobs if node.report else 0
