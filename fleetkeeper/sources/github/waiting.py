"""Works out which recorded jobs still wait for a runner of one pool."""

from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from fleetkeeper.core.demand import Demand, Work
from fleetkeeper.sources import matching
from fleetkeeper.sources.github.jobs import Job, Stage
from fleetkeeper.sources.github.organization import Organization, folded
from fleetkeeper.sources.github.wire import Runner


def demand_of(
    pool_name: str,
    organization: Organization,
    jobs: Collection[Job],
    newly_busy: Iterable[Runner],
    needs_regular: Callable[[Job], bool],
) -> Demand:
    """`newly_busy` are the runners that have become busy since the poll last read jobs.

    Where no webhook has said which job such a runner took, the job is still recorded as queued. It is taken
    to be the oldest, or else a second VM would be bought for it.
    """
    ours = [job for job in jobs if job.stage == Stage.QUEUED and takes(pool_name, organization, job)]
    named = {job.runner_id for job in jobs}
    started = sum(
        runner.id not in named and _labels(runner) == organization.labels[pool_name] for runner in newly_busy
    )
    waiting = sorted(ours, key=lambda job: job.created_at)[started:]
    anywhere = _work(organization, (job for job in waiting if not needs_regular(job)))
    regular_only = _work(organization, filter(needs_regular, waiting))
    return Demand(
        waiting=(*anywhere, *map(_regular_only, regular_only)),
        waiting_since=waiting[0].created_at if waiting else None,
        needs_regular=any(map(needs_regular, jobs)),
    )


def takes(pool_name: str, organization: Organization, job: Job) -> bool:
    """Whether the pool has the job's labels, and serves its repository."""
    if job.public and not organization.pools[pool_name].public_repositories:
        return False
    return organization.runs(pool_name, job.repository, job.labels)


def _work(organization: Organization, jobs: Iterable[Job]) -> tuple[Work, ...]:
    return matching.whole_node_work(
        [
            pool
            for pool in organization.recorders(job.repository, job.labels)
            if takes(pool, organization, job)
        ]
        for job in jobs
    )


def _regular_only(work: Work) -> Work:
    return replace(work, regular_only=True, overlap=work.overlap and replace(work.overlap, kind="regular"))


def _labels(runner: Runner) -> frozenset[str]:
    return frozenset(folded(label.name for label in runner.labels))
