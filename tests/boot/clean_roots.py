"""Boots each machine of a simulated Azure in a clean root, from the custom data that the app gave it."""

import asyncio
import contextlib
import re

from fleetkeeper.simulator.batch.metadata import MetadataService
from fleetkeeper.simulator.cloud import Watcher
from tests.boot.machine import booted
from tests.support.waiting import eventually


class CleanRoots(Watcher):
    """The roots share one network, so only the first VM boots. Any other stays silent."""

    def __init__(self, metadata):
        self._metadata = metadata
        self.vm = self.task = self._machine = None
        self.stopped = asyncio.Event()

    async def machine(self):
        return await eventually(lambda: self._machine, timeout=60)

    def vm_started(self, vm):
        if self.vm is None:
            self.vm, self.task = vm, asyncio.create_task(self._run(vm))

    def vm_stopped(self, vm, cause, caller):
        if vm is self.vm:
            self.stopped.set()

    async def _run(self, vm):
        address = self._metadata.base(vm.vm_id, vm.name)
        custom_data = re.sub(r"(?m)^( +METADATA_URL)=.*$", rf"\1={address}", vm.custom_data.decode())
        async with booted(custom_data) as self._machine:
            await self.stopped.wait()


@contextlib.asynccontextmanager
async def clean_roots(cloud):
    metadata = MetadataService()
    roots = CleanRoots(metadata)
    async with metadata.served():
        cloud.watchers.append(roots)
        try:
            yield roots
        finally:
            roots.stopped.set()
            if roots.task:
                await roots.task
    assert metadata.refusals == []
