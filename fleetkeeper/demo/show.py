"""Puts the demo on: storage, the cloud, the app and the fleet, and takes them down again."""

import contextlib
from collections.abc import AsyncIterator

from fleetkeeper import settings
from fleetkeeper.demo.fleet import Fleet, managed, new_cloud
from fleetkeeper.demo.narrator import Narrator
from fleetkeeper.demo.stage import staged
from fleetkeeper.local import azurite

_TICK = "*/10 * * * * *"


@contextlib.asynccontextmanager
async def showing(story: Narrator, open_reads: bool) -> AsyncIterator[Fleet]:
    async with contextlib.AsyncExitStack() as stack:
        chosen = {settings.SCHEDULE: _TICK}
        try:
            chosen[settings.STORAGE] = stack.enter_context(azurite.running())
            where = "Storage is Azurite."
        except azurite.AzuriteUnavailable as error:
            where = f"{error}, so storage is in memory."
        story.say("chapter", f"The other chapters share a fleet of scale sets. {where}")
        cloud = new_cloud()
        stage = await stack.enter_async_context(staged(cloud, chosen))
        api = await stack.enter_async_context(stage.hosted(open_reads=open_reads))
        yield await stack.enter_async_context(managed(cloud, api))
