"""What a replay assumes of Azure's prices and evictions, since it cannot ask."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleetkeeper.config import Pool, SetConfig
from fleetkeeper.config.machines import Machines
from fleetkeeper.config.schedulers.github import GitHubDemand
from fleetkeeper.core.forecast.budget import relative_cost
from fleetkeeper.replay.machines import ScaleSet

PRESUMED_CPUS = 4
PRESUMED_PRICE = 1.0
"""For a set with no `hourly_price`, so that its cost is its VM-hours."""
PRESUMED_PARKED_SHARE = 0.075
"""What a disk costs beside a regular VM of 4 vCPUs, for a set with no `parked_hourly_price`."""
_CORE_PRICES = {"x64": 0.0515, "arm64": 0.046}
"""An hour of a core in US dollars, on regular Dads_v5 and Dpds_v6 VMs in East US. Both have local disks."""


@dataclass(frozen=True, kw_only=True)
class Market:
    core_price: float | None = None
    """An hour of one core of a regular VM, in a pool with `machines`. None means the list price."""
    spot_share: float = 0.25
    """What such a pool pays for a spot VM, beside a regular one."""
    disk_and_address: float = 0.005
    """What each of its VMs costs on top, in an hour. By default that is an address and a free local disk."""
    spot_sets: Sequence[str] = ()
    """The names of the scale sets that are spot, which a configuration does not say."""
    evictions: float = 0.05
    """The share of spot VMs that Azure takes back in an hour."""
    app_price: float = 20
    """A month of Fleetkeeper's own app, in US dollars."""

    def sets_of(self, pool: Pool) -> list[ScaleSet]:
        if pool.machines:
            return [self._machines(pool, pool.machines)]
        regular_prices = [entry.hourly_price for entry in pool.scale_sets if not self._is_spot(entry)]
        regular_price = min(filter(None, regular_prices), default=None)
        return [self._scale_set(pool, entry, regular_price) for entry in pool.scale_sets]

    def rerun_price(self, pool: Pool) -> float | None:
        """Return the price of the regular VM on which an evicted job is run again, if the pool does that."""
        if not isinstance(pool.demand, GitHubDemand) or not pool.demand.rerun_evicted:
            return None
        if pool.machines:
            has_regular = pool.machines.spot != "only"
            return self._regular_price(pool.machines) + self.disk_and_address if has_regular else None
        return next((each.price for each in self.sets_of(pool) if not each.spot), None)

    def assumptions(self, pools: Sequence[Pool], currency: str) -> Iterator[str]:
        """Say what is assumed of these pools, and which option changes it."""
        if any(pool.machines for pool in pools):
            yield (
                f"{self._price_of_a_core(currency)} (--core-price). Spot costs {self.spot_share:.0%} of that "
                f"(--spot-price). A VM's disk and address add {self.disk_and_address:g} "
                "(--disk-and-address), which by default is an address and a free local disk."
            )
        if not any(each.spot for pool in pools for each in self.sets_of(pool)):
            yield "No VM is evicted or refused."
            return
        yield (
            f"Azure evicts {self.evictions * 100:g}% of spot VMs an hour (--evictions), and refuses no VM. "
            "An evicted job runs once more from its start, and its second wait counts toward the mean."
        )
        if any(self.rerun_price(pool) is not None for pool in pools):
            yield "Under rerun_evicted it gets a new regular VM, and spot VMs pause until that has the job."

    def _price_of_a_core(self, currency: str) -> str:
        if self.core_price:
            return f"A core of a regular VM costs {self.core_price:g} {currency} an hour"
        x64, arm64 = _CORE_PRICES["x64"], _CORE_PRICES["arm64"]
        return f"A core of a regular VM costs ${x64} an hour, or ${arm64} for arm64, as in East US"

    def _is_spot(self, entry: SetConfig) -> bool:
        return entry.label.lower() in map(str.lower, self.spot_sets)

    def _regular_price(self, machines: Machines) -> float:
        return cpus_of(machines) * (self.core_price or _CORE_PRICES[machines.architecture])

    def _machines(self, pool: Pool, machines: Machines) -> ScaleSet:
        """A replay has no stock-outs, so every VM is of the kind that the pool prefers."""
        spot, regular_price = machines.priorities[0], self._regular_price(machines)
        vm_price = regular_price * (self.spot_share if spot else 1)
        return ScaleSet(
            config=pool.scale_sets[0],
            cpus=cpus_of(machines),
            idle_timeout=pool.idle_timeout,
            price=vm_price + self.disk_and_address,
            parked_price=self.disk_and_address,
            listed_price=vm_price,
            relative_cost=relative_cost(spot, vm_price, None if machines.spot == "only" else regular_price),
            spot=spot,
            by_name=True,
        )

    def _scale_set(self, pool: Pool, entry: SetConfig, regular_price: float | None) -> ScaleSet:
        price = PRESUMED_PRICE if entry.hourly_price is None else entry.hourly_price
        parked_price, spot = entry.parked_hourly_price, self._is_spot(entry)
        return ScaleSet(
            config=entry,
            cpus=entry.cpus or PRESUMED_CPUS,
            idle_timeout=pool.idle_timeout_of(entry.ref.key),
            price=price,
            parked_price=price * PRESUMED_PARKED_SHARE if parked_price is None else parked_price,
            listed_price=entry.hourly_price,
            relative_cost=relative_cost(spot, entry.hourly_price, regular_price),
            spot=spot,
        )


def cpus_of(machines: Machines) -> int:
    """Return the vCPUs of the smallest plain size that is enough. Sizes double, and have 4 GB a vCPU."""
    cpus = 2
    while cpus < machines.cpus or 4 * cpus < (machines.memory_gb or 0):
        cpus *= 2
    return cpus
