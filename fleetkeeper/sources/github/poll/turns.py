"""Decides which pass polls, and stores the outcome for the other pools."""

from msgspec.structs import replace

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, Conflict, SourceError
from fleetkeeper.control.store import storage
from fleetkeeper.control.wake import wake
from fleetkeeper.sources.github.organization import Organization, shared_partition
from fleetkeeper.sources.github.poll.budget import Budget, round_interval
from fleetkeeper.sources.github.poll.client import PollClient
from fleetkeeper.sources.github.poll.round import EARLY, Round
from fleetkeeper.sources.github.poll.state import STATUS, PollStatus, RepositoryRows
from fleetkeeper.sources.github.runners import RunnerListing

_CLAIM_SECONDS = 60.0
"""Longer than a round, so that rounds do not overlap. It frees the poll from an instance that died."""


async def poll_if_due(app: App, pool: str, organization: Organization, runners: RunnerListing) -> list[str]:
    """Returns remarks for the pool's `why`. Raises `SourceError` while none of its jobs can be read."""
    config = organization.pools[pool]
    partition = shared_partition(config)
    pools = {name: c for name, c in organization.pools.items() if shared_partition(c) == partition}
    address = storage.SOURCES, partition, STATUS
    stored, now = await storage.load_or_blank(app.tables, *address, PollStatus), app.now()
    last = (stored.value if stored else None) or PollStatus()
    interval = round_interval(min(c.poll_interval for c in pools.values()))
    if now < last.claimed_until or abs(now - last.at) < interval * (1 - EARLY):
        return _outcome(last, pool)
    try:
        claim = replace(last, claimed_until=now + _CLAIM_SECONDS)
        await storage.save(app.tables, *address, claim, stored.etag if stored else None)
    except Conflict:
        return _outcome(last, pool)
    status, rows = replace(last, at=now), RepositoryRows(app, partition)
    repositories = await rows.read()
    client = PollClient(app, config, last)
    budget = Budget(
        client, last, min((c.poll_budget for c in pools.values() if c.poll_budget), default=None), now
    )
    this_round = Round(app, organization, pools, status, repositories, client, budget)
    try:
        async with client:
            await this_round.run(runners)
    except SourceError as error:
        status.problems = dict.fromkeys(map(str.lower, pools), str(error))
    status.credit, status.sealed_token = budget.credit, client.sealed_token
    status.limit, status.yields_until = client.limit, client.yields_until
    await rows.write(repositories)
    await storage.save(app.tables, *address, status, ANY)
    for other in sorted(this_round.reader.changed_pools - {pool}):
        await wake(app, other)
    return _outcome(status, pool)


def _outcome(status: PollStatus, pool: str) -> list[str]:
    if problem := status.problems.get(pool.lower()):
        raise SourceError(problem)
    return status.remarks.get(pool.lower(), [])
