"""Takes a scratch scale set through every call that Fleetkeeper makes, with the adapter that makes them.

Steps check what Fleetkeeper counts on. Along the way they note what no source settles, under the names of
the simulator's switches. Fleetkeeper is built to work under every setting of those.
"""

import asyncio
from collections.abc import Awaitable, Callable

from fleetkeeper.adoption.scratch import MOST_VMS, TAG, Scratch, unless_conflict
from fleetkeeper.adoption.selftest_parking import Parking
from fleetkeeper.adoption.steps import Result, Skipped, Unexpected, run_steps
from fleetkeeper.adoption.survey import Survey
from fleetkeeper.compute.scale_set.writer import not_for_flexible
from fleetkeeper.control.ports import AzureError
from fleetkeeper.core.node.node import Node

SIMULATOR_DEFAULTS: dict[str, bool | str] = {
    "subscription_reads": True,
    "profile_time": "moves",
    "reimage_applies_model": False,
    "reimage_keeps_vm_id": True,
    "tags_make_model": False,
    "removals_move_etag": True,
    "gone_id_fails_batch": True,
    "concurrent_writes": "preempt",
    "instance_ids_reused": False,
    "throttle_refill": "steady",
    "flexible_batch_calls": True,
    "flexible_upgrades": True,
    "flexible_protection": True,
    "standby_vms_listed": True,
    "spot_delete_policy_parks": True,
    "start_applies_model": False,
    "start_overlaps_deallocation": False,
    "reimage_of_parked": "stays",
    "failed_start_leaves": "failed",
}
_NO_UPGRADES = "Azure does not upgrade this set's VMs."
_READS_TO_MAKE_ROOM = 12
_STEADY_REFILL = 5
"""Seconds in which a set's bucket of reads gains a token, if it refills steadily."""


def plan(survey: Survey) -> list[str]:
    """What the test will do, for the user to agree to."""
    spec = survey.spec
    return [
        f"create {MOST_VMS + 1} {'spot' if spec.spot else 'regular'} {survey.size_label} VMs "
        f"in {spec.region}, at most {MOST_VMS} at a time, which you pay for",
        f"change the set's model (boot diagnostics) and tags ({TAG})",
        f"upgrade, reimage{'' if spec.ephemeral else ', deallocate, start'}"
        f"{', protect' if spec.flexible else ''}{', evict' if spec.spot else ''} and delete those VMs",
        "empty the set and undo both changes, also after a failure or Ctrl-C",
    ]


class SelfTest:
    def __init__(self, scratch: Scratch, tell: Callable[[str], None]) -> None:
        self._scratch, self._tell = scratch, tell
        self._ref, self._writer, self._flexible = scratch.ref, scratch.writer, scratch.survey.spec.flexible
        self._seen = scratch.seen
        self._victim = self._keeper = ""
        """Instance ids: the VM that is removed, and the one that stays."""

    async def run(self) -> Result:
        self._note_rights()
        parking = Parking(self._scratch)
        actions = (
            ("watch a rate limit refill", self._watch_refill),
            ("list the standby pool's VMs", self._list_standby),
            (f"grow from zero to {MOST_VMS}", self._grow),
            ("a resize with an old ETag is refused", self._resize_with_old_etag),
            ("a new model turns VMs stale", self._change_model),
            ("reimage alone", self._reimage_alone),
            ("upgrade and reimage make a VM current", self._refresh),
            ("change a tag", self._change_tag),
            ("deallocate a VM", parking.deallocate),
            ("start it", parking.start),
            ("start one VM while another is deallocated", parking.start_during_deallocation),
            ("reimage a deallocated VM", parking.reimage),
            ("a Flexible VM's protection can be read", self._protect),
            ("deleting a VM lowers the capacity", self._delete),
            ("act on a VM that has gone", self._name_gone_vm),
            ("replace it, during another write", self._replace),
            ("an eviction shows in the listing", self._evict),
        )
        return await run_steps(
            actions,
            clean_up=self._scratch.hand_back,
            tell=self._tell,
            defaults=SIMULATOR_DEFAULTS,
            seen=self._seen,
        )

    def _note_rights(self) -> None:
        gap = self._scratch.survey.gaps.get("quotas")
        if gap is None or gap.kind == "auth":
            self._seen["subscription_reads"] = gap is None

    async def _watch_refill(self) -> None:
        """A bucket that refills once a minute cannot gain in each of two short pauses."""
        azure, pause = self._scratch.azure, min(self._scratch.pace.poll, 4 * _STEADY_REFILL)
        if pause <= _STEADY_REFILL:
            raise Skipped(f"It needs a --poll of more than {_STEADY_REFILL} s.")
        left = [await azure.reads_left(self._ref) for _ in range(_READS_TO_MAKE_ROOM)][-1:]
        for _ in range(2):
            await asyncio.sleep(pause)
            left.append(await azure.reads_left(self._ref))
        told = [count for count in left if count is not None]
        if len(told) < len(left):
            raise Skipped("Azure does not say what is left of the limit.")
        self._seen["throttle_refill"] = "steady" if told == sorted(told) else "each_minute"

    async def _list_standby(self) -> None:
        azure, pool = self._scratch.azure, self._scratch.survey.standby_pool
        if not pool or not await azure.standby_count(self._ref.subscription, pool):
            raise Skipped("The set has no standby pool with VMs in it.")
        self._seen["standby_vms_listed"] = any(
            vm.in_standby_pool for vm in await azure.flexible_vms(self._ref)
        )

    async def _grow(self) -> str:
        took = await self._scratch.timed(self._scratch.grow(self._scratch.survey.spec))
        sight = await self._scratch.until(f"{MOST_VMS} running VMs", lambda sight: sight.running(MOST_VMS))
        self._victim, self._keeper = sorted(sight.nodes, key=lambda name: (len(name), name))
        return f"It took {took:.0f} s."

    async def _resize_with_old_etag(self) -> None:
        old, now = self._scratch.survey.spec.etag, (await self._scratch.look()).spec.etag
        if old == now:
            raise Unexpected("Growing the set did not change its ETag, so nothing guards a resize.")
        try:
            await self._scratch.complete(self._writer.resize(self._ref, MOST_VMS, old))
        except AzureError as error:
            if error.failure.status == 412:
                return
            raise
        raise Unexpected("Azure accepted it, so a resize could undo someone else's growth.")

    async def _change_model(self) -> None:
        before = (await self._scratch.settled()).spec
        await self._scratch.change_model()
        sight = await self._scratch.until(
            "the set to show a new model, and its VMs to read stale",
            lambda s: s.spec.profile_hash != before.profile_hash and all(n.stale for n in s.nodes.values()),
        )
        if not self._flexible:
            time = sight.spec.profile_time
            moved = "moves" if time != before.profile_time else "fixed"
            self._seen["profile_time"] = "absent" if time is None else moved

    async def _reimage_alone(self) -> None:
        before = await self._victims_state()
        as_batch = self._scratch.complete(self._scratch.azure.reimage_as_batch(self._ref, self._victim))
        if not await self._is_served("flexible_batch_calls", as_batch):
            await self._scratch.complete(self._writer.reimage(self._ref, [self._victim]))
        await self._scratch.settled()
        after = await self._victims_state()
        self._seen |= {"reimage_applies_model": not after.stale, "reimage_keeps_vm_id": after.id == before.id}

    async def _is_served(self, switch: str, write: Awaitable[None]) -> bool:
        """Make a write that Flexible sets may not take, and note whether this one does."""
        served = True
        try:
            await write
        except AzureError as error:
            if not (self._flexible and not_for_flexible(error.failure)):
                raise
            served = False
        if self._flexible:
            self._seen[switch] = served
        return served

    async def _victims_state(self) -> Node:
        sight = await self._scratch.until(
            "both VMs to run", lambda sight: sight.running(MOST_VMS) and self._victim in sight.nodes
        )
        return sight.nodes[self._victim]

    async def _refresh(self) -> None:
        upgrade = self._scratch.complete(self._writer.upgrade(self._ref, [self._keeper]))
        if not await self._is_served("flexible_upgrades", upgrade):
            raise Skipped(_NO_UPGRADES)
        await self._scratch.complete(self._writer.reimage(self._ref, [self._keeper]))
        await self._scratch.until(
            "the VM to run and read current", lambda s: s.running(MOST_VMS) and s.is_current(self._keeper)
        )

    async def _change_tag(self) -> None:
        was_current = (await self._scratch.look()).is_current(self._keeper)
        await self._scratch.add_tag()
        sight = await self._scratch.settled()
        if was_current and self._keeper in sight.nodes:
            self._seen["tags_make_model"] = not sight.is_current(self._keeper)

    async def _protect(self) -> None:
        """The next step deletes this VM, which its protection does not prevent."""
        scratch = self._scratch
        if not self._flexible:
            raise Skipped("A Uniform set's listing shows protection.")
        if not await self._is_served("flexible_protection", scratch.protect(self._victim)):
            raise Skipped("Azure does not let this set's VMs be protected.")
        await scratch.settled()
        [vm] = await scratch.azure.with_protection(self._ref, [(await self._victims_state()).vm])
        if not vm.protected_from_scale_in:
            raise Unexpected("The VM does not read protected, so Fleetkeeper could delete one that is.")

    async def _delete(self) -> None:
        before = await self._scratch.settled()
        await self._scratch.complete(self._writer.delete(self._ref, [self._victim]))
        await self._scratch.until("the capacity to drop", lambda sight: sight.running(MOST_VMS - 1))
        self._seen["removals_move_etag"] = (await self._scratch.settled()).spec.etag != before.spec.etag

    async def _name_gone_vm(self) -> None:
        if self._seen.get("flexible_upgrades") is False:
            raise Skipped(_NO_UPGRADES)
        progress = await unless_conflict(self._writer.upgrade(self._ref, [self._keeper, self._victim]))
        failed = progress is None or (await self._scratch.ended(progress)).state == "failed"
        self._seen["gone_id_fails_batch"] = failed

    async def _replace(self) -> None:
        """The second write asks for the same capacity, so it is harmless whatever becomes of it."""
        scratch = self._scratch
        growth = await scratch.grow((await scratch.settled()).spec)
        second = await unless_conflict(self._writer.resize(self._ref, MOST_VMS, None))
        first = await scratch.ended(growth)
        if first.state == "failed" and first.failure:
            raise AzureError(first.failure)
        if second is None:
            self._seen["concurrent_writes"] = "reject"
        else:
            await scratch.ended(second)
            if growth.state == "running" and first.state != "unknown":
                self._seen["concurrent_writes"] = "preempt" if first.state == "canceled" else "queue"
        after = await scratch.until(f"{MOST_VMS} running VMs", lambda sight: sight.running(MOST_VMS))
        if not self._flexible:
            self._seen["instance_ids_reused"] = self._victim in after.nodes

    async def _evict(self) -> None:
        scratch, name = self._scratch, self._keeper
        if not scratch.survey.spec.spot:
            raise Skipped("Only spot VMs can be evicted.")
        await scratch.complete(scratch.azure.simulate_eviction(self._ref, name, self._flexible))
        await scratch.until(
            "the VM to be deleted or deallocated", lambda s: name not in s.nodes or s.nodes[name].stopped
        )
