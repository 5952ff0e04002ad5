"""The self-test's steps that deallocate and start VMs. They begin and end with both VMs running."""

from fleetkeeper.adoption.scratch import MOST_VMS, Scratch, Sight, unless_conflict
from fleetkeeper.adoption.steps import Skipped
from fleetkeeper.control.ports import AzureError


class Parking:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._writer, self._ref, self._seen = (
            scratch,
            scratch.writer,
            scratch.ref,
            scratch.seen,
        )
        self._first = self._second = ""
        self._deallocating_took: float | None = None
        self._starting_took = 0.0

    async def deallocate(self) -> str:
        scratch, spec = self._scratch, self._scratch.survey.spec
        if spec.ephemeral:
            raise Skipped("VMs with ephemeral OS disks cannot be deallocated.")
        await scratch.change_model()  # So that a start could be seen to apply it.
        sight = await scratch.until(
            "both VMs to read stale", lambda s: s.running(MOST_VMS) and all(n.stale for n in s.nodes.values())
        )
        self._first, self._second = sorted(sight.nodes)
        in_doubt = spec.spot and spec.profile.get("evictionPolicy", "").lower() == "delete"
        try:
            self._deallocating_took = await self._park(self._first)
        except AzureError as error:
            if not in_doubt or error.failure.kind != "config":
                raise
            self._seen["spot_delete_policy_parks"] = False
            raise Skipped(error.failure.message) from None
        if in_doubt:
            self._seen["spot_delete_policy_parks"] = True
        return f"It took {self._deallocating_took:.0f} s."

    async def start(self) -> str:
        self._need_parking()
        self._starting_took = await self._start(self._first)
        self._seen["start_applies_model"] = (await self._both_running()).is_current(self._first)
        return f"It took {self._starting_took:.0f} s."

    async def start_during_deallocation(self) -> None:
        scratch, deallocating_took = self._scratch, self._need_parking()
        await self._park(self._first)
        deallocation = await self._writer.deallocate(self._ref, [self._second])
        start = await unless_conflict(self._writer.start(self._ref, [self._first]))
        started = start is not None and (await scratch.ended(start)).state == "succeeded"
        meanwhile = (
            await scratch.azure.operation(self._ref.subscription, deallocation.url)
            if deallocation.url
            else deallocation
        )
        # Only a start that is the quicker of the two can be seen to overtake. Single VMs' calls always may.
        can_tell = self._starting_took + 2 * scratch.pace.poll < deallocating_took
        if can_tell and self._seen.get("flexible_batch_calls") is not False:
            self._seen["start_overlaps_deallocation"] = started and meanwhile.state == "running"
        await scratch.ended(deallocation)
        if not started:
            await self._start(self._first)
        if not _is_parked(await scratch.settled(), self._second):
            await self._park(self._second)

    async def reimage(self) -> None:
        scratch = self._scratch
        self._need_parking()
        try:
            progress = await unless_conflict(self._writer.reimage(self._ref, [self._second]))
        except AzureError:
            await self._start(self._second)  # The steps after this one need both VMs running.
            raise
        refused = progress is None or (await scratch.ended(progress)).state == "failed"
        parked = _is_parked(await scratch.settled(), self._second)
        self._seen["reimage_of_parked"] = "refused" if refused else "stays" if parked else "wakes"
        if parked:
            await self._start(self._second)
        await self._both_running()

    def _need_parking(self) -> float:
        if self._deallocating_took is None:
            raise Skipped("This set's VMs cannot be deallocated.")
        return self._deallocating_took

    async def _park(self, name: str) -> float:
        took = await self._scratch.timed(self._writer.deallocate(self._ref, [name]))
        await self._scratch.until(
            "the VM to read deallocated and stay in the set's capacity",
            lambda sight: _is_parked(sight, name) and sight.spec.capacity == MOST_VMS,
        )
        return took

    async def _start(self, name: str) -> float:
        try:
            return await self._scratch.timed(self._writer.start(self._ref, [name]))
        except AzureError as error:
            if error.failure.kind == "capacity" and (node := (await self._scratch.settled()).nodes.get(name)):
                failed = node.vm.provisioning == "failed"
                self._seen["failed_start_leaves"] = "failed" if failed else "deallocated"
            raise

    async def _both_running(self) -> Sight:
        return await self._scratch.until("both VMs to run", lambda sight: sight.running(MOST_VMS))


def _is_parked(sight: Sight, name: str) -> bool:
    return name in sight.nodes and sight.nodes[name].vm.power == "deallocated"
