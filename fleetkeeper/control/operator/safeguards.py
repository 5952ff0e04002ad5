"""Refuses a change of configuration that would drop a safeguard, or leave something behind.

What is known of a scale set is stored under its pool, and the set's nodes call that pool by name. A set that
leaves its pool therefore loses its holds, its halt and its record of closed workers. A set leaves when it
moves to another pool, as every set of a renamed pool does, and when it is removed from the configuration.
A removed set's VMs also drop out of `cost`, so they must be gone, or handed back to their owner.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from fleetkeeper.common.errors import StateConflict
from fleetkeeper.common.wording import counted
from fleetkeeper.config import Config, Pool, SetConfig
from fleetkeeper.control.app import App
from fleetkeeper.control.checkin.tokens import node_token_holders
from fleetkeeper.control.store import heartbeats, rows, storage
from fleetkeeper.control.store.fleet import Fleet
from fleetkeeper.control.store.nodes import list_nodes
from fleetkeeper.control.store.sets import list_intents, list_sets
from fleetkeeper.core.intents import Intent
from fleetkeeper.core.node.handshake import allowed_silence
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.observe.writes import in_flight
from fleetkeeper.core.sets import SetState

_PAUSED = "the pool is paused (resume it first)"
_WRITING = "a write to it is in flight (try again when that has ended)"
_OPEN_JOBS = "the pool has open jobs (let them end, or cancel them)"


@dataclass(frozen=True)
class _LeavingSets:
    """What is stored about some scale sets of one pool."""

    nodes: list[Node]
    """The nodes whose VMs exist."""
    gone_nodes: list[Node]
    states: dict[str, SetState]
    """The sets' states, by set key."""
    intents: list[Intent]

    @property
    def writes(self) -> list[Intent]:
        """The writes that are under way, and those that have ended but that no listing shows yet."""
        return [*self.intents, *(write for state in self.states.values() for write in state.log)]


def pools_to_check(app: App, before: Fleet, config: Config) -> list[str]:
    """The pools that lose a scale set under `config`, or change who says that their nodes are busy."""
    return [
        name
        for name, old in before.config.pools.items()
        if _leaving_sets(name, old, config) or _changes_scheduler(app, old, find_pool(config, name))
    ]


async def check_change(app: App, before: Fleet, config: Config) -> None:
    """Refuse, with every obstacle of the first pool that has any, unless the change is safe."""
    owners = {entry.ref.key: name for name, pool in config.pools.items() for entry in pool.scale_sets}
    for name in pools_to_check(app, before, config):
        old, new = before.config.pools[name], find_pool(config, name)
        if new is not None and _changes_scheduler(app, old, new):
            await _check_change_of_scheduler(app, name, old, new)
        leaving = _leaving_sets(name, old, config)
        for entry in leaving:
            if entry.ref.key in owners:
                await _check_move(app, before, name, entry, owners[entry.ref.key])
        removed = [entry for entry in leaving if entry.ref.key not in owners]
        if new is None and removed:
            await _check_pool_removal(app, before, name, removed)
        else:
            for entry in removed:
                await _check_set_removal(app, before, name, entry)


async def obstacles_to_removal(
    app: App, fleet: Fleet, name: str, scale_sets: Iterable[SetConfig], *, whole_pool: bool
) -> list[str]:
    """Why these sets of a pool cannot be removed from the configuration now, each with its remedy."""
    pool, override = fleet.config.pools[name], fleet.override_of(name)
    leaving = await _read(app, name, {entry.ref.key for entry in scale_sets})
    obstacles = []
    if override.paused and not override.detached:
        obstacles.append(_PAUSED)
    if whole_pool and await _has_open_jobs(app, name):
        obstacles.append(_OPEN_JOBS)
    obstacles += _stored_safeguards(pool, leaving)

    # The owner of a pool that is only observed, or was detached, has said that its VMs are theirs to manage.
    is_managed = pool.mode != "observe" and not override.detached
    if is_managed:
        return obstacles + _left_by_managed_pool(pool, leaving)
    return obstacles + await _still_depending_on_app(app, name, pool, leaving)


def find_pool(config: Config, name: str) -> Pool | None:
    """A change of letter case does not make another pool."""
    return next((pool for known, pool in config.pools.items() if known.lower() == name.lower()), None)


def _leaving_sets(name: str, old: Pool, config: Config) -> list[SetConfig]:
    new = find_pool(config, name)
    return [entry for entry in old.scale_sets if new is None or new.find_set(entry.ref.key) is None]


def _changes_scheduler(app: App, old: Pool, new: Pool | None) -> bool:
    if new is None or old.demand.type == new.demand.type:
        return False
    return old.demand.type in app.schedulers or new.demand.type in app.schedulers


async def _check_change_of_scheduler(app: App, name: str, old: Pool, new: Pool) -> None:
    """A scheduler sees only its own work, and only the scheduler that closed a worker can reopen it."""
    nodes = [node for node in await list_nodes(app, name) if not node.gone]
    obstacles = _closed_in_scheduler(old, nodes)
    if new.busy != "always":
        obstacles += _running_work(nodes)
    _refuse(
        f"Pool {name} cannot change its demand from {old.demand.type} to {new.demand.type} now", obstacles
    )


async def _check_move(app: App, before: Fleet, name: str, entry: SetConfig, new_owner: str) -> None:
    override = before.override_of(name)
    leaving = await _read(app, name, {entry.ref.key})
    obstacles = []
    if override.paused:
        obstacles.append(_PAUSED)
    if app.now() < override.until:
        obstacles.append("the pool has an override (clear it first)")
    if await _has_open_jobs(app, name):
        obstacles.append(_OPEN_JOBS)
    if leaving.writes:
        obstacles.append(_WRITING)
    obstacles += _stored_safeguards(before.config.pools[name], leaving)
    obstacles += _running_work(leaving.nodes)
    obstacles += _count(
        await _with_agents(app, name, leaving.nodes),
        "agent[s] [calls|call] the pool by name (drain the set first)",
    )
    _refuse(f"Scale set {entry.label} cannot move from pool {name} to pool {new_owner}", obstacles)


async def _check_pool_removal(app: App, before: Fleet, name: str, removed: list[SetConfig]) -> None:
    obstacles = await obstacles_to_removal(app, before, name, removed, whole_pool=True)
    _refuse(f"Pool {name} cannot be removed", obstacles, _ways_out(name, name))


async def _check_set_removal(app: App, before: Fleet, name: str, entry: SetConfig) -> None:
    obstacles = await obstacles_to_removal(app, before, name, [entry], whole_pool=False)
    advice = _ways_out(name, f"{name} --scale-set {entry.label}")
    _refuse(f"Scale set {entry.label} cannot be taken out of pool {name}", obstacles, advice)


def _ways_out(pool: str, drain_arguments: str) -> str:
    return (
        f"`fleetkeeper drain {drain_arguments}` deletes its VMs as their work ends, and "
        f"`fleetkeeper detach {pool}` leaves them to you. "
    )


def _refuse(refusal: str, obstacles: Sequence[str], advice: str = "") -> None:
    if obstacles:
        raise StateConflict(f"{refusal}, because {'; '.join(obstacles)}. {advice}Nothing was changed.")


async def _read(app: App, pool: str, set_keys: Collection[str]) -> _LeavingSets:
    # Intents are read first. A pass that ends one meanwhile has put it in its set's log by the later read.
    intents = await list_intents(app, pool)
    states = await list_sets(app, pool)
    nodes = [node for node in await list_nodes(app, pool) if node.set_key in set_keys]
    return _LeavingSets(
        nodes=[node for node in nodes if not node.gone],
        gone_nodes=[node for node in nodes if node.gone],
        states={key: state for key, state in states.items() if key in set_keys},
        intents=[intent for intent in intents if intent.set_key in set_keys],
    )


async def _has_open_jobs(app: App, pool: str) -> bool:
    return bool(await app.tables.query(storage.JOBS, rows.partition(pool), *storage.prefix("open|"), limit=1))


def _stored_safeguards(pool: Pool, leaving: _LeavingSets) -> list[str]:
    """What the sets' rows hold, and would be lost with them wherever the sets go."""
    obstacles = []
    # A halt protects the nodes on older models, so an empty set has nothing to lose by it.
    if any(state.models.latest.bad for state in _states_with_nodes(leaving)):
        obstacles.append("its rollout is halted (fix the model first)")
    obstacles += _count(
        [node for node in leaving.nodes if node.order is not None],
        "node[s] [is|are] held or under another order (release [it|them] first)",
    )
    return obstacles + _closed_in_scheduler(pool, leaving.nodes)


def _states_with_nodes(leaving: _LeavingSets) -> list[SetState]:
    keys_in_use = {node.set_key for node in leaving.nodes}
    return [state for key, state in leaving.states.items() if key in keys_in_use]


def _left_by_managed_pool(pool: Pool, leaving: _LeavingSets) -> list[str]:
    obstacles = [_WRITING] if leaving.writes else []
    obstacles += _running_work(leaving.nodes)
    obstacles += _count(leaving.nodes, "VM[s] would be left running, outside `cost`")
    if any(state.spec and state.spec.leftovers.count for state in leaving.states.values()):
        obstacles.append(
            "cards, addresses or disks of its VMs have yet to be deleted (try again in 5 minutes)"
        )
    if pool.has_scheduler:
        obstacles += _count(
            [node for node in leaving.gone_nodes if node.to_forget],
            "deleted VM[s] [has|have] yet to be removed from the scheduler (try again in a moment)",
        )
    return obstacles


async def _still_depending_on_app(app: App, name: str, pool: Pool, leaving: _LeavingSets) -> list[str]:
    """What would be left half done, or would never work again, once the app has forgotten the sets."""
    is_writing = any(in_flight(write, pool, app.now()) for write in leaving.writes)
    obstacles = [_WRITING] if is_writing else []
    obstacles += _count(
        [node for node in leaving.nodes if node.parked],
        "node[s] [is|are] parked (start or delete [it|them] in Azure)",
    )
    if pool.has_scheduler:
        return obstacles + _count(
            await _with_agents(app, name, leaving.nodes),
            "agent[s] [calls|call] the pool by name (stop each, and run `fleetkeeper node revoke`)",
        )
    return obstacles + _count(
        await _checking_in(app, name, pool, leaving),
        "node[s] still [asks|ask] Fleetkeeper before taking work (stop [its|their] agent or check-in)",
    )


async def _checking_in(app: App, name: str, pool: Pool, leaving: _LeavingSets) -> list[Node]:
    """The nodes that have called too lately to be lost."""
    last_heartbeats = await heartbeats.of_sets(app, name, leaving.states)
    now = app.now()
    return [
        node
        for node in leaving.nodes
        if node.report is not None
        and now - max(node.report.at, last_heartbeats.get(node.id, 0)) < allowed_silence(node, pool)
    ]


async def _with_agents(app: App, name: str, nodes: Iterable[Node]) -> list[Node]:
    token_holders = await node_token_holders(app, name)
    return [node for node in nodes if node.id in token_holders]


def _running_work(nodes: Iterable[Node]) -> list[str]:
    reporting = [node for node in nodes if node.report is not None and not node.stopped]
    busy = [node for node in reporting if not node.idle]
    return _count(busy, "node[s] [is|are] running work (wait for it to end)")


def _closed_in_scheduler(pool: Pool, nodes: Iterable[Node]) -> list[str]:
    cordoned = [node for node in nodes if node.cordoned] if pool.has_scheduler else []
    return _count(cordoned, "node[s] [is|are] closed in the scheduler (observe mode reopens [it|them])")


def _count(nodes: Collection[Node], phrase: str) -> list[str]:
    """One obstacle that says how many nodes there are, or no obstacle if there are none."""
    return [counted(len(nodes), phrase)] if nodes else []
