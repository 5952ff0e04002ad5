"""Finds the owner's repositories, and the unfinished runs in each."""

from fleetkeeper.sources.github.api import NEWEST_RUNS, GitHubApi
from fleetkeeper.sources.github.poll.state import PollStatus, RepositoryState, RunState
from fleetkeeper.sources.github.wire import Run, seconds

ACTIVE_FOR = 86_400.0
"""Also how long GitHub lets a job wait in the queue."""
DISCOVER_EVERY = 3600.0
MAX_REPOSITORIES = 10_000
_RERUN_WITHIN = 30 * 86_400.0
_LISTING_LAG = 120.0


async def discover(
    api: GitHubApi, status: PollStatus, repositories: dict[str, RepositoryState], now: float
) -> None:
    """Take in the next page of the owner's repositories. One that has gone is dropped when it is checked."""
    found, more = await api.repositories(status.next_page)
    for repository in found:
        name = repository.name.lower()
        if name in repositories or len(repositories) < MAX_REPOSITORIES:
            state = repositories.setdefault(name, RepositoryState())
            state.active_at = max(state.active_at, min(now, seconds(repository.pushed_at)))
    if more and status.next_page < MAX_REPOSITORIES:
        status.next_page += 1
    else:
        status.next_page, status.discovered_at = 1, now


async def list_runs(api: GitHubApi, name: str, state: RepositoryState, now: float) -> None:
    """Bring `state.runs` up to date. One uncharged call does that for most repositories.

    The newest runs leave out an old run that was started again or approved, so a repository that has such
    runs also has its queued ones listed. After more new runs than one page holds, every status is listed.
    """
    newest, etag = await api.newest_runs(name, state.etag)
    if newest is not None:
        _take(state, newest, now)
        full = len(newest) >= NEWEST_RUNS
        reaches_back_to = seconds(newest[-1].created_at) if full else 0
        state.queued_etag = (state.queued_etag or "") if reaches_back_to > now - _RERUN_WITHIN else None
        if reaches_back_to > max(state.listed_at - _LISTING_LAG, now - ACTIVE_FOR):
            for status in ("in_progress", "waiting"):
                _take(state, (await api.runs(name, status)).items or [], now)
    state.etag, state.listed_at = etag, now
    if state.queued_etag is not None:
        queued, state.queued_etag = await api.runs(name, "queued", state.queued_etag)
        _take(state, queued or [], now)


def _take(state: RepositoryState, runs: list[Run], now: float) -> None:
    if runs and state.public != (public := not runs[0].repository.private):
        # Each job's row says whether its repository is public, so the unfinished runs are read afresh.
        state.public, state.runs = public, {run_id: RunState() for run_id in state.runs}
    for run in runs:
        state.active_at = max(state.active_at, min(now, seconds(run.created_at)))
        if run.status == "completed":
            state.runs.pop(run.id, None)
        else:
            state.runs.setdefault(run.id, RunState())
