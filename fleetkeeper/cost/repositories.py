"""Shares a GitHub pool's use among the repositories whose jobs it ran.

A repository's part of a day is its part of that day's job time. The time that VMs spent booting or idle is
shared in the same way, so the repositories' costs add up to the pool's.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import astuple, replace

from fleetkeeper.core.demand import JobRun
from fleetkeeper.cost.records import RepositoryUse, Tally, Used

MOST_REPOSITORIES = 200
"""A tally names this many repositories, and sums any further ones under `OTHERS`."""
OTHERS = "(other repositories)"
HOW_COST_IS_SHARED = (
    "A GitHub pool's cost for each day, idle time included, is shared by how long each repository's jobs "
    "ran. A row without a repository holds other pools, and days without a job."
)


def with_runs(
    known: Mapping[str, RepositoryUse], runs: Iterable[JobRun], start: float, end: float
) -> dict[str, RepositoryUse]:
    """Return `known` with the parts of the runs that lie between `start` and `end` added."""
    uses = dict(known)
    for run in runs:
        seconds = min(end, run.ended_at or end) - max(start, run.started_at)
        if seconds <= 0:
            continue
        has_room = run.repository in uses or len(uses) < MOST_REPOSITORIES
        name = run.repository if has_room else OTHERS
        old = uses.get(name, RepositoryUse())
        is_new = run.started_at >= start
        uses[name] = RepositoryUse(
            busy=round(old.busy + seconds, 1),
            jobs=old.jobs + is_new,
            waited=round(old.waited + is_new * run.waited, 1),
        )
    return uses


def by_repository(tally: Tally) -> Mapping[str | None, Used]:
    """Split a tally's amounts. A tally that knows of no repository's job stays whole, under None."""
    uses = tally.repositories.values()
    busy = sum(use.busy for use in uses)
    if not busy:
        return {None: tally.used}
    jobs = sum(use.jobs for use in uses)
    waited = sum(use.waited for use in uses)

    def part(use: RepositoryUse) -> Used:
        of_time = use.busy / busy
        of_jobs = use.jobs / jobs if jobs else of_time
        of_waits = use.waited / waited if waited else of_jobs
        return replace(
            Used(*(amount * of_time for amount in astuple(tally.used))),
            jobs=tally.used.jobs * of_jobs,
            timed_jobs=tally.used.timed_jobs * of_jobs,
            waited=tally.used.waited * of_waits,
            timed_wait=tally.used.timed_wait * of_waits,
        )

    return {name: part(use) for name, use in tally.repositories.items()}
