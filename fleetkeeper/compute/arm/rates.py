"""Azure's rate limits as token buckets, kept on our side so that a call is refused here and not there."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.control.ports import CallKind
from fleetkeeper.core.cloud import Failure


class Bucket(NamedTuple):
    name: str
    size: float
    per_minute: float
    per_set: bool = False
    keep: float = 0
    """The share that this sort of call leaves for more pressing ones."""
    callers: int = 1
    """Each caller has such a bucket, and the subscription allows as much as this many of them together."""


def _compute(name: str, size: float, per_minute: float, per_set: bool = False) -> Bucket:
    """Compute may refill only once a minute, while ours refill steadily: hold one minute's tokens back."""
    return Bucket(name, size - per_minute, per_minute, per_set)


_READS = Bucket("reads", 250, 1500)
_WRITES = Bucket("writes", 200 - 10, 600 - 10, callers=15)
_LISTS = _compute("lists", 1080, 360)
_VM_LISTS = _compute("vm-lists", 900, 300)
_DELETES = _WRITES._replace(name="deletes")
_UPDATES = _compute("updates", 1500, 500)
_SET_UPDATES = _compute("update", 12, 4, per_set=True)
_SET_GETS = _compute("get", 36, 12, per_set=True)
_KEPT_FOR_ACTIONS = 0.3
"""Of each bucket. An action reads before it writes, and must not starve behind routine reads."""
_BEHIND_GROWTH = (_WRITES, _UPDATES, _SET_UPDATES._replace(keep=0.2))
_OTHER_AKS_CALLS = Bucket("aks", 60, 60)
NODE_POOL_BURST, NODE_POOL_REFILL = 20, 60.0
"""AKS allows a node pool 20 PUTs, and gives one back every minute."""

BUCKETS: dict[CallKind, tuple[Bucket, ...]] = {
    "get_set": (_READS, _compute("gets", 2400, 800), _SET_GETS),
    "list_sets": (_READS, _LISTS),
    "list_vms": (_READS, _LISTS),
    "list_flexible_vms": (_READS, _VM_LISTS),
    "list_machines": (_READS, _VM_LISTS),
    # Each VM has a bucket too, as large as its set's, and is read at most once for each listing.
    "get_vm": (_READS, _compute("vm-gets", 6000, 2000)),
    # Polls yield to listings, without which new nodes cannot take work.
    "poll": (_READS._replace(keep=0.4), _compute("polls", 15000, 5000)),
    "lookup": (_READS,),
    "resize": (_WRITES, _UPDATES, _SET_UPDATES),
    # Azure's tables leave out these two; recordings show them charged like a PATCH.
    "upgrade": _BEHIND_GROWTH,
    "delete": _BEHIND_GROWTH,
    "reimage": (_WRITES, _UPDATES),
    "start": (_WRITES, _UPDATES),
    "deallocate": (_WRITES, _compute("deallocates", 525, 175), _compute("deallocate", 12, 4, per_set=True)),
    "act_on_vm": (_WRITES, _compute("vm-actions", 1500, 500)),
    "create_machine": (_WRITES, _compute("vm-creates", 1500, 500)),
    "delete_machine": (_DELETES, _compute("vm-deletes", 1500, 500)),
    # AKS refills its buckets steadily. A call to a cluster passes the cluster's key as its set's.
    "get_cluster": (_READS, Bucket("cluster", 60 - 1, 60, per_set=True)),
    "get_node_pool": (_READS, _OTHER_AKS_CALLS),
    "get_kubeconfig": (_WRITES, _OTHER_AKS_CALLS),
    "poll_node_pool": (_READS._replace(keep=0.4), Bucket("aks-polls", 200, 120)),
    "resize_node_pool": (_WRITES, Bucket("put", NODE_POOL_BURST - 1, 60 / NODE_POOL_REFILL, per_set=True)),
    "delete_machines": (_WRITES, _OTHER_AKS_CALLS),
}


_NETWORK = Bucket("network", 500, 100)
"""The network provider takes 1,000 writes in five minutes, and a VM has a card and an address.

Nobody knows whether those count when they come and go with their VM. So this bucket applies only where the
provider has lately refused a call.
"""
_THROUGH_THE_NETWORK = ("create_machine", "delete_machine")
_NETWORK_REFUSAL = "RetryableError"
_NETWORK_LIMITED_FOR = 86400.0


class Allowance(Struct, frozen=True, omit_defaults=True):
    """One subscription's buckets. Each is stored as the moment at which it will be full again."""

    full_at: dict[str, float] = {}
    blocked_until: float = 0
    blocked_by: Failure | None = None
    network_limited_until: float = 0

    def buckets(self, kind: CallKind, now: float) -> tuple[Bucket, ...]:
        is_limited = kind in _THROUGH_THE_NETWORK and now < self.network_limited_until
        return (*BUCKETS[kind], _NETWORK) if is_limited else BUCKETS[kind]

    def blocked(self, until: float, failure: Failure) -> "Allowance":
        """Return the allowance after a 429 that holds every call back until then."""
        blocked = replace(self, blocked_until=until, blocked_by=failure)
        if not failure.code.startswith(_NETWORK_REFUSAL):
            return blocked
        emptied = {_NETWORK.name: until + 60 * _NETWORK.size / _NETWORK.per_minute}
        return replace(
            blocked, full_at=self.full_at | emptied, network_limited_until=until + _NETWORK_LIMITED_FOR
        )


def spend(
    allowance: Allowance,
    kind: CallKind,
    set_key: str | None,
    share: float,
    now: float,
    acting: bool,
    calls: int = 1,
) -> tuple[Allowance, float]:
    """The allowance after so many calls, and how long they must wait. If they must, nothing is spent."""
    full_at = {name: at for name, at in allowance.full_at.items() if at > now}
    wait = 0.0
    for bucket in allowance.buckets(kind, now):
        name, per_token, usable = _our_part(bucket, set_key, share, acting)
        full_at[name] = full_at.get(name, now) + per_token * calls
        # A batch that is larger than our whole part of the bucket goes once that is full.
        wait = max(wait, full_at[name] - now - max(usable, calls) * per_token)
    return (allowance, wait) if wait > 1e-3 else (replace(allowance, full_at=full_at), 0.0)


def available(allowance: Allowance, kind: CallKind, share: float, now: float, acting: bool) -> int:
    """How many calls of a kind that has no bucket for each set can be made without waiting."""
    parts = (_our_part(bucket, None, share, acting) for bucket in allowance.buckets(kind, now))
    left = (usable - max(0, allowance.full_at.get(name, now) - now) / each for name, each, usable in parts)
    return max(0, int(min(left)))


def _our_part(bucket: Bucket, set_key: str | None, share: float, acting: bool) -> tuple[str, float, float]:
    """The bucket's stored name, the seconds for each of our tokens, and how many this call may use."""
    name, part = (
        (f"{bucket.name}:{set_key}", 1.0) if bucket.per_set else (bucket.name, min(1, share * bucket.callers))
    )
    keep = bucket.keep if acting else _KEPT_FOR_ACTIONS
    return name, 60 / (bucket.per_minute * part), bucket.size * part * (1 - keep)
