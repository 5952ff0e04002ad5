"""The timer. One call per resource group shows which sets have changed; then each pool gets a pass.

A pool that is empty and at rest goes without its pass; see `at_rest`.
"""

import asyncio
from collections.abc import Mapping

from fleetkeeper.config import Pool
from fleetkeeper.control.app import App
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.drive import BACKGROUND_TIMEOUT, reconcile_now
from fleetkeeper.control.ports import AzureError, Deferred, NodeGroup
from fleetkeeper.control.reconcile.at_rest import rest_through_tick
from fleetkeeper.control.store.history import log_line
from fleetkeeper.control.store.sets import list_sets
from fleetkeeper.control.store.ticks import record_tick
from fleetkeeper.control.wake import hint
from fleetkeeper.core.cloud import ScaleSet
from fleetkeeper.core.sets import SetState

_LONGEST_SURVEY = 5.0
"""A slow resource group holds its pools' pass up for no longer than this."""
_RESYNC_MARGIN = 5.0
"""A set that falls due before its pass begins must get the survey too, or the pass reads it a second time."""

_Survey = asyncio.Task[Mapping[str, ScaleSet] | None]


async def tick(app: App) -> None:
    pools = (await app.fleet.read()).pools
    groups = (app.group(entry) for pool in pools.values() for entry in pool.scale_sets)
    one_for_each_survey = {group.survey_key: group for group in groups}
    surveys = {key: asyncio.create_task(_survey(group)) for key, group in one_for_each_survey.items()}
    ticks = asyncio.create_task(together(_tick_pool(app, *each, surveys) for each in pools.items()))
    # A survey runs to its end even if no pool still waits for it, because its reply may hold a Retry-After.
    await asyncio.gather(ticks, *surveys.values(), return_exceptions=True)
    await record_tick(app, sum(ticks.result()))
    log_line("tick", pools=len(pools))


async def _survey(group: NodeGroup) -> Mapping[str, ScaleSet] | None:
    try:
        async with asyncio.timeout(_LONGEST_SURVEY):
            return await group.survey()
    except (AzureError, Deferred, TimeoutError):
        # Each set is still read at its resync, and that read reports what is wrong.
        return None


async def _tick_pool(app: App, name: str, pool: Pool, surveys: dict[str, _Survey]) -> int:
    """Hint at the sets that have changed or are due, and run a pass. Return all sets' total capacity."""
    try:
        states = await list_sets(app, name)
        for entry in pool.scale_sets:
            survey = await surveys[app.group(entry).survey_key]
            state = states.get(entry.ref.key)
            if survey is None or state is None or "read" in state.backoffs:
                continue
            spec = survey.get(entry.ref.key)
            if spec is None or _differs(state, spec) or _resync_is_due(state, pool, app.now()):
                await hint(app, name, entry.ref.key, spec)
        return sum(state.spec.capacity or 0 for state in states.values() if state.spec)
    finally:
        if not await rest_through_tick(app, name, pool):
            await reconcile_now(app, name, BACKGROUND_TIMEOUT)


def _resync_is_due(state: SetState, pool: Pool, now: float) -> bool:
    return now + _RESYNC_MARGIN - (state.listed_at or 0) >= pool.resync_interval


def _differs(state: SetState, spec: ScaleSet) -> bool:
    known = state.spec
    if known is None:
        return True
    return known.capacity != spec.capacity or known.etag != spec.etag or known.model_key != spec.model_key
