"""Takes a few VMs through every call that the driver for `machines` makes.

Steps check what the driver counts on. Along the way they note what no source settles, under the names of the
simulator's switches. The driver is built to work under every setting of those.
"""

import asyncio
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from pydantic import ValidationError

from fleetkeeper.adoption.findings import explain
from fleetkeeper.adoption.market import read_market
from fleetkeeper.adoption.scratch_machines import ScratchMachines
from fleetkeeper.adoption.steps import Result, Setting, Skipped, Unexpected, run_steps
from fleetkeeper.adoption.targets import Unreadable
from fleetkeeper.common.errors import Refused
from fleetkeeper.compute.machines.failures import with_addresses_as_a_quota
from fleetkeeper.compute.scale_set.skus import DoubtfulSizes
from fleetkeeper.compute.scale_set.terminal import TerminalCompute
from fleetkeeper.config.machines import Machines
from fleetkeeper.config.set_ids import subscription_of
from fleetkeeper.control.ports import AzureError
from fleetkeeper.core.cloud import Choice, Failure
from fleetkeeper.core.market import Market
from fleetkeeper.core.quota import ADDRESSES
from fleetkeeper.core.size_choice import NoSizeFits

SIMULATOR_DEFAULTS: dict[str, Setting] = {
    "if_none_match_honoured": True,
    "part_names": "suffixed",
    "eviction_leaves": "nothing",
    "stock_images_boot_on_nvme": True,
    "zone_restriction_blocks_all": False,
    "address_limit_fails": "in_operation",
    "failed_create_leaves_parts": False,
    "stock_out_fails": "in_operation",
    "inline_parts_count_as_writes": False,
}
"""The last is never seen, because only 500 VMs in five minutes would show it."""
_MOST_ADDRESSES_TO_FILL = 3
_MOST_SIZES_TRIED = 3
_MOST_CPUS = 4
_OUT_OF_STOCK = ("capacity", "sku_unavailable")


class _Attempt(NamedTuple):
    name: str
    failure: Failure | None
    refused_at_once: bool

    @property
    def when_it_failed(self) -> str:
        return "at_once" if self.refused_at_once else "in_operation"


async def prepare(
    azure: TerminalCompute, group_id: str, subnet_id: str
) -> tuple[Machines, Market, DoubtfulSizes]:
    """Read what the test needs to know, or refuse. Nothing is changed."""
    try:
        machines = Machines(resource_group=group_id, subnet=subnet_id)
        market = await read_market(azure, machines)
        market.choices(machines)
        return machines, market, await azure.doubtful_sizes(subscription_of(group_id), market.region)
    except ValidationError as error:
        raise Refused(f"The place for machines is wrong: {error.errors()[0]['ctx']['error']}.") from None
    except NoSizeFits as problem:
        raise Refused(str(problem)) from None
    except AzureError as error:
        raise Unreadable("the subnet, the VM sizes or the quotas", error.failure) from None


def plan(market: Market) -> list[str]:
    """What the test will do, for the user to agree to."""
    lines = [f"create about 4 small VMs in {market.region}, one at a time, which you pay for"]
    if _addresses_to_fill(market) is not None:
        lines.append("use up the region's last public addresses for some minutes, with up to 4 more VMs")
    return [*lines, "delete those VMs with their cards, addresses and disks, also after a failure or Ctrl-C"]


def _addresses_to_fill(market: Market) -> int | None:
    """Return how many addresses are left, if they are so few that the test can reach their limit."""
    left = next((usage.limit - usage.used for usage in market.usages if usage.name == ADDRESSES), None)
    return max(0, left) if left is not None and left <= _MOST_ADDRESSES_TO_FILL else None


class MachinesSelfTest:
    def __init__(self, scratch: ScratchMachines, doubts: DoubtfulSizes, tell: Callable[[str], None]) -> None:
        self._scratch, self._market, self._tell = scratch, scratch.market, tell
        self._doubts = doubts
        self._seen: dict[str, Setting] = {}
        self._first = ""
        """The name of the VM that the first steps share."""
        # A managed disk is a part that can be left behind, so these VMs get no local one.
        choices = [replace(choice, local_disk="") for choice in self._market.choices(scratch.machines)]
        choices.sort(key=lambda choice: self._is_in_doubt(choice.size))
        self._spot = [choice for choice in choices if choice.spot]
        self._regular = [choice for choice in choices if not choice.spot]

    async def run(self) -> Result:
        actions = (
            ("create a VM with its card, address and disk", self._create_first),
            ("a repeated request makes no second VM", self._repeat),
            ("each part carries the VM's tags", self._read_tags),
            ("deleting the VM deletes its parts", self._delete_first),
            ("see what an eviction leaves", self._evict),
            ("boot the stock image on an NVMe size", self._boot_on_nvme),
            ("use a size that is restricted by zone", self._use_restricted_size),
            ("reach the limit on addresses", self._fill_addresses),
            ("see how a stock-out is refused", self._report_stock_out),
        )
        return await run_steps(
            actions,
            clean_up=self._scratch.remove_all,
            tell=self._tell,
            defaults=SIMULATOR_DEFAULTS,
            seen=self._seen,
        )

    def _is_in_doubt(self, size: str) -> bool:
        """Whether Azure may refuse the size for a reason that a later step looks into."""
        return size in self._doubts.nvme_only or size in self._doubts.restricted_by_zone

    async def _attempt(self, choice: Choice) -> _Attempt:
        """Create a VM, and wait for the outcome. A failure with no clear answer raises."""
        scratch = self._scratch
        name = scratch.new_vm(choice)
        try:
            progress = await scratch.put(name)
        except AzureError as error:
            if not error.failure.is_refusal:
                raise
            return _Attempt(name, error.failure, refused_at_once=True)
        return _Attempt(name, (await scratch.ended(progress)).failure, refused_at_once=False)

    async def _create_one_of(self, choices: Sequence[Choice]) -> _Attempt:
        """Move on from a size that has no stock or no quota, as the driver does. Return the last attempt."""
        for choice in choices[:_MOST_SIZES_TRIED]:
            attempt = await self._attempt(choice)
            if attempt.failure is None or attempt.failure.kind not in (*_OUT_OF_STOCK, "quota"):
                break
            if attempt.failure.kind in _OUT_OF_STOCK and not self._is_in_doubt(choice.size):
                self._seen["stock_out_fails"] = attempt.when_it_failed
            await self._remove_failed(attempt)
        return attempt

    async def _remove_failed(self, attempt: _Attempt) -> None:
        if not attempt.refused_at_once:
            await self._scratch.complete(self._scratch.delete(attempt.name))
            left = await self._scratch.settled()
            self._seen["failed_create_leaves_parts"] = bool(left.parts_of(attempt.name))
            await self._scratch.remove_all()

    async def _create_first(self) -> str:
        began = asyncio.get_running_loop().time()
        self._first, failure, _ = await self._create_one_of(self._regular or self._spot)
        if failure:
            raise AzureError(failure)
        took = asyncio.get_running_loop().time() - began
        await self._scratch.until(
            "the VM to be listed as running",
            lambda traces: self._first in traces.vms and traces.vms[self._first].power == "running",
        )
        return f"It took {took:.0f} s."

    async def _repeat(self) -> None:
        before = (await self._scratch.look()).vms[self._first]
        try:
            await self._scratch.complete(self._scratch.put(self._first))
            self._seen["if_none_match_honoured"] = False
        except AzureError as error:
            if error.failure.status != 412:
                raise
            self._seen["if_none_match_honoured"] = True
        after = (await self._scratch.settled()).vms.get(self._first)
        if after is None or after.vm_id != before.vm_id:
            raise Unexpected("Azure replaced the VM, so a request whose reply was lost cannot be repeated.")

    async def _read_tags(self) -> None:
        count = 3 if self._market.takes_addresses else 2
        traces = await self._scratch.until(
            f"the VM's {count} parts to be listed", lambda traces: len(traces.parts_of(self._first)) == count
        )
        parts = traces.parts_of(self._first)
        is_as_asked = any(part.name == f"{self._first}-card" for part in parts)
        self._seen["part_names"] = "as_asked" if is_as_asked else "suffixed"
        if untagged := [part.name for part in parts if not self._scratch.owner.owns(part.tags)]:
            raise Unexpected(f"Fleetkeeper could never sweep up {', '.join(untagged)}, for lack of tags.")

    async def _delete_first(self) -> str:
        took = await self._scratch.timed(self._scratch.delete(self._first))
        await self._scratch.until("its parts to go", lambda traces: not traces.has_any_of(self._first))
        return f"It took {took:.0f} s."

    async def _evict(self) -> None:
        scratch = self._scratch
        if not self._spot:
            raise Skipped("The subscription has no quota for a spot VM.")
        name, failure, _ = await self._create_one_of(self._spot)
        if failure:
            raise Skipped(f"Azure gave no spot VM: {explain(failure)}")
        await scratch.until("the spot VM to be listed", lambda traces: name in traces.vms)
        await scratch.complete(scratch.evict(name))
        await scratch.until(
            "the VM to be deleted or stopped",
            lambda traces: name not in traces.vms or traces.vms[name].power in ("stopped", "deallocated"),
        )
        left = await scratch.settled()
        parts_or_nothing = "parts" if left.parts_of(name) else "nothing"
        self._seen["eviction_leaves"] = "vm" if name in left.vms else parts_or_nothing
        await scratch.remove_all()

    async def _try_a_size(self, names: Collection[str], kind_of_size: str) -> Failure | None:
        """Create and delete a regular VM of such a size, and return why Azure refused it, if it did."""
        small = [sku for sku in self._market.skus if sku.size.cpus <= _MOST_CPUS]
        market = self._market._replace(skus=[sku for sku in small if sku.size.name in names])
        machines = self._scratch.machines.model_copy(update={"spot": "never"})
        try:
            choice = market.choices(machines)[0]
        except NoSizeFits:
            raise Skipped(f"The region has no small size that {kind_of_size}.") from None
        failure = (await self._attempt(choice)).failure
        await self._scratch.remove_all()
        return failure

    async def _boot_on_nvme(self) -> None:
        failure = await self._try_a_size(
            self._doubts.nvme_only - self._doubts.restricted_by_zone, "boots only from NVMe"
        )
        if failure and "cannot boot" not in failure.message:
            raise Skipped(f"Azure gave no such VM: {explain(failure)}")
        self._seen["stock_images_boot_on_nvme"] = failure is None

    async def _use_restricted_size(self) -> None:
        failure = await self._try_a_size(self._doubts.restricted_by_zone, "is restricted by zone")
        if failure and failure.kind != "sku_unavailable":
            raise Skipped(f"Azure gave no such VM: {explain(failure)}")
        self._seen["zone_restriction_blocks_all"] = failure is not None

    async def _fill_addresses(self) -> None:
        left = _addresses_to_fill(self._market)
        if left is None or not self._regular:
            raise Skipped(f"It needs a region with at most {_MOST_ADDRESSES_TO_FILL} addresses left.")
        for _ in range(left + 1):
            attempt = await self._attempt(self._regular[0])
            if attempt.failure:
                break
        if attempt.failure is None:
            raise Unexpected("Azure gave more addresses than its usage figures allow.")
        usage = with_addresses_as_a_quota(attempt.failure).usage
        if usage is None or usage.name != ADDRESSES:
            raise Skipped(f"Something else ran out first: {explain(attempt.failure)}")
        self._seen["address_limit_fails"] = attempt.when_it_failed
        await self._remove_failed(attempt)

    async def _report_stock_out(self) -> None:
        if "stock_out_fails" not in self._seen:
            raise Skipped("A stock-out cannot be brought about, and none happened during this run.")
