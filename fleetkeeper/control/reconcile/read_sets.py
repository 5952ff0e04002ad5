"""Reads the sets that are due from Azure, side by side. A set that fails affects no other."""

import asyncio
from dataclasses import dataclass, field

from msgspec.structs import replace

from fleetkeeper.config import Pool, SetConfig
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import AzureError, Deferred, ReadRequest
from fleetkeeper.control.reconcile.set_facts import with_prices, with_sizes
from fleetkeeper.control.store import rows
from fleetkeeper.control.store.rows import RelistRequest
from fleetkeeper.core.cloud import Failure, ScaleSet
from fleetkeeper.core.model_history import note_caller
from fleetkeeper.core.node.blockers import may_disturb
from fleetkeeper.core.observe.listing import Listing, take_listing, take_read_failure
from fleetkeeper.core.observe.relisting import next_listing
from fleetkeeper.core.sets import SetState
from fleetkeeper.core.snapshot import PoolSnapshot

_HINT_SPACING = 2.0
"""The least time between two listings that only a hint asks for."""
_UNKNOWN_NODE_SPACING = 5.0
_SURVEY_MAX_AGE = 5.0
_READ_TIMEOUT = 10.0
"""How long a set's read may keep the pool's other sets waiting. Each timeout in a row adds as much again."""


@dataclass
class Reads:
    answered: list[str] = field(default_factory=list)
    """The keys of the hint rows that have been dealt with."""
    again_at: list[float] = field(default_factory=list)
    """When the sets that were not read are due."""
    deferred_until: list[float] = field(default_factory=list)
    """When the rate limit allows each read that it put off."""


async def read_sets(app: App, snapshot: PoolSnapshot, pool: Pool, hints: dict[str, RelistRequest]) -> Reads:
    reads, now = Reads(), app.now()
    due = []
    for entry in pool.scale_sets:
        at = _due_at(snapshot, pool, entry.ref.key, hints, now)
        if at is not None and at <= now:
            due.append(entry)
        elif at is not None:
            reads.again_at.append(at)
    postponed = bool(reads.again_at)
    if due:
        await asyncio.gather(*(_read(app, snapshot, pool, entry, hints, reads) for entry in due))
    # A hint about a configured set is answered only by that set's listing. All other hints are done with.
    kept_hints = {rows.RELIST + entry.ref.key for entry in pool.scale_sets}
    if (postponed and not due) or reads.deferred_until:
        kept_hints.add(rows.UNKNOWN_NODE)  # This hint stays until the pass that `again_at` brings.
    reads.answered += [key for key in hints if key not in kept_hints]
    return reads


def _due_at(
    snapshot: PoolSnapshot, pool: Pool, key: str, hints: dict[str, RelistRequest], now: float
) -> float | None:
    """Return when the set should next be listed, or None if only a later resync calls for that."""
    state = snapshot.sets[key]
    listed_at = state.listed_at or 0
    if failed := state.backoffs.get("read"):
        return failed.retry_at
    times = [now] if now - listed_at >= pool.resync_interval else []
    if rows.RELIST + key in hints:
        times.append(listed_at + min(_HINT_SPACING, pool.resync_interval))
    if rows.UNKNOWN_NODE in hints:
        times.append(listed_at + _UNKNOWN_NODE_SPACING)
    if not any(at <= now for at in times):
        scheduled = next_listing(snapshot.books_of(key), snapshot.ledgers[key], pool, now)
        if scheduled is not None:
            times.append(scheduled)
    return min(times, default=None)


async def _read(
    app: App,
    snapshot: PoolSnapshot,
    pool: Pool,
    entry: SetConfig,
    hints: dict[str, RelistRequest],
    reads: Reads,
) -> None:
    """List one set, and put the listing or the failure into the snapshot."""
    key = entry.ref.key
    hint = hints.get(rows.RELIST + key)
    try:
        listing = await _list(app, snapshot, pool, entry, hint)
    except Deferred as deferred:
        if deferred.failure:
            failure = replace(deferred.failure, retry_after=deferred.until - app.now())
            take_read_failure(snapshot, pool, key, failure, app.now())
        else:
            reads.again_at.append(deferred.until)
            reads.deferred_until.append(deferred.until)
        return
    except AzureError as error:
        take_read_failure(snapshot, pool, key, error.failure, app.now())
        return
    state = await with_sizes(app, snapshot.sets[key], pool, entry, listing)
    snapshot.sets[key] = await with_prices(app, state, entry, listing.spec, snapshot.currency)
    take_listing(snapshot, pool, listing, app.now())
    if hint is not None:
        reads.answered.append(rows.RELIST + key)
        for at, caller in hint.writers:
            state = snapshot.sets[key]
            snapshot.sets[key] = replace(state, models=note_caller(state.models, caller, at))


async def _list(
    app: App, snapshot: PoolSnapshot, pool: Pool, entry: SetConfig, hint: RelistRequest | None
) -> Listing:
    key, now = entry.ref.key, app.now()
    state, nodes, intents = snapshot.books_of(key)

    def may_be_acted_on() -> list[str]:
        free = (node for node in nodes if not node.protected and not node.commitment)
        return [node.id for node in free if may_disturb(node, pool, now)]

    request = ReadRequest(
        state=state,
        nodes=nodes,
        # The tick's survey saves a call, unless one of our writes may have come since.
        surveyed=None if state.log or intents else _freshly_surveyed(state, hint, now),
        may_be_acted_on=may_be_acted_on,
        # A set that is alone in its pool holds nothing up, so its listing gets the time that it needs.
        timeout=_read_timeout(state) if len(pool.scale_sets) > 1 else None,
    )
    try:
        spec, vms = await app.group(entry).read(request)
    except TimeoutError:
        failure = Failure("transient", "SlowRead", "Azure took too long to list the scale set.")
        raise AzureError(failure) from None
    return Listing(key, spec, vms, now)


def _freshly_surveyed(state: SetState, hint: RelistRequest | None, now: float) -> ScaleSet | None:
    """Return the set as the tick read it, if that was a moment ago and after the last listing."""
    if hint is None or hint.at <= (state.listed_at or 0):
        return None
    return hint.spec if now - hint.at < _SURVEY_MAX_AGE else None


def _read_timeout(state: SetState) -> float:
    failed = state.backoffs.get("read")
    timeouts_in_a_row = failed.streak if failed and failed.failure.code == "SlowRead" else 0
    return _READ_TIMEOUT * (1 + min(timeouts_in_a_row, 5))
