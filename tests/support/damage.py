"""Rows that can no longer be read."""

from fleetkeeper.control.ports import ANY, Write


async def damage(world, table, wanted):
    rows = [address for address in world.tables.dump(table) if wanted(*address)]
    assert rows
    for partition, key in rows:
        await world.tables.write(table, partition, [Write(key, '{"v": 2, "data": [', ANY)])
