"""Gives a node's agent the just-in-time configuration of a runner that takes one job."""

import math

from msgspec.structs import replace

from fleetkeeper.common.errors import Refused, StateConflict
from fleetkeeper.config import Pool
from fleetkeeper.config.schedulers.github import GitHubDemand
from fleetkeeper.control.app import App
from fleetkeeper.control.binding.port import Host
from fleetkeeper.core.node.node import Node
from fleetkeeper.sources.github.api import GitHubApi
from fleetkeeper.sources.github.assignments import (
    Assignment,
    NodeAssignments,
    released,
    runner_name,
    spent,
    taken_offline,
)
from fleetkeeper.sources.github.jobs import JobRows
from fleetkeeper.sources.github.organization import Organization
from fleetkeeper.sources.github.wire import Registration, Runner
from fleetkeeper.sources.github.workers import RunnerJobs
from fleetkeeper.sources.last_run import LastRun

WAITS_AFTER_FAILURE = (60.0, 120.0, 240.0, 600.0)
"""Seconds without a runner after each failure in a row. The first lets GitHub show a job that had begun."""
_CLOSED = "This node is closed to new work."
_STILL_LISTED = "GitHub still lists this node's last runner."


async def runner_config(
    app: App, pool_name: str, pool: Pool, node: Node, last_run: LastRun | None = None
) -> str:
    """Replace the node's runner with a new one. Raises `StateConflict` while the node may not have one."""
    config = pool.demand
    if not isinstance(config, GitHubDemand):
        raise Refused(f"The pool {pool_name} does not run GitHub Actions jobs.")
    host, assignments = Host.of(node), NodeAssignments(app, pool_name)
    assignment = await assignments.change(host.incarnation, lambda old: replace(old, agent=True))
    may_work = node.phase in ("booting", "ready", "unheard", "lost") and node.closing is None
    if assignment.closed or not may_work:
        raise StateConflict(_CLOSED)
    if assignment.withheld:
        raise StateConflict(
            "This node gets no runner for now, because it could be given a job that it must not run."
        )
    if assignment.retry_at is not None and app.now() < assignment.retry_at:
        raise _must_wait(assignment.retry_at - app.now())
    async with GitHubApi.of(app, config) as api:
        return await _Handout(app, pool_name, pool, config, api, host, last_run).issue(assignment)


class _Handout:
    def __init__(
        self,
        app: App,
        pool_name: str,
        pool: Pool,
        config: GitHubDemand,
        api: GitHubApi,
        host: Host,
        last_run: LastRun | None,
    ) -> None:
        self._app, self._pool_name, self._pool, self._config, self._api = app, pool_name, pool, config, api
        self._owner, self._name, self._last_run = host.incarnation, runner_name(host), last_run
        self._assignments = NodeAssignments(app, pool_name)

    async def issue(self, assignment: Assignment) -> str:
        if assignment.deleted_runners:
            assignment = await self._count_late_jobs(assignment)
        # A runner that has run its job is gone and its name is free, so one call usually does it all.
        if_used = released(assignment, assignment.runner_id, used=True)
        if not spent(if_used, self._pool) and (registration := await self._api.register(self._name)):
            return await self._assign(assignment, if_used, registration)
        if not spent(assignment, self._pool):
            assignment = await self._release_last_runner(assignment)
        if assignment.closed or spent(assignment, self._pool):
            raise StateConflict("This node is closed or has reached max_jobs, so it gets no more runners.")
        registration = await self._api.register(self._name)
        if registration is None:
            raise StateConflict(_STILL_LISTED)
        return await self._assign(assignment, assignment, registration)

    async def _assign(self, expected: Assignment, free: Assignment, registration: Registration) -> str:
        """Store the new runner, unless a closing has changed the row since `expected` was read."""
        runner_id, labels = registration.runner.id, self._config.labels
        new = replace(free, runner_id=runner_id, labels=labels, issued_at=self._app.now(), retry_at=None)
        if await self._assignments.change(self._owner, lambda now: new if now == expected else now) != new:
            await self._api.deregister(runner_id)
            raise StateConflict(_CLOSED)
        return registration.encoded_jit_config

    async def _count_late_jobs(self, assignment: Assignment) -> Assignment:
        """A runner that was deleted as idle, before the node was reopened, may have run a job after all."""
        deleted = assignment.deleted_runners
        late_jobs = len((await self._jobs()).on(*deleted))

        def counted(now: Assignment) -> Assignment:
            if now.deleted_runners != deleted:
                return now
            return replace(now, jobs=now.jobs + late_jobs, deleted_runners=())

        return await self._assignments.change(self._owner, counted)

    async def _release_last_runner(self, assignment: Assignment) -> Assignment:
        """Free the node's runner name, and count the last runner as a job if it ran one."""
        used = True
        # Older servers ignore the filter by name.
        for runner in (each for each in await self._api.runners(self._name) if each.name == self._name):
            if runner.id == assignment.runner_id:
                used = await self._remove_exited_runner(runner, assignment)
            elif await self._api.deregister(runner.id) == 422:
                raise await self._ask_later(_STILL_LISTED)
        return await self._assignments.change(
            self._owner, lambda now: released(now, assignment.runner_id, used)
        )

    async def _remove_exited_runner(self, runner: Runner, assignment: Assignment) -> bool:
        """Returns whether it ran a job. GitHub still lists it, so it has probably failed to start."""
        ran_a_job = bool((await self._jobs()).on(runner.id))
        if assignment.retry_at is None and not (ran_a_job or runner.busy):
            raise await self._note_failure(assignment)
        if taken_offline(runner, assignment.labels):
            raise await self._ask_later("Someone took a label off this node's runner.")
        status = await self._api.deregister(runner.id)
        if status == 422:
            raise await self._ask_later("This node's last runner is still running a job.")
        return ran_a_job or status == 404

    async def _note_failure(self, assignment: Assignment) -> StateConflict:
        wait = WAITS_AFTER_FAILURE[min(assignment.failures, len(WAITS_AFTER_FAILURE) - 1)]
        failed = replace(
            assignment,
            failures=assignment.failures + 1,
            last_failure=self._last_run or assignment.last_failure,
            retry_at=self._app.now() + wait,
        )
        await self._assignments.change(self._owner, lambda now: failed if now == assignment else now)
        return _must_wait(wait)

    async def _ask_later(self, reason: str) -> StateConflict:
        """An agent asks every few seconds, and each answer from GitHub would cost several calls."""
        retry_at = self._app.now() + WAITS_AFTER_FAILURE[0]
        await self._assignments.change(self._owner, lambda now: replace(now, retry_at=retry_at))
        return StateConflict(reason)

    async def _jobs(self) -> RunnerJobs:
        organization = await Organization.of(self._app, self._pool_name, self._config)
        return RunnerJobs((await JobRows(self._app, self._pool_name, organization).read()).values())


def _must_wait(seconds: float) -> StateConflict:
    return StateConflict(
        f"This node's last runner finished no job, so the next comes in {math.ceil(seconds)} s."
    )
