"""Builds the fleet's status from the row that each pool's last pass left, with no call to Azure."""

import asyncio

from msgspec import Raw, Struct, json
from msgspec.structs import replace

from fleetkeeper import __version__
from fleetkeeper.common.durations import format_time
from fleetkeeper.control.app import App
from fleetkeeper.control.interventions import in_force, with_pause_explained
from fleetkeeper.control.ports import ANY, Write
from fleetkeeper.control.store import quotas, rows, storage
from fleetkeeper.control.store.fleet import Fleet
from fleetkeeper.control.store.ticks import last_tick
from fleetkeeper.core.condition import assessed
from fleetkeeper.core.status import ModelRange, PoolStatus, Sample, SetStatus, Status
from fleetkeeper.core.verdict import verdict_on

SAMPLE_EVERY = 60.0
SAMPLES_KEPT = 360


class Samples(Struct, frozen=True):
    samples: tuple[Sample, ...] = ()
    queue_unknown_at: tuple[int, ...] = ()


class _RawSamples(Struct, frozen=True):
    """The row of `Samples` in a form to which a sample can be added without parsing the others."""

    samples: tuple[Raw, ...] = ()
    queue_unknown_at: tuple[int, ...] = ()


async def status(app: App) -> Status:
    fleet = await app.fleet.read()
    found = await asyncio.gather(*(_pool_status(app, fleet, name) for name in fleet.pools))
    pools = dict(zip(fleet.pools, found, strict=True))
    states = {key: stored.value for key, stored in (await quotas.load_quotas(app)).items()}
    return Status(
        now=format_time(app.now()),
        pools=pools,
        quotas=quotas.describe(states),
        version=__version__,
        last_tick_at=await last_tick(app),
        verdict=verdict_on(pools),
    )


async def pool_status(app: App, pool: str) -> PoolStatus:
    fleet = await app.fleet.read()
    return await _pool_status(app, fleet, fleet.find(pool)[0])


async def _pool_status(app: App, fleet: Fleet, name: str) -> PoolStatus:
    last = await storage.recall(app.tables, *rows.status(name), PoolStatus)
    last = last or PoolStatus(mode="", demand="", reason="Fleetkeeper has not checked this pool yet.")
    return assessed(as_configured(last, fleet, name, app.now()), app.now(), name)


def as_configured(last: PoolStatus, fleet: Fleet, name: str, now: float) -> PoolStatus:
    """Return the status that a pass left, with the present configuration and overrides on top."""
    pool = fleet.config.pools[name]
    by_id = {entry.id.lower(): entry for entry in last.scale_sets.values()}
    sets = {
        entry.label: by_id.get(entry.id.lower())
        or SetStatus(id=entry.id, nodes=0, stale=0, models=ModelRange(1, 1), last_error=None)
        for entry in pool.scale_sets
    }
    current = replace(
        last,
        mode=pool.mode,
        demand=pool.demand.type,
        paused=fleet.is_paused(name),
        scale_sets=sets,
        in_force=in_force(fleet, name, sets.values(), now),
    )
    return with_pause_explained(current)


def sample_of(status: PoolStatus, at: float) -> Sample:
    return Sample(int(at), status.wanted, status.ready, status.busy, status.waiting)


async def samples(app: App, pool: str) -> Samples:
    """Return the pool's samples, oldest first. There is one a minute for the last six hours."""
    return await storage.recall(app.tables, *rows.samples(pool), Samples) or Samples()


async def sample_write(app: App, pool: str, now: float, last: PoolStatus) -> Write:
    """Return the write that adds a sample of this status to the pool's samples."""
    old = await storage.recall(app.tables, *rows.samples(pool), _RawSamples) or _RawSamples()
    sample = sample_of(last, now)
    kept = (*old.samples, Raw(json.encode(sample)))[-SAMPLES_KEPT:]
    oldest = json.decode(kept[0], type=Sample)
    unknown_at = [at for at in old.queue_unknown_at if at >= oldest.at]
    if last.queue_unknown:
        unknown_at.append(sample.at)
    return Write(rows.SAMPLES, storage.encode(_RawSamples(kept, tuple(unknown_at))), ANY)
