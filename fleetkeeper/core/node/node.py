"""A node is one VM as Fleetkeeper knows it: its `states`, and what follows from them."""

from typing import Literal

from msgspec import Struct
from propcache import cached_property

from fleetkeeper.core.cloud import Vm, offering_key
from fleetkeeper.core.intents import Replacement
from fleetkeeper.core.node.states import (
    ANY_MODEL,
    BootFailed,
    Booting,
    Closed,
    Committed,
    Due,
    Gone,
    Health,
    Incarnation,
    InSlot,
    Lost,
    ModelSpan,
    Open,
    Order,
    Parked,
    Presence,
    Present,
    Refresh,
    Report,
    Reporting,
    Result,
    Returning,
    Service,
    Unheard,
    Unprovisioned,
)
from fleetkeeper.core.reasons import Action, Reason

Phase = Literal[
    "booting",
    "ready",
    "unheard",
    "closed",
    "parking",
    "parked",
    "starting",
    "reimaging",
    "evicted",
    "lost",
    "stopped",
    "deleting",
    "gone",
]
"""The three states and the VM's own, summed up in one word."""

EVICTION_NOTICE = 30.0
"""Seconds from an eviction notice to the eviction."""
_PHASE_DURING: dict[Action, Phase] = {
    "reimage": "reimaging",
    "remove": "deleting",
    "park": "parking",
    "start": "starting",
}
_POWERED_OFF = frozenset({"stopped", "deallocating", "deallocated"})


class Node(Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    """A node never changes, and outlives the pass that read it, so its properties are worked out once."""

    vm: Vm
    set_key: str
    incarnation: Incarnation
    presence: Presence = Present()
    service: Service = Open()

    origin: str | None = None
    """The id of the launch that created the VM, or None if someone else created it."""
    replaces: Replacement | None = None
    """The old nodes that the VM was launched to take over from."""
    models: ModelSpan = ANY_MODEL
    stale: bool = False
    """Azure says that the VM is not on its set's latest model."""

    order: Order | None = None
    refresh: Refresh = None

    cordoned: bool = False
    """A scheduler was asked to close the node, and must be told when it reopens."""
    to_forget: bool = False
    """The VM has gone or was wiped, and its scheduler has yet to be told."""

    @cached_property
    def born_at(self) -> float:
        return self.incarnation.born_at

    @cached_property
    def health(self) -> Health:
        return self.incarnation.health

    @cached_property
    def evicted_at(self) -> float | None:
        return self.incarnation.evicted_at

    @cached_property
    def maintenance(self) -> bool:
        return self.incarnation.maintenance

    @cached_property
    def needs_wipe(self) -> bool:
        return self.incarnation.disk in ("needs_wipe", "needs_second_wipe")

    @cached_property
    def model(self) -> int | None:
        """The history entry that the VM is on, or None if that is in doubt."""
        oldest, newest = self.models.oldest, self.models.newest
        return oldest if 0 < oldest == newest else None

    @cached_property
    def due(self) -> Due | None:
        return self.refresh if isinstance(self.refresh, Due) else None

    @cached_property
    def disruption_slot(self) -> bool:
        """Whether the node counts against `max_unavailable`."""
        return isinstance(self.refresh, InSlot | Returning)

    @cached_property
    def offering_key(self) -> str:
        return offering_key(self.set_key, self.vm.offering)

    @cached_property
    def id(self) -> str:
        return self.vm.vm_id

    @property
    def created_at(self) -> float:
        """When Azure created the VM and gave it its first model. A reimage changes only `born_at`."""
        return min(self.born_at, self.vm.created_at or self.born_at)

    @cached_property
    def names(self) -> set[str]:
        """The names, in lower case, that the node may call itself by besides its vmId."""
        return {name.lower() for name in (self.vm.name, self.vm.computer_name) if name}

    @cached_property
    def listed(self) -> bool:
        return type(self.presence) is Present

    @cached_property
    def gone(self) -> bool:
        return type(self.presence) is Gone

    @cached_property
    def report(self) -> Report | None:
        health = self.health
        return health.report if type(health) is Reporting or type(health) is Lost else None

    @cached_property
    def lost(self) -> bool:
        return type(self.health) in (Lost, BootFailed, Unprovisioned)

    @cached_property
    def booting_since(self) -> float | None:
        health = self.health
        return health.since if type(health) is Booting or type(health) is BootFailed else None

    @cached_property
    def boot_script_failed(self) -> bool:
        return type(self.health) is BootFailed and bool(self.incarnation.boot_failure)

    @cached_property
    def seldom_interval(self) -> float:
        return self.report.seldom_interval if self.report else 0

    @cached_property
    def closing(self) -> Closed | None:
        return None if isinstance(self.service, Open) else self.service

    @cached_property
    def closed_for(self) -> Reason | None:
        return None if isinstance(self.service, Open) else self.service.reason

    @cached_property
    def commitment(self) -> Committed | None:
        return self.service if type(self.service) is Committed else None

    @cached_property
    def awaits_second_call(self) -> bool:
        """Whether the node's upgrade has succeeded, and its reimage is still to be sent."""
        return self.commitment is not None and self.commitment.result == Result("upgrade", "succeeded")

    @cached_property
    def idle(self) -> bool:
        """Whether the last report shows no work. Only a confirmed closing makes that safe to act on."""
        report = self.report
        return report is not None and report.load.running == 0

    @cached_property
    def offline(self) -> bool:
        report = self.report
        return report is not None and report.load.offline

    @cached_property
    def parked(self) -> bool:
        return type(self.service) is Parked

    @cached_property
    def protected(self) -> bool:
        """Whether Azure's instance protection keeps the VM from being deleted or parked."""
        return self.vm.protected_from_scale_in or self.vm.protected_from_actions

    @cached_property
    def being_created(self) -> bool:
        return self.vm.provisioning == "creating" and self.vm.power != "running"

    @cached_property
    def stopped(self) -> bool:
        """Whether the VM is off while no operation is under way. A `Failed` VM that runs may be working."""
        vm = self.vm
        if vm.power == "running" or vm.provisioning not in ("succeeded", "failed"):
            return False
        if vm.power != "unknown":
            return vm.power in _POWERED_OFF
        # The power state is unknown, so a failed VM is taken as off unless something shows that it has run.
        has_run = (
            self.incarnation.has_run or self.report is not None or vm.failure_code.lower().startswith("vmext")
        )
        return vm.provisioning == "failed" and not has_run

    @cached_property
    def phase(self) -> Phase:
        service, health, vm = self.service, type(self.health), self.vm
        if type(self.presence) is Gone:
            return "gone"
        if type(service) is Committed:
            return _PHASE_DURING[service.kind]
        if vm.provisioning == "deleting":
            return "deleting"
        if type(service) is Parked:
            return "parked"
        if vm.power != "running" and self.stopped:
            return "stopped"
        if self.evicted_at is not None:
            return "evicted"
        if health is Lost or health is BootFailed or health is Unprovisioned:
            return "lost"
        if type(service) is not Open:
            return "closed"
        if health is Reporting:
            return "ready"
        if health is Booting or vm.provisioning == "creating" or vm.power in _POWERED_OFF:
            return "booting"
        return "unheard" if health is Unheard else "ready"

    @cached_property
    def should_be_up(self) -> bool:
        return not (self.gone or self.commitment or self.stopped or self.parked)

    @cached_property
    def in_transit(self) -> bool:
        """Whether the VM is coming or going, so that the next listing may well differ."""
        changing = self.vm.provisioning in ("creating", "deleting") or self.vm.power == "stopping"
        starting = self.stopped and self.phase == "starting"
        return changing or starting or self.evicted_at is not None or not self.listed

    @cached_property
    def surely_exists(self) -> bool:
        """Whether the VM is listed, and nothing suggests that it is leaving."""
        settled = self.vm.provisioning in ("succeeded", "updating")
        return settled and self.listed and self.phase not in ("deleting", "evicted", "lost", "stopped")

    @cached_property
    def taken_at(self) -> float | None:
        """When Azure is due to evict the VM, or None if no notice has come."""
        if self.evicted_at is None:
            return None
        first_notice_at = self.evicted_at
        if self.closing and self.closing.reason == "evicted":
            # A node repeats its notice, which moves `evicted_at` on. Its closing keeps the earlier time.
            first_notice_at = self.closing.at
        return max(first_notice_at, self.evicted_at - EVICTION_NOTICE) + EVICTION_NOTICE

    @cached_property
    def work_is_lost(self) -> bool:
        """Whether any work that the node was running will not finish, or cannot be waited for."""
        return self.phase in (
            "gone",
            "stopped",
            "lost",
            "deleting",
            "reimaging",
            "parking",
            "parked",
            "starting",
        )
