"""How a self-test waits for Azure: by polling, and never for ever."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Generic, NamedTuple, TypeVar

from fleetkeeper.adoption.findings import explain
from fleetkeeper.adoption.steps import Unexpected
from fleetkeeper.common.durations import format_duration
from fleetkeeper.compute.scale_set.terminal import TerminalCompute
from fleetkeeper.control.ports import AzureError
from fleetkeeper.core.cloud import Progress

_POLLS_TO_SETTLE = 4

Seen = TypeVar("Seen")


class Pace(NamedTuple):
    poll: float = 10
    timeout: float = 1200
    """For each wait. Deleting a VM that is still being created has taken over nine minutes."""


class Waiting(ABC, Generic[Seen]):
    def __init__(self, azure: TerminalCompute, subscription: str, pace: Pace) -> None:
        self.azure, self.subscription, self.pace = azure, subscription, pace

    @abstractmethod
    async def look(self) -> Seen:
        """Read the state of whatever is under test."""

    async def until(self, what: str, holds: Callable[[Seen], object]) -> Seen:
        async with self._in_time(what):
            while not holds(sight := await self.look()):
                await asyncio.sleep(self.pace.poll)
        return sight

    async def settled(self) -> Seen:
        """Reads lag, so that something has not happened can be told only after a while."""
        await asyncio.sleep(_POLLS_TO_SETTLE * self.pace.poll)
        return await self.look()

    async def ended(self, progress: Progress) -> Progress:
        url = progress.url
        async with self._in_time("the operation to end"):
            while url and progress.state == "running":
                await asyncio.sleep(max(self.pace.poll, progress.retry_after or 0))
                progress = await self.azure.operation(self.subscription, url)
        return progress

    async def complete(self, write: Awaitable[Progress]) -> None:
        if failure := (await self.ended(await write)).failure:
            raise AzureError(failure)

    async def timed(self, write: Awaitable[Progress]) -> float:
        """Complete a write, and return the seconds that it took, to within one poll."""
        began = asyncio.get_running_loop().time()
        await self.complete(write)
        return asyncio.get_running_loop().time() - began

    async def _insist(self, step: Callable[[], Awaitable[None]]) -> None:
        """Outlast an operation that is still under way, and any passing fault."""
        async with self._in_time("Azure to take the clean-up"):
            while True:
                try:
                    return await step()
                except AzureError as error:
                    if error.failure.kind in ("auth", "config"):
                        raise Unexpected(explain(error.failure)) from None
                await asyncio.sleep(self.pace.poll)

    @asynccontextmanager
    async def _in_time(self, what: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.pace.timeout):
                yield
        except TimeoutError:
            raise Unexpected(f"Waited {format_duration(self.pace.timeout)} in vain for {what}.") from None
