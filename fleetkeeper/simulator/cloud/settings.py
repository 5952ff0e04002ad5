"""How the simulated Azure behaves: what nobody has verified, how long things take, and what goes wrong."""

import copy
import random
from dataclasses import astuple, dataclass, field, fields
from typing import Any, Literal, Self, TypeVar

T = TypeVar("T")
_LONG_LAGS = (0.0, 3.0, 20.0, 40.0, 60.0)
_DRAWN_APART = ("flexible_member_refusal", "flexible_member_reply", "missing_vm_reply", "single_vm_reimage")
"""These switches are drawn from a copy of the generator, so that they change nothing else about a seed."""


def either(default: T, *others: T) -> T:
    return field(default=default, metadata={"choices": (default, *others)})


@dataclass(frozen=True)
class Drawn:
    """Switches that can each be set to any of their choices, whatever the others are."""

    @classmethod
    def random(cls, rng: random.Random) -> Self:
        return cls(**{each.name: rng.choice(each.metadata["choices"]) for each in fields(cls)})


@dataclass(frozen=True, kw_only=True)
class Switches:
    """Facts about Azure that no source settles. The product must work under every setting."""

    unused_model_counts: bool = either(True, False)
    """The latest model takes one of the ten slots while no VM uses it."""
    flexible_model_limit: bool = either(True, False)
    model_limit_code: str = either("BadRequest", "InvalidParameter", "OperationNotAllowed")
    limit_blocks_resize: bool = either(True, False)
    limit_blocks_delete: bool = either(False, True)
    limit_blocks_reimage: bool = either(False, True)
    tags_make_model: bool = either(False, True)
    profile_time: Literal["moves", "fixed", "absent"] = either("moves", "fixed", "absent")
    """What a Uniform set's `virtualMachineProfile.timeCreated` does when the model changes."""
    custom_data_shown: bool = either(False, True)

    upgrade_replaces_disk: bool = either(True, False)
    """An upgrade to another image or size restarts the VM on a new disk."""
    reimage_applies_model: bool = either(False, True)
    reimage_keeps_vm_id: bool = either(True, False)
    empty_ids_mean_all: bool = either(True, False)
    batch_skips_protected: bool = either(True, False)
    gone_id_fails_batch: bool = either(True, False)
    instance_ids_reused: bool = either(False, True)

    flexible_batch_calls: bool = either(True, False)
    """A Flexible set reimages, deallocates and starts in batches. Otherwise each VM takes its own call."""
    flexible_upgrades: bool = either(True, False)
    """A Flexible set takes `manualupgrade`, for which there is no call to a single VM."""
    flexible_protection: bool = either(True, False)
    """A Flexible set serves its members under its own path, the one place that shows their protection."""
    flexible_member_refusal: Literal["not_allowed", "not_a_number"] = either("not_allowed", "not_a_number")
    """How a Flexible set without `flexible_protection` refuses a call to a member under its own path."""
    flexible_member_reply: Literal["whole", "bare"] = either("whole", "bare")
    """A `bare` member has no `properties` unless it is protected."""
    missing_vm_reply: Literal["not_found", "not_active"] = either("not_found", "not_active")
    """How a set answers a read of a VM that has gone: with a 404, or with a 400."""
    single_vm_reimage: Literal["accepted", "needs_os_profile"] = either("accepted", "needs_os_profile")
    """Whether a plain VM whose disk is not ephemeral can be reimaged without its first custom data."""
    standby_vms_listed: bool = either(True, False)
    """The listing of a Flexible set's VMs includes those that wait in its standby pool."""

    spot_delete_policy_parks: bool = either(True, False)
    """A caller may deallocate a spot VM whose eviction policy is Delete."""
    start_overlaps_deallocation: bool = either(False, True)
    """A start runs beside a deallocation of other VMs. Otherwise `concurrent_writes` applies."""
    start_applies_model: bool = either(False, True)
    failed_start_leaves: Literal["failed", "deallocated"] = either("failed", "deallocated")
    reimage_of_parked: Literal["stays", "wakes", "refused"] = either("stays", "wakes", "refused")
    parked_vms_hold_model: bool = either(True, False)
    """A deallocated VM's model takes one of the ten slots."""

    concurrent_writes: Literal["preempt", "queue", "reject"] = either("preempt", "queue", "reject")
    preempted_work_continues: bool = either(True, False)
    """For upgrades and reimages. Creation and deletion always go on."""
    removals_move_etag: bool = either(True, False)
    capacity_drops_early: bool = either(True, False)
    """A delete lowers `sku.capacity` when it is accepted, not when it ends."""

    partial_allocation: bool = either(True, False)
    failed_vms: Literal["listed", "vanish", "rolled_back"] = either("listed", "vanish", "rolled_back")
    """After an allocation failure. `vanish` leaves the capacity raised with no VMs behind it."""
    failed_vms_hold_quota: bool = either(True, False)
    quota_figures: Literal["named", "unnamed", "none"] = either("named", "unnamed", "none")
    """What a quota refusal tells: the quota and its figures, the figures alone, or neither."""
    subscription_reads: bool = either(True, False)
    """The caller's role reaches the Usage and SKU APIs."""

    throttle_refill: Literal["steady", "each_minute"] = either("steady", "each_minute")
    """How Compute's buckets regain their tokens."""

    running_while_creating: bool = either(False, True)
    failed_vms_show_power: bool = either(False, True)
    page_size: int = either(1000, 50, 7)
    empty_pages: bool = either(False, True)
    set_read_lag: float = either(0.0, 3.0, 20.0)
    vm_list_lag: float = either(0.0, 3.0, 20.0)
    usage_lag: float = either(0.0, 30.0, 180.0)
    poll_retry_after: int | None = either(None, 10, 30)
    operation_lifetime: float = either(86400.0, 600.0, 20.0)
    """How long an operation can be read after it has ended."""

    event_schema: Literal["eventgrid", "cloudevents"] = either("eventgrid", "cloudevents")
    action_events: bool = either(True, False)
    """Deletes, upgrades and reimages of instances raise resource events."""
    flexible_vm_events: bool = either(False, True)
    preempt_events: bool = either(True, False)
    health_events: bool = either(True, False)
    evict_action_events: bool = either(False, True)

    @property
    def flexible_sets_reimage(self) -> bool:
        """Whether a Flexible set's VMs can be reimaged, in a batch or one by one."""
        return self.flexible_batch_calls or self.single_vm_reimage == "accepted"

    @property
    def flexible_sets_upgrade(self) -> bool:
        """Whether a Flexible set takes both calls that put a VM on its latest model."""
        return self.flexible_upgrades and self.flexible_sets_reimage

    @classmethod
    def random(cls, rng: random.Random, *, long_lags: bool = False, flexible_limits: bool = False) -> Self:
        """With `long_lags`, reads lag by up to a minute. With `flexible_limits`, batches may be refused."""
        choices = {f.name: f.metadata["choices"] for f in fields(cls)}
        chosen: dict[str, Any] = {n: rng.choice(choices[n]) for n in choices if n not in _DRAWN_APART}
        apart = copy.copy(rng)
        chosen |= {name: apart.choice(choices[name]) for name in _DRAWN_APART}
        if long_lags:
            chosen |= {name: rng.choice(_LONG_LAGS) for name in ("set_read_lag", "vm_list_lag")}
        if not flexible_limits:
            chosen |= {"flexible_batch_calls": True, "flexible_upgrades": True}
        return cls(**chosen)


@dataclass(frozen=True)
class Timings:
    """In seconds."""

    boot: float = 120
    reimage: float = 120
    upgrade: float = 10
    delete: float = 60
    delete_creating: float = 540
    """Deleting a VM that is still being created."""
    allocation_failure: float = 20
    eviction_notice: float = 30
    event: float = 2
    health_event: float = 27
    request: float = 0.1
    """One round trip to Resource Manager."""
    start: float = 60
    """Starting a VM that was deallocated."""
    deallocate: float = 110
    delete_part: float = 10
    """Deleting a network card, a public address or a disk by itself."""

    def scaled(self, factor: float) -> "Timings":
        return Timings(*(seconds * factor for seconds in astuple(self)))


@dataclass(kw_only=True)
class Faults:
    """Chances from 0 to 1. They may be changed at any time."""

    lost_reply: float = 0
    """A call takes effect and its caller hears nothing."""
    server_error: float = 0
    """A call gets a 500 or 503 and has no effect."""
    partial_list: float = 0
    """A listing leaves some VMs out."""
    dropped_event: float = 0
    doubled_event: float = 0
    late_event: float = 0
    """An event takes up to five minutes."""
    slow_vm: float = 0
    """Work on one VM takes up to three times as long."""
    stuck_operation: float = 0
    """An operation on VMs hangs for 20 minutes to 2 hours."""
