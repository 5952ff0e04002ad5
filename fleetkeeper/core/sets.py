"""What is remembered about a scale set and about a pool between passes. Only a pass writes either."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.config import SetConfig
from fleetkeeper.core.backoff import Backoff, back_off
from fleetkeeper.core.cloud import Failure, ScaleSet, Size, Vm, price_key
from fleetkeeper.core.forecast import DemandHistory
from fleetkeeper.core.intents import Intent, Notes
from fleetkeeper.core.model_history import ModelHistory
from fleetkeeper.core.routing import Share

_UNPACED_SHARE = 3 / 12
"""Launches are not spaced out until they have used this share of the burst that Azure allows."""
_FULLY_PACED_SHARE = 10 / 12
"""From this share on, launches are as far apart as Azure's refill."""


class SetState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    spec: ScaleSet | None = None
    listed_at: float | None = None
    """When the latest listing was asked for."""
    relist: bool = False
    """Something happened that only a listing can explain."""
    log: tuple[Intent, ...] = ()
    """Writes that have ended and that reads have yet to confirm, oldest first."""
    notes: Notes = {}

    models: ModelHistory = ModelHistory()
    sizes: dict[str, Size] = {}
    """Each size that the set offers or that its VMs have, by its name in lower case."""
    sizes_checked_at: float = 0
    prices: dict[str, float] = {}
    """Azure's list prices for those sizes, by `price_key`. A set whose price is configured has none."""
    prices_in: str = ""
    """The currency of those prices."""
    prices_checked_at: float = 0
    quota_names: tuple[str, ...] = ()
    """The quotas that refusals have shown the set to draw on."""
    quota_cpus: int = 0
    """The vCPUs of each VM, as refusals showed them."""

    backoffs: dict[str, Backoff] = {}
    """The back-offs by scope. A failure to grow or to boot holds back only its offering: see `scope_of`."""
    grown_at: float = 0
    recent_growths: float = 0
    """How many writes of the set's burst its launches had used up at `grown_at`."""
    blocked_since: float | None = None
    """Since when growing the set has been unsafe."""
    starved_since: float | None = None
    """Since when nodes have been ready for a reimage or removal that growth keeps out."""
    last_batch: str = ""

    def sizes_offered(self, entry: SetConfig) -> list[Size]:
        """Return the sizes that a new VM may have, largest first. Configured figures come before Azure's."""
        names: tuple[str, ...] = ("",)
        if self.spec:
            names = self.spec.mix or (self.spec.size,)
        known = [(name, self.sizes.get(name.lower(), Size())) for name in names]
        offered = [
            Size(
                name=name,
                cpus=entry.cpus or size.cpus or self.quota_cpus,
                memory_gb=entry.memory_gb or size.memory_gb,
                family=entry.family or size.family,
                architecture=entry.architecture or size.architecture,
                gpus=entry.gpus or size.gpus,
            )
            for name, size in known
        ]
        return sorted(offered, key=lambda size: (size.cpus, size.memory_gb), reverse=True)

    def size_of(self, entry: SetConfig, vm: Vm) -> Size:
        """Return the VM's own size. Where Azure gives none, return the smallest that the set offers."""
        offered, name = self.sizes_offered(entry), vm.size.lower()
        for size in offered:
            if size.name.lower() == name:
                return size
        return self.sizes.get(name, Size(vm.size)) if name else offered[-1]

    def list_price(self, size: str, spot: bool) -> float | None:
        return self.prices.get(price_key(size, spot, self.spec is not None and self.spec.runs_windows))

    def hourly_price(self, entry: SetConfig) -> float | None:
        """Return the price of a VM in a set that has one offering. A mix counts as its costliest size."""
        if entry.hourly_price is not None or self.spec is None:
            return entry.hourly_price
        prices = [self.list_price(size, self.spec.spot) for size in self.spec.mix or (self.spec.size,)]
        return max(filter(None, prices)) if all(prices) else None

    def kinds_offered(self, entry: SetConfig) -> list[tuple[Size, bool]]:
        """Return each size that a new VM may have, with whether the VM is then spot."""
        sizes = self.sizes_offered(entry)
        if self.spec is None or self.spec.selection is None:
            return [(size, self.spec is not None and self.spec.spot) for size in sizes]
        on_offer = [choice for choice in self.spec.selection.choices if choice.withdrawn_at is None]
        return [(size, choice.spot) for size in sizes for choice in on_offer if choice.size == size.name]

    def is_spot(self, vm: Vm) -> bool:
        return vm.spot or (self.spec is not None and self.spec.spot)

    def failed(
        self,
        scope: str,
        failure: Failure,
        now: float,
        retry_interval: float,
        tried_at: float | None = None,
    ) -> "SetState":
        """Return the state with this scope backed off after a failure."""
        backoff = back_off(self.backoffs.get(scope), failure, tried_at or now, now, retry_interval)
        return replace(self, backoffs={**self.backoffs, scope: backoff})

    def cleared(self, scope: str) -> "SetState":
        """Return the state without this scope's back-off."""
        if scope not in self.backoffs:
            return self
        kept = {other: backoff for other, backoff in self.backoffs.items() if other != scope}
        return replace(self, backoffs=kept)

    def backoff(self, now: float, *scopes: str) -> Backoff | None:
        """Return the longest of the back-offs that still hold for these scopes."""
        holding = [each for scope, each in self.backoffs.items() if scope in scopes and now < each.retry_at]
        return max(holding, key=lambda each: each.retry_at, default=None)

    def grown(self, now: float, write_refill: float) -> "SetState":
        """Count a launch against the set's burst, which gets one write back every `write_refill` seconds."""
        still_used = max(0, self.recent_growths - (now - self.grown_at) / write_refill)
        return replace(self, grown_at=now, recent_growths=still_used + 1)

    def next_growth_at(self, write_burst: int, write_refill: float) -> float:
        """Space launches further apart as the set's burst runs out, so that a long wave never exhausts it."""
        share_used = self.recent_growths / write_burst
        pressure = (share_used - _UNPACED_SHARE) / (_FULLY_PACED_SHARE - _UNPACED_SHARE)
        return self.grown_at + write_refill * min(1, max(0, pressure)) ** 2

    def suspecting_model(self) -> "SetState":
        """Return the state with its latest model marked as bad, unless a node has worked on that model."""
        latest = self.models.latest
        if latest.proven or latest.bad:
            return self
        return replace(self, models=self.models.with_latest(bad=True))


class PassedOver(Struct, frozen=True, omit_defaults=True):
    """Room that waiting work seems to fit, and that the scheduler leaves unused."""

    rooms: dict[str, float] = {}
    """Since when each node's room has been unused, by vmId."""
    since: float | None = None
    """When room was first left unused for too long, so that buying began."""
    gave_up_at: float | None = None
    """When a node that was bought for this reason was passed over too."""


class PoolState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    passed_at: float = 0
    hearing_since: float = 0
    """The end of the last gap in which nodes could not have been heard."""
    all_heard_at: float = 0
    """No reporting node can be overdue until `lost_after` later than this."""
    last_heard_at: float = 0
    seldom_offerings: tuple[str, ...] = ()
    """The keys of the offerings whose nodes may call seldom while they are busy. See `node.seldom_calls`."""
    all_nodes_silent: bool = False
    """Every node fell silent at once, which points at Fleetkeeper and not at them."""
    peaks: tuple[tuple[float, int], ...] = ()
    """The node counts wanted within `idle_timeout`, largest first, each with when it was last wanted."""
    passed_over: PassedOver = PassedOver()
    forecast: DemandHistory | None = None
    short_since: float | None = None
    queue: Literal["never_seen", "known", "unknown"] = "never_seen"
    """Whether the last pass could tell what work waits."""
    evictions: int = 0
    wake_at: float = 0
    """When the latest delayed wake-up is due."""
    look_at: float | None = None
    """When the last pass wanted the next one, which may be later than `wake_at`."""
    sampled_at: float = 0
    timeline_digest: str = ""
    """A digest of the status that the pool's timeline ends with, so that an unchanged one costs no read."""
    recorded: tuple[str, ...] = ()
    """A key for each alert and dry-run decision that still applies, so that each is recorded only once."""
    lapsed: dict[str, float] = {}
    """The keys that have lately left `recorded`, each with when it left."""
    unwanted: tuple[str, ...] = ()
    """The ids of growths that have yet to be sent, and that the pool no longer needs or has room for."""
    shares: dict[str, Share] = {}
    """What the pool does about each kind of work that other pools count too. Those pools read this."""


class DisruptionSlots(Struct, frozen=True, omit_defaults=True):
    """Room left under `max_unavailable`. A pass refills it; a node that checks in idle takes from it."""

    total: int = 0
    by_set: dict[str, int] = {}
    """The slots that each set may take. A set has fewer than `total` while its model is on its canaries."""

    def free(self, set_key: str) -> bool:
        return self.total > 0 and self.by_set.get(set_key, 0) > 0

    def taken(self, set_key: str) -> "DisruptionSlots":
        return DisruptionSlots(self.total - 1, {**self.by_set, set_key: self.by_set[set_key] - 1})
