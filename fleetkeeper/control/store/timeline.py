"""What a pool's status was at any time for which the history is kept.

A row holds one status, and the edits that undo each change which led up to it. A pass that finds nothing new
writes nothing. A change costs only the values that changed, so one row lasts for some hundreds of changes.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct, json

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, Row, Write
from fleetkeeper.control.store import history, rows, storage
from fleetkeeper.core.status import PoolStatus

_FULL_ROW = 30_000
"""Once a row has this many characters, the next change starts a new row."""

Path = tuple[str | int, ...]
"""The keys and indexes that lead to a value in a status's JSON."""


class Undo(Struct, frozen=True, array_like=True):
    changed_at: float
    old_values: tuple[tuple[Path, Raw], ...]


class Stretch(Struct, frozen=True):
    """One row, which covers the time from `since` to the start of the next row."""

    since: float
    latest: PoolStatus
    undos: tuple[Undo, ...] = ()
    """These are in the order of the changes."""


async def write_of(app: App, pool: str, changes: Sequence[tuple[float, PoolStatus]]) -> Write:
    """Return the write that adds these statuses, each with the time from which it held, oldest first."""
    newest = await app.tables.query(*rows.of_pool(pool), *storage.prefix(rows.TIMELINE), 1)
    stretch = _opened(newest[0]) if newest and len(newest[0].text) < _FULL_ROW else None
    for at, status in changes:
        stretch = _extended(stretch, at, status) if stretch else Stretch(at, status)
    assert stretch is not None, "there is at least one change"
    return Write(history.key_at(rows.TIMELINE, stretch.since), storage.encode(stretch), ANY)


async def statuses_at(app: App, pool: str, moments: Sequence[float]) -> dict[float, PoolStatus]:
    """Return the pool's status at each of these moments, except for those at which nothing is on record."""
    left = sorted(moments)
    found: dict[float, PoolStatus] = {}
    while left and (row := await _row_covering(app, pool, left[-1])):
        stretch = _opened(row)
        if stretch is None:
            break
        state, undos = _as_json(stretch.latest), list(stretch.undos)
        while left and history.key_at(rows.TIMELINE, left[-1]) <= row.key:
            moment = left.pop()
            while undos and undos[-1].changed_at > moment:
                _apply(undos.pop(), state)
            found[moment] = msgspec.convert(state, PoolStatus)
    return found


async def forget_before(app: App, pool: str, moment: float) -> None:
    """Delete the rows that ended before `moment`. The row that covers it stays, however old it is."""
    if covering := await _row_covering(app, pool, moment):
        await history.forget_from_key(app, pool, rows.TIMELINE, covering.key + "~")


async def _row_covering(app: App, pool: str, moment: float) -> Row | None:
    _, end = storage.prefix(rows.TIMELINE)
    found = await app.tables.query(*rows.of_pool(pool), history.key_at(rows.TIMELINE, moment), end, 1)
    return found[0] if found else None


def _opened(row: Row) -> Stretch | None:
    """A damaged row loses only its own stretch of time."""
    return storage.opened_or_blank(row, Stretch).value


def _extended(stretch: Stretch, at: float, status: PoolStatus) -> Stretch:
    old_values = tuple(_differences(_as_json(stretch.latest), _as_json(status), ()))
    return Stretch(stretch.since, status, (*stretch.undos, Undo(at, old_values)))


def _as_json(status: PoolStatus) -> Any:
    return json.decode(json.encode(status))


def _differences(old: Any, new: Any, path: Path) -> Iterator[tuple[Path, Raw]]:
    """Yield the path and the old value of each smallest part that differs."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in old:
            yield from _differences(old[key], new[key], (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, item in enumerate(old):
            yield from _differences(item, new[index], (*path, index))
    else:
        yield path, Raw(json.encode(old))


def _apply(undo: Undo, state: Any) -> None:
    for (*parents, last), value in undo.old_values:
        holder = state
        for step in parents:
            holder = holder[step]
        holder[last] = json.decode(value)
