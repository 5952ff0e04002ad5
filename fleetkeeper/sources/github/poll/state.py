"""What the poll remembers between rounds, in the partition that its pools share."""

import zlib
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, MAX_TRANSACTION, Conflict, Row, Write
from fleetkeeper.control.store import storage

STATUS = "poll"
_SHARD = "repositories-"
_ACTIVITY = "activity-"
_SHARDS = 16
_MAX_ROW = 450_000


class RunState(Struct, array_like=True):
    checked_at: float = 0
    """The time up to which all the run's jobs are known."""
    etag: str = ""
    unfinished: tuple[int, ...] = ()
    """The ids of the unfinished jobs. Empty where they are many, or more may have been about to appear."""


class RepositoryState(Struct, omit_defaults=True):
    checked_at: float = 0
    listed_at: float = 0
    """When a check of the repository last succeeded."""
    active_at: float = 0
    """When the repository last had a push, a run or a webhook."""
    etag: str = ""
    """The ETag of the list of newest runs."""
    queued_etag: str | None = None
    """The ETag of the list of queued runs. None where the newest runs include all that can be run again."""
    runs: dict[int, RunState] = {}
    """The unfinished runs, by id."""
    public: bool | None = None
    """None until a run of the repository has been listed."""
    error: str = ""
    gone: bool = False


class RepositoryShard(Struct):
    repositories: dict[str, RepositoryState]


class PollStatus(Struct, omit_defaults=True, kw_only=True):
    """The one row that every pass reads."""

    at: float = 0
    """When the last round began."""
    claimed_until: float = 0
    credit: float | None = None
    """Calls of the budget that were unspent at `at`."""
    limit: int | None = None
    """GitHub's hourly limit, as last reported."""
    yields_until: float = 0
    """When that limit resets, if little of it is left."""
    rules: str = ""
    """The `Organization.fingerprint` under which the ETags of runs hold."""
    sealed_token: str = ""
    discovered_at: float = 0
    next_page: int = 1
    """The page of the owner's repositories to read next."""
    discovery_error: str = ""
    busy_runners: frozenset[int] = frozenset()
    """The ids of the runners that were busy before the last round read its jobs."""
    runners_scope: str | None = None
    """Which list of runners those are from: a repository's name, or empty for the owner's."""
    remarks: dict[str, list[str]] = {}
    problems: dict[str, str] = {}
    """Like `remarks`, by pool name in lower case."""


async def note_activity(app: App, partition: str, repository: str) -> None:
    """Have the poll treat the repository as active, or learn of it."""
    await storage.save(app.tables, storage.SOURCES, partition, _ACTIVITY + repository, app.now(), ANY)


class RepositoryRows:
    """Repositories are spread over a few rows, of which a round writes only those that changed."""

    def __init__(self, app: App, partition: str) -> None:
        self._tables, self._partition = app.tables, (storage.SOURCES, partition)
        self._texts: dict[str, str] = {}
        self._activity: list[Row] = []

    async def read(self) -> dict[str, RepositoryState]:
        repositories: dict[str, RepositoryState] = {}
        for row in await self._tables.query(*self._partition, *storage.prefix(_SHARD)):
            self._texts[row.key] = row.text
            if shard := storage.opened_or_blank(row, RepositoryShard).value:
                repositories |= shard.repositories
        self._activity = await self._tables.query(*self._partition, *storage.prefix(_ACTIVITY))
        for row in self._activity:
            state = repositories.setdefault(row.key.removeprefix(_ACTIVITY), RepositoryState())
            state.active_at = storage.opened_or_blank(row, float).value or state.active_at
        return repositories

    async def write(self, repositories: Mapping[str, RepositoryState]) -> None:
        shards: dict[str, dict[str, RepositoryState]] = {key: {} for key in self._texts}
        for name, state in repositories.items():
            shards.setdefault(f"{_SHARD}{zlib.crc32(name.encode()) % _SHARDS:02}", {})[name] = state
        for key, shard in shards.items():
            text = storage.encode(RepositoryShard(shard))
            if len(text) > _MAX_ROW:  # what is left out is listed again, which costs calls but loses nothing
                bare = {name: RepositoryState(active_at=state.active_at) for name, state in shard.items()}
                text = storage.encode(RepositoryShard(bare))
            if text != self._texts.get(key):
                await self._tables.write(*self._partition, [Write(key, text, ANY)])
        taken_in = [Write(row.key, None, ANY) for row in self._activity]
        for start in range(0, len(taken_in), MAX_TRANSACTION):
            with suppress(Conflict):
                await self._tables.write(*self._partition, taken_in[start : start + MAX_TRANSACTION])
