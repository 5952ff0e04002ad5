"""Demand `queue`: a Storage queue's length, which counts the messages being worked on as well."""

from collections.abc import Sequence

from fleetkeeper.config import Pool
from fleetkeeper.config.demand import QueueDemand
from fleetkeeper.control.app import App
from fleetkeeper.control.ports import SourceError, StorageError
from fleetkeeper.core.demand import Demand, Work
from fleetkeeper.core.node.node import Node
from fleetkeeper.sources import matching

_CONFIG_MAX_AGE = 5.0


class QueueSource:
    def __init__(self, app: App, name: str, pool: Pool) -> None:
        assert isinstance(pool.demand, QueueDemand)
        self._app, self._name, self._queue = app, name, pool.demand

    async def demand(self, nodes: Sequence[Node]) -> Demand:
        queue = self._queue
        try:
            length = await self._app.queues.length(queue.name, queue.account)
        except StorageError as error:
            raise SourceError(f"The queue {queue.name} cannot be read: {error}") from None
        running = sum(node.report.load.running for node in nodes if node.report and not node.work_is_lost)
        waiting = (Work(length - running),) if length > running else ()
        wanted = matching.in_whole_nodes(
            length, queue.messages_per_node, matching.overlap(await self._pools())
        )
        return Demand(nodes=wanted.count, nodes_overlap=wanted.overlap, waiting=waiting)

    async def _pools(self) -> list[str]:
        """The pools that are sized by this queue."""
        own = self._queue.account, self._queue.name
        pools = (await self._app.fleet.read(_CONFIG_MAX_AGE)).pools
        queues = {name: pool.demand for name, pool in pools.items() if isinstance(pool.demand, QueueDemand)}
        return [self._name, *(name for name, queue in queues.items() if (queue.account, queue.name) == own)]
