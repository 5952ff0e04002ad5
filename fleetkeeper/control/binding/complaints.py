"""Shows in `why` a scheduler that can be read but refuses changes, as it does to a read-only credential."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec import Struct

from fleetkeeper.control.app import App
from fleetkeeper.control.ports import ANY, SourceError
from fleetkeeper.control.store import rows, storage
from fleetkeeper.core.node.node import Node

_SHOWN_FOR = 120.0
"""What failed is tried again in every pass, so a failure that lasts stays on show."""


class Complaint(Struct, frozen=True):
    at: float
    text: str


class Complaints:
    def __init__(self, app: App, pool_name: str) -> None:
        self._app = app
        self._address = *rows.of_sources(pool_name), "complaint"

    async def recent(self) -> tuple[str, ...]:
        last = await storage.recall(self._app.tables, *self._address, Complaint)
        return (last.text,) if last and self._app.now() - last.at < _SHOWN_FOR else ()

    @asynccontextmanager
    async def recording(self, node: Node, outcome: str) -> AsyncIterator[None]:
        """Store a failure of the block, as the reason why the node could not be `outcome`."""
        try:
            yield
        except SourceError as error:
            complaint = Complaint(self._app.now(), f"{node.vm.name} could not be {outcome}: {error}")
            await storage.save(self._app.tables, *self._address, complaint, ANY)
            raise
