"""The two ways to get a pool ready for removal: drain it to nothing, or detach it and keep its VMs.

Each command only stores the operator's wish. The pool's passes carry it out, and `safeguards` says when
they have.
"""

from msgspec.structs import replace

from fleetkeeper.common.errors import StateConflict
from fleetkeeper.common.wording import counted
from fleetkeeper.config import Pool, SetConfig
from fleetkeeper.control.app import App
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.operator.audit import NOBODY, Author
from fleetkeeper.control.operator.leases import holding_leases
from fleetkeeper.control.operator.lookup import find_set
from fleetkeeper.control.operator.overrides import change_overrides, pause_note
from fleetkeeper.control.operator.record import record_and_wake
from fleetkeeper.control.operator.safeguards import obstacles_to_removal
from fleetkeeper.control.store.fleet import Fleet, Override, PauseNote
from fleetkeeper.control.store.nodes import list_nodes
from fleetkeeper.formats.views import Done, Removal


async def drain(app: App, pool: str, scale_set: str | None = None, by: Author = NOBODY) -> Done:
    """Buy no more VMs for a pool or one of its sets, and delete each one there once its work has ended."""
    fleet = await app.fleet.read()
    name, _ = fleet.find(pool)
    configured = fleet.config.pools[name]
    entry = _find_set(name, configured, scale_set)
    if cause := _why_vms_cannot_be_deleted(configured):
        raise StateConflict(
            f"Cannot drain {name}: {cause}. To keep its VMs, run `fleetkeeper detach {name}`."
        )

    def with_drain(old: Override) -> Override:
        if entry is None:
            return replace(old, draining=True)
        return replace(old, draining_sets=tuple(sorted({*old.draining_sets, entry.ref.key})))

    subject = _subject(name, entry)
    await change_overrides(app, [name], with_drain)
    await record_and_wake(app, by, [name], "drain", f"An operator began to drain {subject}.")
    when = "now, as busy: never allows" if configured.busy == "never" else "as their work ends"
    warnings = (
        ("The pool is paused, so the drain begins when it is resumed.",) if fleet.is_paused(name) else ()
    )
    return Done(f"Draining {subject}: it gets no new VMs, and its VMs are deleted {when}.", warnings)


async def cancel_drain(app: App, pool: str, scale_set: str | None = None, by: Author = NOBODY) -> Done:
    """End the drain of one set, or without `scale_set` every drain in the pool."""
    name, configured = (await app.fleet.read()).find(pool)
    entry = _find_set(name, configured, scale_set)

    def without_drain(old: Override) -> Override:
        if entry is None:
            return old.without_drains()
        if old.draining:
            raise StateConflict(
                f"The whole pool is being drained: `fleetkeeper drain {name} --cancel` ends that."
            )
        return replace(old, draining_sets=tuple(key for key in old.draining_sets if key != entry.ref.key))

    subject = _subject(name, entry)
    await change_overrides(app, [name], without_drain)
    await record_and_wake(app, by, [name], "drain", f"An operator cancelled the drain of {subject}.")
    return Done(f"No longer draining {subject}.")


async def detach(app: App, pool: str | None, by: Author = NOBODY) -> Done:
    """Pause one pool or each, and allow its removal with its VMs left running. `resume` undoes both.

    Detaching every pool prepares an uninstall, which deletes the machines' group. Pools of machines are
    therefore drained instead, so that their work ends first.
    """
    fleet = await app.fleet.read()
    if pool is not None:
        name, _ = fleet.find(pool)
        return await _detach_pools(app, [name], name, by)
    to_drain = [name for name in fleet.pools if _has_machines_to_drain(fleet, name)]
    others = [name for name in fleet.pools if name not in to_drain]
    results = [await drain(app, name, by=by) for name in to_drain]
    if others or not to_drain:
        results.append(await _detach_pools(app, others, "every other pool" if to_drain else "every pool", by))
    warnings = tuple(dict.fromkeys(warning for result in results for warning in result.warnings))
    return Done(" ".join(result.message for result in results), warnings)


async def readiness(app: App, pool: str | None, scale_set: str | None = None) -> Removal:
    """What stands in the way of removing one set, one pool, or with no `pool` all of them."""
    fleet = await app.fleet.read()
    names = list(fleet.pools) if pool is None else [fleet.find(pool)[0]]

    async def obstacles_of(name: str) -> list[str]:
        configured = fleet.config.pools[name]
        entry = _find_set(name, configured, scale_set)
        scale_sets = configured.scale_sets if entry is None else [entry]
        found = await obstacles_to_removal(app, fleet, name, scale_sets, whole_pool=entry is None)
        if pool is None and not found:
            found = await _machines_in_the_way(app, name, configured)
        return [f"{name}: {obstacle}" for obstacle in found]

    obstacles = [obstacle for of_pool in await together(map(obstacles_of, names)) for obstacle in of_pool]
    return Removal(ready=not obstacles, obstacles=obstacles)


async def _machines_in_the_way(app: App, name: str, pool: Pool) -> list[str]:
    """A detached scale set outlives an uninstall. Machines do not, so none may still be working."""
    running = [node for node in await list_nodes(app, name) if node.should_be_up] if pool.machines else []
    if not running:
        return []
    command = pool.scale_sets[0].ref.delete_command(running[0].vm.instance_id)
    vms = counted(len(running), "VM[s] may be working, and would be deleted with the deployment")
    return [f"{vms} (delete each once its work has ended, as with `{command}`)"]


async def _detach_pools(app: App, names: list[str], subject: str, by: Author) -> Done:
    # A pass that began earlier could otherwise close a worker after the pool was reported ready to go.
    async with holding_leases(app, names):
        await change_overrides(app, names, lambda old: _detached(old, pause_note(app, by)))
    await record_and_wake(app, by, names, "detach", "An operator detached the pool, to keep its VMs.")
    return Done(f"Detached {subject}. Closed workers are being reopened, and the VMs are yours to manage.")


def _has_machines_to_drain(fleet: Fleet, name: str) -> bool:
    configured = fleet.config.pools[name]
    if configured.machines is None or fleet.override_of(name).detached:
        return False
    return _why_vms_cannot_be_deleted(configured) is None


def _detached(override: Override, note: PauseNote) -> Override:
    """The operator now wants to keep the VMs, so a later resume must not go on draining them."""
    return replace(override.without_drains(), paused=True, pause_note=note, detached=True)


def _why_vms_cannot_be_deleted(pool: Pool) -> str | None:
    if not pool.owns_size:
        return "its demand is external, so Fleetkeeper deletes nothing in it"
    if pool.mode != "manage":
        return f"{pool.mode} mode never deletes a VM; set mode: manage"
    if pool.busy == "always":
        return "with busy: always nothing shows when a VM's work has ended; set busy: check-in or never"
    return None


def _find_set(name: str, pool: Pool, label: str | None) -> SetConfig | None:
    return None if label is None else find_set(name, pool, label)


def _subject(pool: str, entry: SetConfig | None) -> str:
    return f"pool {pool}" if entry is None else f"scale set {entry.label} of pool {pool}"
