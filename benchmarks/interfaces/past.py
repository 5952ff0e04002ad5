"""Writes a fleet's past straight into storage, because playing a month of it would take hours."""

from collections.abc import Iterator

from msgspec import Raw
from msgspec.structs import replace

from fleetkeeper.common.durations import format_time
from fleetkeeper.control import cost, status
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, Write
from fleetkeeper.control.store import history, quotas, rows, storage
from fleetkeeper.control.store.timeline import Stretch, Undo
from fleetkeeper.core.quota import REGIONAL, SPOT, Quota, key_of
from fleetkeeper.core.status import Decision, PoolStatus
from fleetkeeper.cost.records import DAY, RepositoryUse, Tally, Used

_DECISIONS_A_NODE_DAY = 3
_CHANGES_A_STRETCH = 360
_REPOSITORIES = 10
_AUDIT_ENTRIES_A_DAY = 100
_ACTIONS = ("grow", "close", "delete", "gone", "grow", "close", "delete", "evicted")


async def write_pool_past(app: App, pool: str, nodes: int, days: int, tags: dict[str, str]) -> None:
    """Give a pool decisions, changes of status and a cost for each day, and six hours of samples."""
    now, latest = app.now(), await status.pool_status(app, pool)
    moments = _moments(now, days, nodes * _DECISIONS_A_NODE_DAY)
    samples = tuple(
        status.sample_of(latest, now - age * status.SAMPLE_EVERY) for age in range(status.SAMPLES_KEPT, 0, -1)
    )
    writes = [
        *(_history_write(at, _decision(pool, at, number)) for number, at in enumerate(moments)),
        *_timeline_writes(latest, moments),
        Write(rows.SAMPLES, storage.encode(status.Samples(samples)), ANY),
    ]
    await storage.write_all(app.tables, *rows.of_pool(pool), writes)
    for age in range(1, days + 1):
        await cost.archive(app, _tally(pool, nodes, now - age * DAY, tags))


async def write_audit_trail(app: App, pool: str, days: int) -> None:
    reason = "An operator set max_nodes 200. Reason given: the release build."
    writes = [
        _history_write(at, Decision(at=format_time(at), pool=pool, action="override", reason=reason, by="ci"))
        for at in _moments(app.now(), days, _AUDIT_ENTRIES_A_DAY)
    ]
    await storage.write_all(app.tables, storage.POOLS, history.AUDIT, writes)


async def write_learnt_quotas(app: App, pool: str) -> None:
    now, stored = app.now(), await quotas.load_quotas(app)
    learnt = {
        key_of(name): Quota(name=name, limit=50_000, learned_at=now, probe_at=now + DAY)
        for name in (REGIONAL, SPOT)
    }
    states = {place: replace(state.value, quotas=learnt) for place, state in stored.items()}
    await quotas.save_quotas(app, pool, stored, states)


def _moments(now: float, days: int, each_day: int) -> list[float]:
    """Return evenly spaced times, newest first."""
    return [now - number * DAY / each_day for number in range(1, days * each_day + 1)]


def _history_write(at: float, decision: Decision) -> Write:
    return Write(f"{history.key_at(rows.HISTORY, at)}|0", storage.encode(history.Entry((decision,))), None)


def _decision(pool: str, at: float, number: int) -> Decision:
    return Decision(
        at=format_time(at),
        pool=pool,
        action=_ACTIONS[number % len(_ACTIONS)],
        reason="Fewer nodes are wanted than are ready, and these have been idle for longest.",
        scale_set=f"{pool}-spot",
        count=2,
        nodes=(f"{pool}-spot_{number}", f"{pool}-spot_{number + 1}"),
    )


def _timeline_writes(latest: PoolStatus, moments: list[float]) -> Iterator[Write]:
    for batch in storage.batches(moments, _CHANGES_A_STRETCH):
        undos = tuple(_undo(at, latest.ready) for at in reversed(batch))
        stretch = Stretch(batch[-1], latest, undos)
        yield Write(history.key_at(rows.TIMELINE, stretch.since), storage.encode(stretch), ANY)


def _undo(at: float, nodes: int) -> Undo:
    count = Raw(b"%d" % (at % nodes))
    return Undo(at, tuple(((field,), count) for field in ("wanted", "ready", "busy", "waiting")))


def _tally(pool: str, nodes: int, began_at: float, tags: dict[str, str]) -> Tally:
    seconds, jobs = nodes * DAY, nodes * 50
    used = Used(
        running=seconds,
        spot=seconds / 2,
        watched=seconds,
        busy=seconds * 0.8,
        priced=seconds,
        cost=nodes * 2.4,
        jobs=jobs,
        timed_jobs=jobs,
        waited=jobs * 20,
        timed_wait=jobs * 20,
    )
    share = RepositoryUse(used.busy / _REPOSITORIES, jobs // _REPOSITORIES, used.waited / _REPOSITORIES)
    repositories = {f"example/{pool}-{number}": share for number in range(_REPOSITORIES)}
    return Tally(
        pool=pool, began_at=began_at, tags=tags, currency="USD", used=used, repositories=repositories
    )
