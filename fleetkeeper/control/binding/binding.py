"""Closes, reopens and forgets a pool's nodes, by acting on their workers.

Two rules hold throughout. Any sign of work keeps a VM. Nothing that Fleetkeeper did itself counts as a sign
that a VM is sound.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Generic

from msgspec.structs import replace

from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.binding.complaints import Complaints
from fleetkeeper.control.binding.loads import is_taken_offline, load_of, shows_life
from fleetkeeper.control.binding.marks import MarkRows
from fleetkeeper.control.binding.placement import Roster
from fleetkeeper.control.binding.port import Host, Mark, Member, R, SchedulerAdapter, Worker
from fleetkeeper.control.binding.survey import Survey
from fleetkeeper.control.binding.unplaced import find_unplaced
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.ports import SourceError
from fleetkeeper.control.store.nodes import list_nodes
from fleetkeeper.core.demand import NAME_CLASH, Demand, Load
from fleetkeeper.core.node.blockers import drain_ends_at
from fleetkeeper.core.node.handshake import used_up
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.reasons import standing_of

_FAILURES_SHOWN = 3


def may_go_while_silent(node: Node, pool: Pool) -> bool:
    """Whether the node has been waited for long enough. Until then, its worker may be about to connect."""
    if node.needs_wipe or used_up(node, pool):
        return True
    if node.closed_for in ("boot_timeout", "lost", "max_jobs", "cannot_reimage"):
        return True
    return node.lost and (node.report is None or node.closed_for in ("remove", "reimage"))


class Binding(Generic[R]):
    """The loop's `Scheduler`, on top of any scheduler's adapter. One binding serves one pass or action."""

    def __init__(self, app: App, pool_name: str, pool: Pool, adapter: SchedulerAdapter[R]) -> None:
        self._app, self._name, self._pool = app, pool_name, pool
        self._adapter, self._traits = adapter, adapter.traits
        prefix = adapter.traits.marks_row_prefix
        self._mark_rows = MarkRows(app, pool_name, prefix) if prefix else None
        self._complaints = Complaints(app, pool_name)
        self._survey: Survey[R] | None = None
        self._surveying = asyncio.Lock()

    async def demand(self, nodes: Sequence[Node]) -> Demand:
        survey = self._survey = await self._take_survey(Roster(nodes), allow_cache=True)
        placed = [(node, survey.running_on(node)) for node in nodes if not node.gone]
        members = [
            Member(Host.of(node), worker)
            for node, workers in placed
            for worker in workers
            if shows_life(worker, node)
        ]
        queue = await self._adapter.queue(members)

        loads: dict[str, Load] = {}
        failures: dict[str, str] = {}
        for node, workers in placed:
            if node.id in survey.clashing and not node.stopped:
                loads[node.id] = NAME_CLASH
            elif load := load_of(node, workers, queue.used, self._traits):
                loads[node.id] = load
            elif failure := next((worker.failure for worker in workers if worker.failure), None):
                failures[node.id] = f"On {node.vm.name}, {failure}"
        remarks = (
            *survey.remarks(),
            *list(failures.values())[:_FAILURES_SHOWN],
            *queue.demand.remarks,
        )
        waiting = (*self._adapter.stranded(survey.roster.vm_is_down), *queue.demand.waiting)
        runs = tuple(run for _, workers in placed for worker in workers for run in worker.runs)
        return replace(
            queue.demand,
            waiting=waiting,
            loads=loads,
            failing_workers=failures,
            remarks=remarks,
            refusals=await self._complaints.recent(),
            runs=runs,
        )

    async def close(self, node: Node) -> bool:
        """Cordon the node's workers, and return whether the node now surely holds no work."""
        if node.stopped:
            return True
        async with self._complaints.recording(node, "closed"):
            survey = await self._survey_for(node)
            if node.id in survey.clashing:
                return False
            # The time is taken first, so that the workers are read after the wait for a cordon has ended.
            now = self._app.now()
            workers = await self._running_on(node, survey)
            if _is_kept(node, workers, self._pool):
                return False
            workers = await self._cordon(node, workers, survey)
            if _is_kept(node, workers, self._pool):
                return False
            if not all(self._is_shut(worker, now) for worker in workers):
                return False
            if self._traits.work_ends_only_by_drain and now >= drain_ends_at(node, self._pool):
                await together(self._adapter.drain(worker) for worker in workers)
            return self._holds_no_work(node, workers, survey)

    async def reopen(self, node: Node) -> None:
        """Lift our own cordons from the node's workers. A mark names its VM, so a name clash is no bar."""
        async with self._complaints.recording(node, "reopened"):
            survey = await self._survey_for(node)
            workers = await self._refreshed(node, survey.named_after(node), survey)
            await together(
                self._adapter.uncordon(worker) for worker in workers if _closed_by_us(worker, node)
            )
            await self._store_marks(node, {})

    async def evict(self, node: Node) -> None:
        async with self._complaints.recording(node, "emptied"):
            survey = await self._survey_for(node)
            workers = await self._cordon(node, await self._running_on(node, survey), survey)
            await together(self._adapter.drain(worker) for worker in workers if worker.contact == "connected")

    async def forget(self, node: Node) -> None:
        async with self._complaints.recording(node, "deregistered"):
            survey = await self._survey_for(node)
            for worker in await self._refreshed(node, survey.named_after(node), survey):
                if self._is_dead(worker, node, survey):
                    await self._remove(node, worker, survey)
                elif node.gone and _closed_by_us(worker, node):
                    # A newer VM has taken the registration over, or is about to, and our cordon with it.
                    await self._adapter.uncordon(worker)
            if node.gone:
                await self._store_marks(node, {})

    def _is_shut(self, worker: Worker[R], now: float) -> bool:
        """Whether no job can reach the worker any more, and none can be on its way."""
        if worker.contact == "unregistered":
            return True
        if not worker.cordoned:
            return False
        if worker.contact == "disconnected" or worker.mark is None or not self._traits.cordon_wait:
            return True
        return now - worker.mark.at >= self._traits.cordon_wait

    def _holds_no_work(self, node: Node, workers: Sequence[Worker[R]], survey: Survey[R]) -> bool:
        """Whether the VM surely runs no job, on its own workers or on any whose VM is unknown."""
        if any(worker.running for worker in workers):
            return False
        alive = any(shows_life(worker, node) for worker in workers)
        if not alive and not may_go_while_silent(node, self._pool):
            return False
        registered = any(worker.contact != "unregistered" for worker in workers)
        if not registered and _job_is_unaccounted_for(node, workers):
            return False
        if _rules_out_other_workers(workers) or (registered and self._traits.one_worker_per_vm):
            return True
        strays = [each.worker for each in survey.unplaced if each.may_run_on(node)]
        if strays and not registered:
            # A worker that matches no VM cannot be cordoned, and likeliest runs on a VM that shows no worker.
            return False
        return not any(worker.running for worker in strays)

    def _is_dead(self, worker: Worker[R], node: Node, survey: Survey[R]) -> bool:
        """Whether the worker ended with the VM or with its old disk, so that it is no newer one's."""
        name_in_use = bool(survey.roster.hosts_of(worker))
        if name_in_use and self._traits.registers_only_at_boot:
            return False
        if worker.left_over:
            return True
        if not node.gone or name_in_use:
            return False
        # A new session under our cordon belongs to a successor that Azure has not listed yet.
        return not (worker.mark and worker.contact == "connected")

    async def _remove(self, node: Node, worker: Worker[R], survey: Survey[R]) -> None:
        if not await self._adapter.remove(worker):
            await self._cordon(node, [worker], survey)
            raise SourceError("The scheduler has yet to give up on the job that its worker was running.")

    async def _cordon(self, node: Node, workers: list[Worker[R]], survey: Survey[R]) -> list[Worker[R]]:
        """Cordon the workers, and return them as read afterwards, which shows a job that just landed."""
        incarnation = Host.of(node).incarnation
        marks = {worker.id: worker.mark for worker in workers if worker.mark}
        to_cordon = [
            worker
            for worker in workers
            if not worker.taken_offline
            and not (worker.cordoned and worker.mark and worker.mark.incarnation == incarnation)
        ]
        if not to_cordon:
            return workers
        for worker in to_cordon:
            marks[worker.id] = Mark(incarnation, worker.session, self._app.now(), worker.last_drain)
        await self._store_marks(node, marks)
        await together(self._adapter.cordon(worker, marks[worker.id]) for worker in to_cordon)
        return await self._refreshed(node, workers, survey)

    async def _running_on(self, node: Node, survey: Survey[R]) -> list[Worker[R]]:
        workers = await self._refreshed(node, survey.named_after(node), survey)
        return [worker for worker in workers if survey.runs_on(worker, node)]

    async def _refreshed(
        self, node: Node, workers: Sequence[Worker[R]], survey: Survey[R]
    ) -> list[Worker[R]]:
        """Read the workers again, since someone may have stepped in after the listing."""
        fresh = await together(self._adapter.refresh(worker) for worker in workers)
        stored = await self._mark_rows.read(node.id) if self._mark_rows and workers else {}
        return [
            survey.judged(worker, stored.get(worker.id) or self._mark_of_another_vm(listed, node))
            for listed, worker in zip(workers, fresh, strict=True)
            if worker
        ]

    def _mark_of_another_vm(self, listed: Worker[R], node: Node) -> Mark | None:
        """Return the worker's mark if it is stored in a namesake's row, and so is only in the survey."""
        mark = listed.mark
        return mark if self._mark_rows and mark and mark.incarnation.vm_id != node.id else None

    async def _store_marks(self, node: Node, marks: Mapping[str, Mark]) -> None:
        if self._mark_rows:
            await self._mark_rows.write(node.id, marks)

    async def _survey_for(self, node: Node) -> Survey[R]:
        """Return a survey that shows this node's workers. One serves a whole pass or action where it can."""
        async with self._surveying:
            survey = self._survey
            if survey is None or not survey.roster.knows(node):
                stored = await list_nodes(self._app, self._name)
                survey = await self._take_survey(Roster([*stored, node]), allow_cache=True)
            if survey.from_cache and not _rules_out_other_workers(survey.named_after(node)):
                survey = await self._take_survey(survey.roster, allow_cache=False)
            self._survey = survey
            return survey

    async def _take_survey(self, roster: Roster, *, allow_cache: bool) -> Survey[R]:
        hosts = [Host.of(node) for node in roster.nodes.values()]
        listing = await self._adapter.workers(hosts, allow_cache=allow_cache)
        marks = await self._mark_rows.read_all() if self._mark_rows else {}
        unplaced = await find_unplaced(self._app, self._name, self._pool, roster, listing.workers)
        return Survey(roster, listing, marks, unplaced)


def _is_kept(node: Node, workers: Sequence[Worker[R]], pool: Pool) -> bool:
    """Whether an operator has told the scheduler to leave this VM alone."""
    protected = any(worker.protected_from_scale_in for worker in workers)
    is_given_up = node.closed_for == "lost" or standing_of(node.closed_for, pool) in ("surplus", "replaced")
    return is_taken_offline(node, workers) or (protected and is_given_up)


def _job_is_unaccounted_for(node: Node, workers: Sequence[Worker[R]]) -> bool:
    """Whether a lost node's worker left the listing in mid-job. Such a worker may only be out of sight."""
    was_busy = node.report is not None and not node.idle
    return node.closed_for == "lost" and was_busy and not any(worker.jobs_ended_at for worker in workers)


def _closed_by_us(worker: Worker[R], node: Node) -> bool:
    return worker.mark is not None and worker.mark.incarnation.vm_id == node.id and not worker.taken_offline


def _rules_out_other_workers(workers: Sequence[Worker[R]]) -> bool:
    return any(worker.is_sole_worker for worker in workers)
