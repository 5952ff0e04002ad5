"""Puts a backup into a wiped account, while the fleet's VMs go on working.

Without a configuration the app does nothing, so that is written last: by then every hold and token is back.
Each pool's lease is held throughout, because a pass that finds its pool unconfigured deletes the pool's rows.
A restore that stops halfway has therefore changed nothing that acts, and can be run again.
"""

import asyncio
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from fleetkeeper.common.errors import StateConflict
from fleetkeeper.common.wording import counted
from fleetkeeper.control.app import App
from fleetkeeper.control.backup.contents import SavedNode
from fleetkeeper.control.backup.reading import DecodedBackup, decode_backup
from fleetkeeper.control.operator import audit, revisions
from fleetkeeper.control.operator.audit import Author
from fleetkeeper.control.operator.leases import holding_leases
from fleetkeeper.control.operator.safeguards import check_change, find_pool, pools_to_check
from fleetkeeper.control.ports import ANY, MAX_TRANSACTION, Write
from fleetkeeper.control.store import rows, storage
from fleetkeeper.control.store.fleet import FleetRecord
from fleetkeeper.control.store.lease import Lease
from fleetkeeper.control.store.nodes import change_node, index, write_of
from fleetkeeper.control.wake import wake
from fleetkeeper.core.sets import SetState
from fleetkeeper.formats.views import Done

_MAX_BATCH_CHARACTERS = 500_000
"""A batch of this size, with one more row of the largest size, is still under a transaction's 4 MiB."""


async def restore(app: App, data: bytes, by: Author, *, force: bool = False, paused: bool = False) -> Done:
    """`force` allows an account that has a configuration, and `paused` leaves every pool paused."""
    backup = decode_backup(data)
    before = await app.fleet.read()
    has_configuration = before.record.revision > 0
    if has_configuration and not force:
        raise StateConflict(
            f"The account is not empty: revision {before.record.revision} is in force. Restoring would "
            "replace it, and bring back keys and holds that were withdrawn. If you mean that, use --force."
        )
    if paused:
        backup.record = replace(backup.record, paused=True)
    pools = list(backup.config.pools)
    running_pools = [pool for pool in pools if find_pool(before.config, pool) is not None]
    config = app.fleet.as_deployed(backup.config)

    async with holding_leases(app, [*pools, *pools_to_check(app, before, config)]) as leases:
        # The configuration is checked again as it is applied, but a refusal must come before any write.
        await check_change(app, before, config)
        await _add_missing_copied_rows(app, backup)
        for pool in pools:
            if pool in running_pools:
                await _add_orders(app, leases[pool], pool, backup)
            else:
                await _write_sets_and_nodes(app, leases[pool], pool, backup)
        for lease in leases.values():
            # This write fails if a pass took the lease meanwhile, and so may have deleted the restored rows.
            await lease.write([])
        if has_configuration:
            await _replace_configuration(app, backup, by)
        else:
            await _write_first_configuration(app, backup)

    summary = _summary(backup)
    await audit.record(app, by, None, "restore", summary)
    await asyncio.gather(*(wake(app, pool) for pool in pools))
    every_pool_is_paused = (await app.fleet.read()).record.paused
    return Done(summary, tuple(_warnings(running_pools, every_pool_is_paused)))


async def _add_missing_copied_rows(app: App, backup: DecodedBackup) -> None:
    """A key or token that was made since the wipe is newer than the backup's, and stays."""
    for address, texts in backup.copied_rows.items():
        present = {row.key for row in await app.tables.query(*address)}
        missing = [Write(key, text, None) for key, text in texts.items() if key not in present]
        for batch in _in_transactions(missing):
            await app.tables.write(*address, batch)


async def _write_sets_and_nodes(app: App, lease: Lease, pool: str, backup: DecodedBackup) -> None:
    """A set gets only its model history back, so it is read afresh before anything is done to it."""
    nodes = [saved.restored() for saved in backup.nodes[pool]]
    await index(app, pool, nodes)
    set_writes = [
        Write(rows.SET + key, storage.encode(SetState(models=history)), ANY)
        for key, history in backup.models[pool].items()
    ]
    node_writes = [write_of(node, ANY) for node in nodes]
    for batch in _in_transactions([*set_writes, *node_writes]):
        await lease.write(batch)


async def _add_orders(app: App, lease: Lease, pool: str, backup: DecodedBackup) -> None:
    """A pool that is already running has writes in flight and models of its own, which must stand."""

    async def add_order(saved: SavedNode) -> None:
        known_node = await change_node(
            app, pool, saved.vm.vm_id, lambda old: replace(old, order=old.order or saved.order)
        )
        if known_node is None:
            # The saved model's number belongs to the backup's history, and not to the running pool's.
            node = replace(saved, model=None).restored()
            await index(app, pool, [node])
            await lease.write([write_of(node, None)])

    for saved in backup.nodes[pool]:
        if saved.order:
            await add_order(saved)


async def _write_first_configuration(app: App, backup: DecodedBackup) -> None:
    def restored(current: FleetRecord) -> FleetRecord:
        if current.revision:
            raise StateConflict("A configuration was applied during the restore. Run it again with --force.")
        return replace(backup.record, paused=backup.record.paused or current.paused)

    await app.fleet.change(restored)


async def _replace_configuration(app: App, backup: DecodedBackup, by: Author) -> None:
    """A pool's own pause can be stored only once the pool is configured, so until then all are paused."""
    saved = backup.record
    stays_paused = saved.paused or (await app.fleet.read()).record.paused

    def with_all_paused(current: FleetRecord) -> FleetRecord:
        return replace(current, paused=True, revision=max(current.revision, saved.revision))

    def with_saved_overrides(current: FleetRecord) -> FleetRecord:
        return replace(current, paused=stays_paused, overrides=saved.overrides | current.overrides)

    await app.fleet.change(with_all_paused)
    await revisions.apply(app, backup.config, "restored from a backup", by)
    await app.fleet.change(with_saved_overrides)


def _in_transactions(writes: Sequence[Write]) -> Iterator[list[Write]]:
    """Split the writes into transactions, each with room for the lease's own row."""
    batch: list[Write] = []
    characters = 0
    for write in writes:
        batch.append(write)
        characters += len(write.text or "")
        if len(batch) == MAX_TRANSACTION - 1 or characters > _MAX_BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _summary(backup: DecodedBackup) -> str:
    pools = backup.config.pools
    nodes = [node for pool in pools for node in backup.nodes[pool]]
    with_orders = [node for node in nodes if node.order is not None]
    return (
        f"Restored the backup of {backup.taken_at}: {counted(len(pools), 'pool[s]')} and "
        f"{counted(len(nodes), 'node[s]')}, {len(with_orders)} held or drained."
    )


def _warnings(running_pools: list[str], every_pool_is_paused: bool) -> Iterator[str]:
    yield "Keys and tokens revoked since the backup work again. Holds and pauses set since are not in it."
    if running_pools:
        names = ", ".join(running_pools)
        yield f"Already configured, and so left with the model history learnt since: {names}."
    if every_pool_is_paused:
        yield "Every pool is paused, until `fleetkeeper resume --all`."
