"""Serves a fleet's HTTP functions on loopback, and adds up what their requests cost.

The functions run one at a time on a virtual loop, in a thread of their own. That thread's CPU time is
therefore the app's, and the virtual time that passes is the wait for storage.
"""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import azure.functions as func

from benchmarks.interfaces.fleet import Fleet, Size, build
from fleetkeeper import settings, wiring
from fleetkeeper.local import host, triggers
from fleetkeeper.simulator.clock import VirtualLoop, now

T = TypeVar("T")


@dataclass
class Cost:
    client_cpu: float = 0
    app_cpu: float = 0
    storage_wait: float = 0
    requests: int = 0
    storage_calls: int = 0
    rows_read: int = 0
    bytes_read: int = 0
    bytes_sent: int = 0

    @property
    def seconds(self) -> float:
        return self.client_cpu + self.app_cpu + self.storage_wait


class Server:
    def __init__(self, fleet: Fleet, url: str) -> None:
        self.fleet, self.url = fleet, url
        self._cost = Cost()

    @contextmanager
    def measuring(self) -> Iterator[Cost]:
        """Give the cost that the block's requests add to. Earlier requests cause no throttling."""
        self.fleet.account.load.reset()
        self._cost = Cost()
        yield self._cost
        self._cost = Cost()

    async def answer(
        self, function: Callable[..., Awaitable[func.HttpResponse]], request: func.HttpRequest
    ) -> func.HttpResponse:
        account, cost = self.fleet.account, self._cost
        usage_before, began_at, cpu_before = account.usage(), now(), time.thread_time()
        response = await function(request)
        cost.app_cpu += time.thread_time() - cpu_before
        cost.storage_wait += now() - began_at
        usage = account.usage() - usage_before
        cost.requests += 1
        cost.storage_calls += usage["calls"]
        cost.rows_read += usage["rows_read"]
        cost.bytes_read += usage["bytes_read"]
        cost.bytes_sent += len(response.get_body())
        return response


class _VirtualThread:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._runner = asyncio.Runner(loop_factory=VirtualLoop, debug=False)

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(self._runner.run, work))

    def close(self) -> None:
        self._thread.submit(self._runner.close)
        self._thread.shutdown()


@asynccontextmanager
async def serving(size: Size) -> AsyncIterator[Server]:
    virtual = _VirtualThread()
    listener = host.listening()

    def measured(route: triggers.Route) -> triggers.Route:
        async def code(req: func.HttpRequest) -> func.HttpResponse:
            return await virtual.run(server.answer(route.function.code, req))

        return replace(route, function=replace(route.function, code=code))

    try:
        server = Server(await virtual.run(build(size)), host.address_of(listener))
        gc.freeze()  # The simulated storage is not the app's to collect.
        app = server.fleet.account.app
        wiring.install(app)
        deployed = triggers.load({settings.SCHEDULE: "*/30 * * * * *"})
        http_only = replace(deployed, queues={}, timers=[], routes=list(map(measured, deployed.routes)))
        async with host.hosting(http_only, app.queues, listener, key=server.fleet.key):
            yield server
    finally:
        wiring.install(None)
        gc.unfreeze()
        listener.close()
        virtual.close()
