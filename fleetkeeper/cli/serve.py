"""`fleetkeeper serve`: the function app on this machine."""

import asyncio
import contextlib
import logging
import os
from typing import Annotated

import typer

from fleetkeeper import settings
from fleetkeeper.cli.errors import Failed
from fleetkeeper.cli.output import note
from fleetkeeper.cli.signals import run_until_signalled
from fleetkeeper.control.ports import Queues, StorageError
from fleetkeeper.control.store import storage


def serve(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 picks a free one.")
    ] = 7071,
) -> None:
    """Host the function app on this machine.

    Needs the settings AzureWebJobsStorage and FLEETKEEPER_KEY. Several copies may share one storage account.
    """
    settings.storage_account(os.environ)
    settings.arm_endpoint(os.environ)
    settings.entra(os.environ)
    key = settings.text(os.environ, settings.KEY)
    if not key:
        raise settings.BadSetting(
            f"{settings.KEY} is not set. Choose a secret; callers send it as x-functions-key."
        )
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fleetkeeper").setLevel(logging.INFO)
    run_until_signalled(_serve(port, key))


async def _serve(port: int, key: str) -> None:
    from fleetkeeper import assembly, wiring
    from fleetkeeper.local import host, triggers

    functions = triggers.load(os.environ)
    async with contextlib.AsyncExitStack() as stack:
        try:
            listener = stack.enter_context(host.listening(port))
        except OSError as error:
            raise Failed(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}.") from None
        # The VMs of a `machines` pool are told to join at this address.
        os.environ[settings.URL] = settings.text(os.environ, settings.URL) or host.address_of(listener)
        app = await wiring.current()
        stack.push_async_callback(assembly.close, app)
        await _create_queues(app.queues)
        url = await stack.enter_async_context(host.hosting(functions, app.queues, listener, key))
        note(f"Serving {url}/api; the dashboard is at {url}/api/dashboard")
        await asyncio.Event().wait()


async def _create_queues(queues: Queues) -> None:
    """Looking at a queue creates it, so that events can be sent from the moment the port opens."""
    try:
        for queue in storage.QUEUES:
            await queues.peek(queue, 1)
    except StorageError as error:
        note(f"The account in {settings.STORAGE} fails ({error}). Is Azurite running? Will keep trying.")
