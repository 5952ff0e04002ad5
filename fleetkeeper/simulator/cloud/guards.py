"""What stands before every call: the caller's rights, the rate limits, and refusals that a test ordered."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from fleetkeeper.simulator.clock import now
from fleetkeeper.simulator.cloud import errors
from fleetkeeper.simulator.cloud.events import app_id
from fleetkeeper.simulator.cloud.resources import ScaleSet
from fleetkeeper.simulator.cloud.settings import Switches
from fleetkeeper.simulator.cloud.wire import Call


class _Limit(NamedTuple):
    """Each rate is a bucket's capacity and its refill per minute."""

    name: str
    resource: tuple[int, int] | None
    subscription: tuple[int, int]


_ACTIONS = _Limit("VMScaleSetActions", (12, 4), (1500, 500))
_LIMITS = {
    "resize": _ACTIONS,
    "update": _ACTIONS,
    "upgrade": _ACTIONS,
    "delete": _ACTIONS,
    "reimage": _ACTIONS._replace(resource=None),
    "start": _ACTIONS._replace(resource=None),
    "deallocate": _Limit("DeleteVMScaleSet", (12, 4), (525, 175)),
    "get_set": _Limit("GetVMScaleSet", (36, 12), (2400, 800)),
    "list_sets": _Limit("HighCostGetVMScaleSet", None, (1080, 360)),
    "list_vms": _Limit("HighCostGetVMScaleSet", None, (1080, 360)),
    "get_vm": _Limit("GetVMScaleSetVM", (36, 12), (6000, 2000)),
    "list_flexible_vms": _Limit("HighCostGet", None, (900, 300)),
    "poll": _Limit("GetOperation", (45, 15), (15000, 5000)),
    "create_vm": _Limit("PutVM", (12, 4), (1500, 500)),
    "delete_vm": _Limit("DeleteVM", (12, 4), (1500, 500)),
}
_SINGLE_VM_WRITES = _Limit("UpdateVM", (12, 4), (1500, 500))
_AKS_LIMITS = {
    "resize": ("PutAgentPool", (20, 1)),
    "get_cluster": ("GetManagedCluster", (60, 60)),
    "list_clusters": ("ListManagedClusters", (60, 60)),
}
"""Each of these is counted for one resource. AKS counts its other calls for the whole subscription."""
_AKS_POLLS, _OTHER_AKS_CALLS = (200, 120), (60, 60)
_NETWORK_RATES = {"read": (10_000, 2000), "write": (1000, 200)}
_ARM_RATES = {"read": (250, 1500), "write": (200, 600), "delete": (200, 600)}
_BY_DELETE_METHOD = ("delete_vm", "delete_part")


class _Bucket:
    def __init__(self, capacity: int, per_minute: int, steady: bool) -> None:
        self._capacity, self._per_second, self._steady = capacity, per_minute / 60, steady
        self.tokens, self._at = float(capacity), now()

    def wait(self, moment: float, tokens: int = 1) -> int:
        """Whole seconds until that many tokens are there."""
        seconds = moment - self._at if self._steady else 60 * (moment // 60 - self._at // 60)
        self.tokens = min(self._capacity, self.tokens + seconds * self._per_second)
        self._at = moment
        if not self._steady:
            return math.ceil(60 - moment % 60) if self.tokens < tokens - 1e-6 else 0
        return max(0, math.ceil((tokens - self.tokens) / self._per_second - 1e-6))


@dataclass(eq=False, kw_only=True)
class Refusal:
    """Calls that match get `error`, until a moment or a number of times."""

    error: errors.ArmError
    kinds: Collection[str] | None = None
    scale_set: ScaleSet | None = None
    subscription: str | None = None
    until: float = math.inf
    times: float = math.inf

    def covers(self, call: Call) -> bool:
        return (
            call.at < self.until
            and self.times > 0
            and (self.kinds is None or call.kind in self.kinds)
            and self.scale_set in (None, call.scale_set)
            and self.subscription in (None, call.subscription)
        )


class Guards:
    def __init__(self, switches: Switches) -> None:
        self._steady = switches.throttle_refill == "steady"
        self.denials: list[tuple[str, ScaleSet | None]] = []
        """Patterns of actions, each for one set or everywhere."""
        self.refusals: list[Refusal] = []
        self.rate_limits = True
        self._buckets: dict[tuple[str, ...], _Bucket] = {}

    def denied(self, scale_set: ScaleSet | None) -> list[str]:
        return [pattern for pattern, where in self.denials if where in (None, scale_set)]

    def forbids(self, action: str, scale_set: ScaleSet | None) -> bool:
        return any(fnmatchcase(action.lower(), pattern.lower()) for pattern in self.denied(scale_set))

    def take_network_tokens(self, call: Call, count: int) -> None:
        if not self.rate_limits:
            return
        sort = "write" if call.is_write else "read"
        bucket = self._bucket((call.subscription, "Network", sort), _NETWORK_RATES[sort], steady=True)
        if wait := bucket.wait(call.at, count):
            raise errors.network_throttled(call.subscription, wait)
        bucket.tokens -= count

    def admit(self, call: Call, resource: str) -> dict[str, str]:
        """Raise the call's refusal, or return the headers that tell what is left of its limits."""
        if self.forbids(call.action, call.scale_set):
            scope = call.scale_set.id if call.scale_set else f"/subscriptions/{call.subscription}"
            raise errors.unauthorized(app_id(call.caller), call.action, scope)
        for refusal in self.refusals:
            if refusal.covers(call):
                refusal.times -= 1
                raise refusal.error.with_traceback(None)
        return self._take_tokens(call, resource) if self.rate_limits else {}

    def _take_tokens(self, call: Call, resource: str) -> dict[str, str]:
        sort = "delete" if call.kind in _BY_DELETE_METHOD else "write" if call.is_write else "read"
        front = self._bucket((call.subscription, call.caller, sort), _ARM_RATES[sort], True)
        if wait := front.wait(call.at):
            raise errors.arm_throttled(sort, call.subscription, wait)
        front.tokens -= 1
        headers = {f"x-ms-ratelimit-remaining-subscription-{sort}s": str(int(front.tokens))}
        if call.is_to_aks:
            self._take_aks_token(call, resource)
            return headers
        if call.is_to_network:
            self.take_network_tokens(call, 1)
            return headers
        updates_one_vm = call.is_write and call.vm and call.kind not in ("create_vm", "delete_vm")
        limit = _SINGLE_VM_WRITES if updates_one_vm else _LIMITS.get(call.kind)
        if limit is None:
            return headers
        key = (call.subscription, call.scale_set.region if call.scale_set else "", limit.name)
        buckets = {f"{limit.name}SubscriptionMaximum": self._bucket(key, limit.subscription, self._steady)}
        if limit.resource:
            buckets[f"{limit.name}Resource"] = self._bucket((*key, resource), limit.resource, self._steady)
        if wait := max(bucket.wait(call.at) for bucket in buckets.values()):
            raise errors.compute_throttled(limit.name, wait)
        for bucket in buckets.values():
            bucket.tokens -= 1
        left = ",".join(f"Microsoft.Compute/{name};{int(bucket.tokens)}" for name, bucket in buckets.items())
        return headers | {"x-ms-ratelimit-remaining-resource": left}

    def _take_aks_token(self, call: Call, resource: str) -> None:
        if call.kind in _AKS_LIMITS:
            name, rate = _AKS_LIMITS[call.kind]
        else:
            name, rate = ("AksPolls", _AKS_POLLS) if call.kind == "poll" else ("Aks", _OTHER_AKS_CALLS)
            resource = ""
        bucket = self._bucket((call.subscription, name, resource), rate, steady=True)
        if wait := bucket.wait(call.at):
            raise errors.ArmError(
                429, "Throttled", f"The {name} request limit was exceeded.", retry_after=wait
            )
        bucket.tokens -= 1

    def _bucket(self, key: tuple[str, ...], rate: tuple[int, int], steady: bool) -> _Bucket:
        if key not in self._buckets:
            self._buckets[key] = _Bucket(*rate, steady)
        return self._buckets[key]
