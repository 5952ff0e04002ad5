"""Shows in `why` a scheduler that can be read but refuses changes, as it does to a read-only credential."""

from collections.abc import Awaitable, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, Scheduler, SourceError
from fleetkeeper.control.store import storage
from fleetkeeper.core.model.demand import Demand
from fleetkeeper.core.model.nodes import Node
from fleetkeeper.sources.rows import address

SHOWN_FOR = 120.0
"""What failed is tried again in every pass, so a failure that lasts stays on show."""

T = TypeVar("T")


class Complaint(Struct, frozen=True):
    at: float
    text: str


class ErrorRecordingScheduler:
    """Any scheduler, with its last failed change among the remarks on its demand."""

    def __init__(self, app: App, pool_name: str, scheduler: Scheduler) -> None:
        self._app, self._scheduler = app, scheduler
        self._address = address(pool_name, "complaint")

    async def demand(self, nodes: Sequence[Node]) -> Demand:
        demand = await self._scheduler.demand(nodes)
        last = await storage.recall(self._app.tables, *self._address, Complaint)
        if last is None or self._app.now() - last.at >= SHOWN_FOR:
            return demand
        return replace(demand, remarks=(last.text, *demand.remarks))

    async def close(self, node: Node) -> bool:
        return await self._noting("closed", node, self._scheduler.close(node))

    async def reopen(self, node: Node) -> None:
        await self._noting("reopened", node, self._scheduler.reopen(node))

    async def evict(self, node: Node) -> None:
        await self._noting("emptied", node, self._scheduler.evict(node))

    async def forget(self, node: Node) -> None:
        await self._noting("deregistered", node, self._scheduler.forget(node))

    async def _noting(self, done: str, node: Node, change: Awaitable[T]) -> T:
        try:
            return await change
        except SourceError as error:
            complaint = Complaint(self._app.now(), f"{node.vm.name} could not be {done}: {error}")
            await storage.save(self._app.tables, *self._address, complaint, ANY)
            raise
