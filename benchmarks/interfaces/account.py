"""A storage account in memory and a simulated Azure, with a meter on what the app asks of storage."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fleetkeeper import assembly
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import Row, Write
from fleetkeeper.simulator.clock import latency, now
from fleetkeeper.simulator.cloud import ENDPOINT, Cloud
from fleetkeeper.simulator.hosting import FLEX
from fleetkeeper.simulator.storage import Call, MemoryBlobs, MemoryQueues, MemoryTables
from fleetkeeper.simulator.table_load import TableLoad
from fleetkeeper.simulator.transport import CloudTransport
from fleetkeeper.simulator.world import APP_URL


class Account:
    """Make this on a `VirtualLoop`. No timer or queue runs, so that only requests cause any work."""

    def __init__(self) -> None:
        self.cloud = Cloud()
        self.load = TableLoad(FLEX.tables)
        self._tables, self._queues, self._blobs = MemoryTables(), MemoryQueues(now), MemoryBlobs()
        self._settings = self.cloud.standalone.add_pool("unused").app_settings(ENDPOINT, APP_URL)
        self._measured_tables = _MeasuredTables(self._tables.charged_to(self.load).through(_wait))
        self.instant_app = self._assemble(1, self._tables, self._queues, self._blobs)
        """Storage answers this app at once. It is for building the fleet."""
        self.app = self._assemble(
            2, self._measured_tables, self._queues.through(_wait), self._blobs.through(_wait)
        )
        """This app waits for storage as long as the simulator's model says."""

    def usage(self) -> Counter[str]:
        """Return the totals so far of `calls`, `rows_read` and `bytes_read`."""
        counts = self._tables.counts + self._queues.counts + self._blobs.counts
        return Counter(
            calls=sum(count for operation, count in counts.items() if "." in operation),
            rows_read=counts["rows_read"],
            bytes_read=self._measured_tables.bytes_read,
        )

    def _assemble(self, seed: int, tables: Any, queues: MemoryQueues, blobs: MemoryBlobs) -> App:
        return assembly.assemble(
            tables=tables,
            queues=queues,
            blobs=blobs,
            arm_endpoint=ENDPOINT,
            transport=CloudTransport(self.cloud),
            now=now,
            rng=random.Random(seed),
            settings=self._settings,
        )


async def _wait(call: Call) -> None:
    if call.stage == "before":
        await latency(FLEX.storage_latency)


class _MeasuredTables:
    """Adds up the sizes of the rows that are read."""

    def __init__(self, tables: MemoryTables) -> None:
        self._tables = tables
        self.bytes_read = 0

    async def get(self, table: str, partition: str, key: str) -> Row | None:
        row = await self._tables.get(table, partition, key)
        self.bytes_read += len(row.text) if row else 0
        return row

    async def query(
        self, table: str, partition: str, start: str = "", end: str | None = None, limit: int | None = None
    ) -> list[Row]:
        rows = await self._tables.query(table, partition, start, end, limit)
        self.bytes_read += sum(len(row.text) for row in rows)
        return rows

    async def write(self, table: str, partition: str, writes: Sequence[Write]) -> list[str]:
        return await self._tables.write(table, partition, writes)
