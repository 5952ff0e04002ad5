"""Pauses and temporary sizes, which sit on top of the configuration and survive a change to it."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from fleetkeeper.common.durations import format_duration, parse_duration
from fleetkeeper.common.errors import Refused, StateConflict
from fleetkeeper.control.app import App
from fleetkeeper.control.operator.audit import NOBODY, Author
from fleetkeeper.control.operator.lookup import find_set
from fleetkeeper.control.operator.record import record_and_wake
from fleetkeeper.control.store.fleet import Fleet, FleetRecord, Override, PauseNote
from fleetkeeper.formats.views import Done, OverrideRequest, Overrides

_MAX_OVERRIDE_SECONDS = 30 * 86400.0
_WHILE_PAUSED = "Nothing new is created, reimaged or deleted; operations already sent to Azure finish."


async def pause(app: App, pool: str | None, by: Author = NOBODY) -> Done:
    """Pause one pool, or with None every pool, including those that are added later."""
    note = pause_note(app, by)
    if pool is None:
        fleet = await app.fleet.change(lambda record: replace(record, paused=True, pause_note=note))
        await record_and_wake(app, by, fleet.pools, "pause", "An operator paused every pool.")
        return Done(f"Paused every pool. {_WHILE_PAUSED}")
    name, _ = (await app.fleet.read()).find(pool)
    await change_overrides(app, [name], lambda old: replace(old, paused=True, pause_note=note))
    await record_and_wake(app, by, [name], "pause", "An operator paused the pool.")
    return Done(f"Paused {name}. {_WHILE_PAUSED}")


def pause_note(app: App, by: Author) -> PauseNote:
    return PauseNote(app.now(), by.name, by.reason)


async def resume(app: App, pool: str | None, by: Author = NOBODY) -> Done:
    """Lift one pool's pause, which also takes a detached pool back, or with None the pause on every pool."""
    if pool is None:
        return await _resume_all(app, by)
    fleet = await app.fleet.read()
    name, _ = fleet.find(pool)
    if fleet.record.paused:
        raise StateConflict(
            f"Every pool is paused, so {name} cannot resume alone: `fleetkeeper resume --all`."
        )
    await change_overrides(
        app, [name], lambda old: replace(old, paused=False, pause_note=None, detached=False)
    )
    await record_and_wake(app, by, [name], "resume", "An operator resumed the pool.")
    return Done(f"Resumed {name}.")


async def _resume_all(app: App, by: Author) -> Done:
    """A pool that was paused by name stays paused until it is resumed by name."""
    fleet = await app.fleet.change(lambda record: replace(record, paused=False, pause_note=None))
    still_paused = [name for name in fleet.pools if fleet.is_paused(name)]
    resumed = [name for name in fleet.pools if name not in still_paused]
    await record_and_wake(app, by, resumed, "resume", "An operator lifted the pause on every pool.")
    warnings = [
        f"{name} was paused by name and stays so: `fleetkeeper resume {name}`." for name in still_paused
    ]
    return Done("Lifted the pause on every pool.", tuple(warnings))


async def override(app: App, pool: str, request: OverrideRequest, by: Author = NOBODY) -> Done:
    """Add to the pool's override. Sizes set earlier and still in force stay, and share the new expiry."""
    fleet = await app.fleet.read()
    name, _ = fleet.find(pool)
    configured = fleet.config.pools[name]
    if not configured.owns_size:
        raise StateConflict(f"Pool {name} has external demand, so its size is not Fleetkeeper's to override.")
    changes_pool = request.nodes is not None or request.max_nodes is not None
    if not changes_pool and not request.set_max_nodes:
        raise Refused("An override needs nodes, max_nodes or a scale set's max_nodes.")
    now = app.now()
    until = now + _parse_lifetime(request.duration)
    set_caps = {find_set(name, configured, label).label: cap for label, cap in request.set_max_nodes.items()}

    def with_requested_sizes(old: Override) -> Override:
        in_force = old if now < old.until else old.without_sizes()
        new = replace(
            in_force,
            nodes=in_force.nodes if request.nodes is None else request.nodes,
            max_nodes=in_force.max_nodes if request.max_nodes is None else request.max_nodes,
            set_max_nodes=in_force.set_max_nodes | set_caps,
            until=until,
        )
        _check_size_fits(name, new.nodes, configured.max_nodes if new.max_nodes is None else new.max_nodes)
        return new

    fleet = await change_overrides(app, [name], with_requested_sizes)
    view = fleet.override_of(name).view()
    await record_and_wake(app, by, [name], "override", f"An operator set {view.text} until {view.until}.")
    return Done(f"{name}: {view.text} until {view.until}.", _warnings(fleet, name, request))


async def clear(app: App, pool: str, by: Author = NOBODY) -> Done:
    """Go back to the configured sizes. A pause or a drain stays in force."""
    name, _ = (await app.fleet.read()).find(pool)
    await change_overrides(app, [name], Override.without_sizes)
    await record_and_wake(app, by, [name], "override", "An operator cleared the override.")
    return Done(f"{name} is back to its configured sizes.")


async def listing(app: App) -> Overrides:
    """The temporary sizes that have not lapsed, by pool."""
    overrides = (await app.fleet.read()).record.overrides
    return Overrides({name: entry.view() for name, entry in overrides.items() if app.now() < entry.until})


async def change_overrides(app: App, pools: Iterable[str], change: Callable[[Override], Override]) -> Fleet:
    """Apply `change` to each of these pools' overrides, in one write."""
    names = list(pools)

    def with_changed_overrides(record: FleetRecord) -> FleetRecord:
        changed = {name: change(record.overrides.get(name, Override())) for name in names}
        return replace(record, overrides=record.overrides | changed)

    return await app.fleet.change(with_changed_overrides)


def _parse_lifetime(duration: str) -> float:
    try:
        seconds = parse_duration(duration)
    except ValueError as error:
        raise Refused(f"{error}.") from None
    if not 1 <= seconds <= _MAX_OVERRIDE_SECONDS:
        longest = format_duration(_MAX_OVERRIDE_SECONDS)
        raise Refused(f"An override lasts from 1s to {longest}; for longer, change the file.")
    return seconds


def _check_size_fits(pool: str, nodes: int | None, max_nodes: int | None) -> None:
    if nodes is None or max_nodes is None:
        return
    if nodes > max_nodes:
        raise Refused(f"A size of {nodes} is above max_nodes ({max_nodes}) of {pool}; override both.")


def _warnings(fleet: Fleet, name: str, request: OverrideRequest) -> tuple[str, ...]:
    """The reasons why an override that was accepted may do less than its author expects."""
    pool = fleet.pools[name]
    if fleet.override_of(name).draining:
        return (f"{name} is being drained, which overrules this until `fleetkeeper drain {name} --cancel`.",)
    warnings = []
    if pool.mode == "observe":
        state = "paused" if fleet.is_paused(name) else "in observe mode"
        warnings.append(f"{name} is {state}, so nothing is created or deleted for now.")
    if request.nodes is not None and pool.demand.type != "target":
        warnings.append(f"Under {pool.demand.type} demand the size is a minimum; max_nodes caps it.")
    largest_set_cap = max(request.set_max_nodes.values(), default=0)
    if pool.max_nodes is not None and largest_set_cap > pool.max_nodes:
        warnings.append(f"The pool's own max_nodes of {pool.max_nodes} still applies.")
    return tuple(warnings)
