"""Demand `push`: someone tells the app what is waiting, and each report replaces the last."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from fleetkeeper.common.durations import readable_time
from fleetkeeper.common.errors import StateConflict
from fleetkeeper.config import Pool
from fleetkeeper.config.demand import PushDemand
from fleetkeeper.control.app import App
from fleetkeeper.control.drive import reconcile_now
from fleetkeeper.control.store import rows, storage
from fleetkeeper.control.wake import wake
from fleetkeeper.core.demand import Demand, Work, whole_node
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.resources import Resources

MAX_SHAPES = 1000


class Waiting(Struct, frozen=True, forbid_unknown_fields=True):
    count: Annotated[int, Meta(ge=0, le=10_000_000)]
    cpus: Annotated[float, Meta(ge=0.001, le=100_000)] | None = None
    memory_gb: Annotated[float, Meta(ge=0, le=1_000_000)] | None = None
    architecture: Literal["x64", "arm64"] | None = None
    gpus: Annotated[float, Meta(ge=0, le=1024)] | None = None

    @property
    def needs(self) -> Resources | None:
        """An item without `cpus` takes a whole node, which must still have the memory and GPUs."""
        needs = Resources(self.cpus or 0, self.memory_gb or 0, self.gpus or 0)
        return needs if self.cpus else whole_node(needs)


class Pushed(Struct, frozen=True, forbid_unknown_fields=True):
    waiting: Annotated[list[Waiting], Meta(max_length=MAX_SHAPES)]


class LastPush(Struct, frozen=True):
    at: float
    demand: Demand


@storage.upgrades(LastPush, from_format=1)
def _upgraded(data: dict[str, Any]) -> dict[str, Any]:
    demand = data["demand"]
    waiting = [_upgraded_work(work) for work in demand.get("waiting", ())]
    largest = demand.get("largest") and _upgraded_work(demand["largest"])
    return data | {"demand": demand | {"waiting": waiting, "largest": largest}}


def _upgraded_work(work: dict[str, Any]) -> dict[str, Any]:
    return work | {"needs": msgspec.to_builtins(Waiting(0, work.get("cpus"), work.get("memory_gb")).needs)}


async def put_demand(app: App, pool_name: str, body: Pushed) -> None:
    name, pool = (await app.fleet.read()).find(pool_name)
    if pool.demand.type != "push":
        raise StateConflict(f"Pool {name} has demand type {pool.demand.type}. Only type push takes reports.")
    counts: dict[tuple[Resources | None, str], int] = {}
    for item in body.waiting:
        shape = (item.needs, item.architecture or "")
        counts[shape] = counts.get(shape, 0) + item.count
    waiting = tuple(Work(count, *shape) for shape, count in counts.items() if count)

    before: LastPush | None = None

    def replaced(last: LastPush | None) -> LastPush:
        nonlocal before
        before, now = last, app.now()
        old = last.demand if last else Demand()
        since = (old.waiting_since or now) if waiting else None
        return LastPush(
            now, Demand(waiting=waiting, waiting_since=since, largest=_largest(old.largest, waiting))
        )

    await storage.update_or_replace(app.tables, app.random, rows.pushed_demand(name), LastPush, replaced)
    earlier = {(w.needs, w.architecture): w.count for w in before.demand.waiting} if before else {}
    if any(count > earlier.get(shape, 0) for shape, count in counts.items()):
        await reconcile_now(app, name)
    elif waiting:
        # Work has started on nodes that have yet to say so, and the queue's delay gives them time to.
        await wake(app, name)
    elif earlier or before is None:
        await reconcile_now(app, name)


class PushSource:
    def __init__(self, app: App, name: str, pool: Pool) -> None:
        self._app, self._name, self._pool = app, name, pool

    async def demand(self, nodes: Sequence[Node]) -> Demand:
        last, now = (
            await storage.recall(self._app.tables, *rows.pushed_demand(self._name), LastPush),
            self._app.now(),
        )
        if last is None:
            return Demand(problem="Nothing has reported the number of waiting jobs yet")
        if _is_out_of_date(last, self._pool, now):
            return Demand(problem=f"Waiting jobs were last reported at {readable_time(last.at)}")
        return last.demand


def _is_out_of_date(last: LastPush, pool: Pool, now: float) -> bool:
    """A report of no work never goes out of date: a caller with nothing to say need not repeat it."""
    quiet_after = pool.demand.quiet_after if isinstance(pool.demand, PushDemand) else None
    if quiet_after is None or not last.demand.waiting:
        return False
    return now - last.at >= quiet_after


def _largest(known: Work | None, waiting: Sequence[Work]) -> Work | None:
    """A shape that holds every job pushed so far. A running job of unknown size is presumed to have it."""
    shapes = [*waiting, *([known] if known else [])]
    if not shapes:
        return None
    needs = [shape.needs for shape in shapes if shape.needs is not None]
    some_take_a_whole_node = len(needs) < len(shapes) or not all(need.cpus for need in needs)
    if some_take_a_whole_node:
        return Work(1)
    return Work(
        1, Resources(max(n.cpus for n in needs), max(n.memory_gb for n in needs), max(n.gpus for n in needs))
    )
