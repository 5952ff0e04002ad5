"""vCPU quotas, which every set in a subscription and region shares."""

from collections import Counter
from collections.abc import Mapping, Sequence

from fleetkeeper.simulator.cloud.errors import ArmError, not_allowed
from fleetkeeper.simulator.cloud.resources import REGION, SUBSCRIPTION, Delayed, Json, ScaleSet, Vm
from fleetkeeper.simulator.cloud.settings import Switches
from fleetkeeper.simulator.cloud.sizes import SIZES, VmSize

REGIONAL = "cores"
SPOT = "lowPriorityCores"
NAMES = (REGIONAL, SPOT, *dict.fromkeys(size.family for size in SIZES.values()))
AMPLE = 1_000_000

_TITLES = {REGIONAL: "Total Regional Cores", SPOT: "LowPriorityCores"}
_Key = tuple[str, str, str]


def draws_on(size: VmSize, spot: bool) -> tuple[str, ...]:
    return (SPOT,) if spot else (REGIONAL, size.family)


def _keys(scale_set: ScaleSet, size: VmSize, spot: bool) -> list[_Key]:
    return [(scale_set.subscription, scale_set.region, name) for name in draws_on(size, spot)]


class Quotas:
    def __init__(self, switches: Switches, sizes: Mapping[str, VmSize]) -> None:
        self._switches, self._sizes = switches, sizes
        self._limits: dict[_Key, int] = {}
        self._used: Counter[_Key] = Counter()
        self._changes: Delayed[tuple[_Key, int]] = Delayed()
        self._shown: dict[_Key, int] = {}

    def set(self, name: str, limit: int, *, subscription: str = SUBSCRIPTION, region: str = REGION) -> None:
        """`name` is `cores`, `lowPriorityCores` or a family."""
        self._limits[subscription, region, name] = limit

    def limit(self, name: str, *, subscription: str = SUBSCRIPTION, region: str = REGION) -> int:
        return self._limits.get((subscription, region, name), AMPLE)

    def used(self, name: str, *, subscription: str = SUBSCRIPTION, region: str = REGION) -> int:
        return self._used[subscription, region, name]

    def fit(self, scale_set: ScaleSet, choices: Sequence[Sequence[VmSize]], spot: bool) -> list[VmSize]:
        """For each new VM, the first of its choices that has quota. If one has none, all are refused."""
        asked: Counter[_Key] = Counter()

        def has_room(size: VmSize) -> bool:
            return all(asked[key] + size.cpus <= self._free(key) for key in _keys(scale_set, size, spot))

        sizes = []
        for choice in choices:
            size = next(filter(has_room, choice), choice[0])
            asked.update(dict.fromkeys(_keys(scale_set, size, spot), size.cpus))
            sizes.append(size)
        for key, cpus in asked.items():
            if cpus > self._free(key):
                raise self._refusal(key, cpus)
        return sizes

    def charge(self, vm: Vm, size: VmSize | None) -> None:
        """Make the VM hold quota for `size`, or for nothing."""
        for held, sign in ((vm.charged, -1), (size, 1)):
            if held:
                for key in _keys(vm.scale_set, held, vm.spot):
                    self._used[key] += sign * held.cpus
                    self._changes.add((key, self._used[key]), self._switches.usage_lag)
        vm.charged = size

    def usages(self, subscription: str, region: str) -> list[Json]:
        self._shown.update(self._changes.due())
        families = (size.family for size in self._sizes.values())
        return [
            {
                "limit": self.limit(name, subscription=subscription, region=region),
                "unit": "Count",
                "currentValue": self._shown.get((subscription, region, name), 0),
                "name": {"value": name, "localizedValue": f"{name} vCPUs"},
            }
            for name in dict.fromkeys((*NAMES, *families, *(key[2] for key in self._limits)))
        ]

    def _free(self, key: _Key) -> int:
        return self._limits.get(key, AMPLE) - self._used[key]

    def _refusal(self, key: _Key, asked: int) -> ArmError:
        _, region, name = key
        limit, used = self._limits.get(key, AMPLE), self._used[key]
        if self._switches.quota_figures == "none":
            return not_allowed("Operation could not be completed as it results in exceeding approved quota.")
        if self._switches.quota_figures == "unnamed":
            return not_allowed(
                f"Operation results in exceeding quota limits of Core. Maximum allowed: {limit}, "
                f"Current in use: {used}, Additional requested: {asked}."
            )
        return not_allowed(
            "Operation could not be completed as it results in exceeding approved "
            f"{_TITLES.get(name, f'{name} Cores')} quota. Additional details - Deployment Model: Resource "
            f"Manager, Location: {region}, Current Limit: {limit}, Current Usage: {used}, "
            f"Additional Required: {asked}, (Minimum) New Limit Required: {used + asked}. Submit a request "
            f"for Quota increase at https://aka.ms/ProdportalCRP/#blade/Microsoft_Azure_Capacity/{key[0]}"
        )
