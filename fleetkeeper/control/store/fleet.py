"""The configuration in force, with operators' overrides on top. One row holds both, so one read sees both."""

import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import MappingProxyType

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper import settings
from fleetkeeper.common.durations import format_time
from fleetkeeper.common.errors import NotFound
from fleetkeeper.config import Config, Pool
from fleetkeeper.config.demand import TargetDemand
from fleetkeeper.config.draining import with_pool_draining, with_sets_draining
from fleetkeeper.control.ports import ANY, Conflict, Row, Tables, Write
from fleetkeeper.control.store import storage
from fleetkeeper.formats.views import OverrideView

ADDRESS = (storage.FLEET, "config", "current")
_COPY = "copy"
"""The key of a second row with the same content. Both are written together, so one can mend the other."""


class PauseNote(Struct, frozen=True):
    """When a pause began, who asked for it, and the reason that they gave."""

    at: float
    by: str | None = None
    reason: str = ""


class Override(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What operators have put in force on one pool, on top of its configuration."""

    paused: bool = False
    pause_note: PauseNote | None = None
    detached: bool = False
    """The pause is a hand-over: the pool may be removed with its VMs left running."""
    draining: bool = False
    draining_sets: tuple[str, ...] = ()
    """The keys of the sets that are drained one by one."""
    nodes: int | None = None
    """A fixed size. It replaces a target, and is the minimum under any other demand."""
    max_nodes: int | None = None
    set_max_nodes: dict[str, int] = {}
    """A ceiling for each scale set, by the set's name."""
    until: float = 0
    """When the sizes above lapse. A pause or a drain lasts until it is lifted."""

    def without_sizes(self) -> "Override":
        return replace(self, nodes=None, max_nodes=None, set_max_nodes={}, until=0)

    def without_drains(self) -> "Override":
        return replace(self, draining=False, draining_sets=())

    def view(self) -> OverrideView:
        """The temporary sizes, as the API shows them."""
        return OverrideView(
            until=format_time(self.until),
            nodes=self.nodes,
            max_nodes=self.max_nodes,
            set_max_nodes=self.set_max_nodes,
        )


class FleetRecord(Struct, frozen=True, omit_defaults=True, kw_only=True):
    config: str = '{"pools": {}}'
    """The configuration as normalised JSON."""
    revision: int = 0
    paused: bool = False
    pause_note: PauseNote | None = None
    overrides: dict[str, Override] = {}
    retired: tuple[str, ...] = ()
    """Pools that were taken out of the configuration, and whose rows have yet to be purged."""


class Fleet:
    """The configuration as it applies at one moment. A paused pool behaves as in observe mode."""

    def __init__(self, record: FleetRecord, config: Config, now: float) -> None:
        self.record = record
        self.config = config
        self.pools = {name: self._overridden(name, pool, now) for name, pool in config.pools.items()}

    def override_of(self, name: str) -> Override:
        return self.record.overrides.get(name, Override())

    def is_paused(self, name: str) -> bool:
        return self.record.paused or self.override_of(name).paused

    def find(self, name: str) -> tuple[str, Pool]:
        """Return a pool's name as configured, and the pool, given its name in any letter case."""
        if name in self.pools:
            return name, self.pools[name]
        for known, pool in self.pools.items():
            if known.lower() == name.lower():
                return known, pool
        choice = f"the pools are {', '.join(self.pools)}" if self.pools else "no pool is configured yet"
        raise NotFound(f"There is no pool {name[:80]!r}; {choice}.")

    def _overridden(self, name: str, pool: Pool, now: float) -> Pool:
        override = self.override_of(name)
        changes: dict[str, object] = {"mode": "observe"} if self.is_paused(name) else {}
        if now < override.until:
            if override.max_nodes is not None:
                changes["max_nodes"] = override.max_nodes
            if override.nodes is not None:
                changes |= {"min_nodes": override.nodes, "schedules": ()}
                if pool.demand.type == "target":
                    changes["demand"] = TargetDemand(type="target", nodes=override.nodes)
            changes["scale_sets"] = tuple(
                entry.model_copy(
                    update={"max_nodes": override.set_max_nodes.get(entry.label, entry.max_nodes)}
                )
                for entry in pool.scale_sets
            )
        if changes:
            pool = pool.model_copy(update=changes)
        if override.draining:
            return with_pool_draining(pool)
        if override.draining_sets:
            return with_sets_draining(pool, override.draining_sets)
        return pool


class FleetStore:
    def __init__(
        self,
        tables: Tables,
        now: Callable[[], float],
        rng: random.Random,
        app_settings: Mapping[str, str] = MappingProxyType({}),
    ) -> None:
        self._tables, self._now, self._rng, self._settings = tables, now, rng, app_settings
        self._last: Fleet | None = None
        self._read_at = 0.0
        self._parsed: tuple[str, Config] | None = None
        self._etag: str | None = None

    async def read(self, max_age: float = 0) -> Fleet:
        """Read the row, unless this process did so within `max_age` seconds."""
        if self._last and 0 <= self._now() - self._read_at < max_age:
            return self._last
        asked_at = self._now()
        row = await self._tables.get(*ADDRESS)
        # An override lapses with time, so a fleet that has any is built anew even from an unchanged row.
        fleet = self._last
        is_unchanged = row is not None and row.etag == self._etag
        if fleet is None or not is_unchanged or fleet.record.overrides:
            record = await self._open(row) if row else FleetRecord()
            fleet = self._last = Fleet(record, self._parse(record), self._now())
        self._etag = row.etag if row else None
        self._read_at = asked_at
        return fleet

    async def read_to_replace(self) -> Fleet:
        """Like `read`, but two damaged rows give an empty fleet, which is paused in case a pause was lost."""
        try:
            return await self.read()
        except storage.LaterFormat:
            raise
        except storage.UnreadableData:
            return Fleet(FleetRecord(paused=True), Config(pools={}), self._now())

    async def change(self, change: Callable[[FleetRecord], FleetRecord], *, mends: bool = False) -> Fleet:
        """Update the row. A lost row is replaced only if `mends` says that the change brings a whole one."""

        async def step(_: int) -> Fleet:
            row = await self._tables.get(*ADDRESS)
            old = await (self.read_to_replace() if mends else self.read())
            new = change(old.record)
            config = self._parse(new)
            known = {*config.pools, *new.retired}
            overrides = {name: override for name, override in new.overrides.items() if name in known}
            new = replace(new, overrides=overrides)
            await self._write(storage.encode(new), row)
            self._last = Fleet(new, config, self._now())
            self._etag = None
            self._read_at = self._now()
            return self._last

        return await storage.retrying(self._rng, step)

    async def _open(self, row: Row) -> FleetRecord:
        """Decode the row. If it is damaged, decode the copy instead, and mend the row from that."""
        if record := self._decoded(row):
            return record
        copy = await self._tables.get(*ADDRESS[:2], _COPY)
        record = self._decoded(copy) if copy else None
        if copy is None or record is None:
            raise storage.UnreadableData("the configuration's row is damaged; apply the configuration again")
        with suppress(Conflict):
            await self._write(copy.text, row)
        return record

    def _decoded(self, row: Row) -> FleetRecord | None:
        record = storage.opened_or_blank(row, FleetRecord).value
        try:
            return record if record and self._parse(record) else None
        except ValueError:
            return None

    async def _write(self, text: str, over: Row | None) -> None:
        table, partition, key = ADDRESS
        await self._tables.write(
            table, partition, [Write(key, text, over.etag if over else None), Write(_COPY, text, ANY)]
        )

    def as_deployed(self, config: Config) -> Config:
        """Return the configuration with this deployment's group and subnet for `machines` that name none."""
        return config.with_machine_defaults(*settings.machine_defaults(self._settings))

    def _parse(self, record: FleetRecord) -> Config:
        if self._parsed is None or self._parsed[0] != record.config:
            self._parsed = record.config, self.as_deployed(Config.model_validate_json(record.config))
        return self._parsed[1]
