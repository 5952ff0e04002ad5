"""A small Functions host for laptops and tests. Several copies may share one storage account."""

import asyncio
import contextlib
import socket
import time
from collections.abc import AsyncIterator, Callable

from aiohttp import web
from azure.functions.timer import TimerRequest

from fleetkeeper.control.ports import Queues
from fleetkeeper.local.invoker import Invoker
from fleetkeeper.local.listener import Listener
from fleetkeeper.local.triggers import Timer, Triggers
from fleetkeeper.local.web import Web

_GRACE_SECONDS = 2.0
"""For running functions to finish by themselves."""
_TIDY_SECONDS = 4.0
"""For cancelled functions to give up their leases, and their messages to be handed back."""


def listening(port: int = 0) -> socket.socket:
    """Open a port on loopback, so that its address is known before the app is made. 0 picks a free one."""
    return socket.create_server(("127.0.0.1", port))


def address_of(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextlib.asynccontextmanager
async def hosting(
    triggers: Triggers, queues: Queues, listener: socket.socket, key: str, open_reads: bool = False
) -> AsyncIterator[str]:
    """Run the triggers for the length of the block, and give the base URL.

    With `open_reads`, GET needs no key.
    """
    invoker = Invoker(triggers.timeout)
    runner = web.ServerRunner(Web(triggers.routes, invoker, key, open_reads).server(), shutdown_timeout=0.5)
    await runner.setup()
    loops: list[asyncio.Task[None]] = []
    try:
        await web.SockSite(runner, listener, backlog=1024).start()
        loops += [asyncio.create_task(run_timer(timer, invoker, time.time)) for timer in triggers.timers]
        loops += [
            asyncio.create_task(Listener(queues, queue, function, triggers.queue_options, invoker).run())
            for queue, function in triggers.queues.items()
        ]
        yield address_of(listener)
    finally:
        await invoker.stop(_GRACE_SECONDS)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*loops), _TIDY_SECONDS)
        await runner.cleanup()


async def run_timer(timer: Timer, invoker: Invoker, now: Callable[[], float]) -> None:
    """Runs never overlap: if one outlasts its period, the next follows at once, and the rest are skipped.

    Unlike on Azure, every copy of the host has its own timer.
    """
    began = now()
    while not invoker.stopping:
        due = timer.next_after(began)
        await invoker.sleep(due - now())
        began = max(due, now())
        await asyncio.wait([invoker.start(timer.function, TimerRequest(past_due=False))])
