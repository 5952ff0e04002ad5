"""What a timeline can make happen. Each kind is its section of the file, and plays itself."""

import asyncio
import contextlib
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fleetkeeper.config.fields import Duration, Name, Section, Whole
from fleetkeeper.simulator.batch.agent import Agent
from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import WRITES, ArmError, Operation, ScaleSet
from fleetkeeper.simulator.scenario.fields import Cpus, ErrorCode, MachineSizeName, QuotaName, VmCount
from fleetkeeper.simulator.scenario.stage import Stage
from fleetkeeper.simulator.worker import Worker

_OUTSIDER_PAUSE = 5.0


class Event(Section):
    @abstractmethod
    async def play(self, stage: Stage) -> None: ...


class Submit(Event):
    pool: Name | None = None
    count: Annotated[Whole, Field(ge=1, le=100_000)] = 1
    duration: Duration
    longest: Duration | None = Field(None, description="Spreads durations evenly on a logarithmic scale.")
    cpus: Annotated[float, Field(gt=0, le=4096)] | None = None
    memory_gb: Annotated[float, Field(ge=0, le=100_000)] = 0
    sustain: bool = Field(False, description="Each job that finishes is followed by another.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.longest is not None and self.longest < self.duration:
            raise ValueError("longest: is shorter than duration")
        if self.memory_gb and self.cpus is None:
            raise ValueError("memory_gb: needs cpus; without them a job takes a whole node")
        return self

    async def play(self, stage: Stage) -> None:
        pool, rng = self.pool or next(iter(stage.pools)), stage.world.rng

        def seconds() -> float:
            return self.duration * math.pow((self.longest or self.duration) / self.duration, rng.random())

        if batch := stage.world.batches.get(pool):
            await batch.submit(self.count, seconds, cpus=self.cpus or 1, memory_gb=self.memory_gb)
            return
        ci = stage.world.cis[pool]
        if self.sustain:
            ci.sustain(self.count, seconds, cpus=self.cpus, memory_gb=self.memory_gb)
        else:
            for _ in range(self.count):
                ci.submit(1, seconds(), cpus=self.cpus, memory_gb=self.memory_gb)


class ChangeModel(Event):
    scale_set: Name
    broken: Literal["silent", "provisioning"] | None = None
    replace_idle: VmCount = Field(0, description="The writer then replaces this many idle VMs.")

    async def play(self, stage: Stage) -> None:
        scale_set = stage.sets[self.scale_set]
        try:
            await _patiently(lambda: stage.cloud.change_model(scale_set, broken=self.broken))
        except ArmError:
            stage.model_changes.append((now(), scale_set, False))
            return
        stage.model_changes.append((now(), scale_set, True))
        if self.replace_idle:
            with contextlib.suppress(ArmError):
                await self._replace(stage, scale_set)

    async def _replace(self, stage: Stage, scale_set: ScaleSet) -> None:
        def delete_idle() -> Operation | None:
            guests = ((vm, stage.world.guests.on(vm)) for vm in scale_set.stale)
            idle = [vm for vm, guest in guests if guest and guest.open and guest.busy_since is None]
            idle.sort(key=lambda vm: vm.model.number)
            return stage.cloud.delete(idle[: self.replace_idle]) if idle else None

        capacity = scale_set.target
        deletion = await _patiently(delete_idle)
        while deletion and not all(vm.gone for vm in deletion.vms):
            await asyncio.sleep(_OUTSIDER_PAUSE)
        await _patiently(
            lambda: stage.cloud.resize(scale_set, capacity) if scale_set.target < capacity else None
        )


async def _patiently(write: Callable[[], Operation | None]) -> Operation | None:
    """An outside writer waits out conflicts with other writes."""
    while True:
        try:
            return write()
        except ArmError as error:
            if error.code != "Conflict":
                raise
        await asyncio.sleep(_OUTSIDER_PAUSE)


class Evict(Event):
    scale_set: Name
    count: VmCount = 1
    notice: bool = True
    events: bool = True

    async def play(self, stage: Stage) -> None:
        vms = [vm for vm in stage.sets[self.scale_set].running if not vm.noticed]
        for vm in stage.world.rng.sample(vms, min(self.count, len(vms))):
            stage.cloud.evict(vm, notice=self.notice, events=self.events)


class CutOff(Event):
    """Some nodes lose their way to the app for a while, and work on."""

    scale_set: Name
    count: VmCount = 1
    duration: Duration

    async def play(self, stage: Stage) -> None:
        guests = map(stage.world.guests.on, stage.sets[self.scale_set].running)
        connected = [guest for guest in guests if isinstance(guest, Agent | Worker) and not guest.cut_off]
        chosen = stage.world.rng.sample(connected, min(self.count, len(connected)))
        for guest in chosen:
            guest.cut_off = True
        await asyncio.sleep(self.duration)
        for guest in chosen:
            guest.cut_off = False


class StockOut(Event):
    scale_set: Name
    room: VmCount = Field(0, description="VMs that can still be had.")
    code: ErrorCode = "AllocationFailed"
    sizes: tuple[MachineSizeName, ...] = Field((), max_length=50, description="By default, every size.")
    spot: bool | None = Field(None, description="By default, spot and regular VMs alike.")

    async def play(self, stage: Stage) -> None:
        scale_set = stage.sets[self.scale_set]
        stage.cloud.restock(scale_set)
        for size in self.sizes or [None]:
            stage.cloud.stock_out(scale_set, size=size, spot=self.spot, room=self.room, code=self.code)


class Restock(Event):
    scale_set: Name

    async def play(self, stage: Stage) -> None:
        stage.cloud.restock(stage.sets[self.scale_set])


class SetQuota(Event):
    name: QuotaName
    limit: Cpus

    async def play(self, stage: Stage) -> None:
        for each in stage.sets.values():
            stage.cloud.quotas.set(self.name, self.limit, subscription=each.subscription, region=each.region)


class Refuse(Event):
    scale_set: Name
    code: ErrorCode
    duration: Duration

    async def play(self, stage: Stage) -> None:
        stage.cloud.refuse(self.code, WRITES, stage.sets[self.scale_set], seconds=self.duration)


class Throttle(Event):
    duration: Duration
    retry_after: Duration = 60.0

    async def play(self, stage: Stage) -> None:
        stage.cloud.throttle(self.duration, int(self.retry_after))


class Outage(Event):
    duration: Duration

    async def play(self, stage: Stage) -> None:
        stage.world.host.outage(self.duration)
