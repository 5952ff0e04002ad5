"""How soon to ask about an operation again: when Azure says, or else soonest while work waits on it."""

from fleetkeeper.control.app import App
from fleetkeeper.control.store import rows, storage
from fleetkeeper.core.config import Pool
from fleetkeeper.core.model.cloud import Progress
from fleetkeeper.core.model.intents import Intent
from fleetkeeper.core.model.sets import SetState

POLL = 5.0
_FAILS_WITHIN = 30.0
"""Failures come early, so an operation that is older than this is polled less often."""
LONGEST_PAUSE = 15.0
"""How long Azure remembers an operation is not documented, and a reimage whose end is missed is repeated."""
_DELETE_ENDS = (30.0, 90.0)
"""The ages between which a delete usually ends."""


async def pause(app: App, name: str, pool: Pool | None, intent: Intent, progress: Progress) -> float:
    """Only its operation tells whether a reimage worked, so a long wait that Azure suggests is cut short."""
    wait = progress.retry_after or await _own_pause(app, name, pool, intent)
    return max(1, min(wait, LONGEST_PAUSE) if intent.kind == "reimage" and not progress.failure else wait)


async def _own_pause(app: App, name: str, pool: Pool | None, intent: Intent) -> float:
    """Azure allows an operation 45 polls and then 15 a minute, so quick polling must be brief."""
    age = app.now() - (intent.sent_at or app.now())
    if intent.kind == "remove":
        may_end = _DELETE_ENDS[0] <= age < _DELETE_ENDS[1]
        return 2 if may_end and await _holds_up_growth(app, name, intent) else POLL
    if age >= _FAILS_WITHIN:
        return POLL if intent.kind == "start" else min(age / 3, LONGEST_PAUSE)
    # Should this growth fail, another set can take its work.
    has_fallback = pool is not None and pool.scale_sets[-1].ref.key != intent.set_key
    return 1 if intent.kind == "grow" and has_fallback else POLL


async def _holds_up_growth(app: App, name: str, intent: Intent) -> bool:
    address = (storage.POOLS, rows.partition(name), rows.SET + intent.set_key)
    state = await storage.recall(app.tables, *address, SetState)
    return state is not None and state.blocked_since is not None
