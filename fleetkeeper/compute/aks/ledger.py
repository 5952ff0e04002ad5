"""What a node pool can do and what it offers. It is grown by its count, so the rest is counting."""

from collections.abc import Sequence
from dataclasses import replace

from fleetkeeper.compute.arm.classify import classify
from fleetkeeper.compute.arm.rates import NODE_POOL_BURST, NODE_POOL_REFILL
from fleetkeeper.compute.counted.ledger import CountedLedger
from fleetkeeper.config import Pool, SetConfig
from fleetkeeper.config.set_ids import SetRef, az_node_pool
from fleetkeeper.core.cloud import FailureKind
from fleetkeeper.core.intents import Intent
from fleetkeeper.core.ledger import Books, Estimate, HandsOff, Offering, Traits
from fleetkeeper.core.observe import writes
from fleetkeeper.core.observe.relisting import CLOSELY, LOOSELY
from fleetkeeper.core.sets import SetState

_MOST_NODES = 1000
_LARGEST_BATCH = 100
_WORTH_WAITING = 10.0
"""Work waits for this many seconds for the limit on PUTs. Any longer, and the next set is asked first."""


def autoscaler_off_command(ref: SetRef) -> str:
    return f"{az_node_pool('update', ref)} --disable-cluster-autoscaler"


def hands_off(entry: SetConfig, reason: str) -> HandsOff | None:
    """What to say about each of the reasons in `bodies.OffLimits`."""
    label, ref = entry.label, entry.ref
    left_alone = "so Fleetkeeper leaves it alone."
    match reason:
        case "stopped":
            text = f"{label} or its cluster is stopped, {left_alone}"
            return HandsOff("cluster_stopped", text, "Start it in Azure, and Fleetkeeper carries on.")
        case "upgrading":
            text = (
                f"AKS is upgrading {label} or its cluster, so its nodes and any surge nodes are left alone."
            )
            return HandsOff("cluster_upgrade", text, "If the upgrade has failed, run it again in Azure.")
        case "autoscaler":
            text = f"The cluster autoscaler of AKS is on for {label}, {left_alone}"
            help = f"To hand it over: {autoscaler_off_command(ref)}"
            return HandsOff("own_autoscaler", text, help, is_a_rival=True)
        case "system":
            text = f"{label} is a system node pool, {left_alone}"
            return HandsOff("not_scalable", text, "List only user node pools.")
        case "single_vms":
            text = f"{label} is not built on a scale set, {left_alone}"
            return HandsOff("not_scalable", text, "Use a node pool of the type VirtualMachineScaleSets.")
        case "deallocates":
            text = f"{label} keeps deallocated VMs that its count leaves out, {left_alone}"
            return HandsOff(
                "not_scalable",
                text,
                f"To hand it over: {az_node_pool('update', ref)} --scale-down-mode Delete",
            )
    return None


class NodePoolLedger(CountedLedger):
    def __init__(self, entry: SetConfig) -> None:
        self._entry = entry

    def traits(self, state: SetState) -> Traits:
        """AKS can reimage no single node, and takes one operation at a time."""
        return Traits(
            batch_sizes={"remove": _LARGEST_BATCH},
            overlaps={},
            most_vms=_MOST_NODES,
            write_burst=NODE_POOL_BURST,
            write_refill=NODE_POOL_REFILL,
            hands_off=hands_off(self._entry, state.spec.off_limits) if state.spec else None,
            cannot_park="AKS deallocates no single node",
        )

    def offerings(self, state: SetState) -> Sequence[Offering]:
        spot = state.spec is not None and state.spec.spot
        return [Offering("", state.sizes_offered(self._entry), spot, state.hourly_price(self._entry))]

    def estimate(self, books: Books, pool: Pool, now: float) -> Estimate:
        """An operation lasts until its nodes have booted, which is too long for new work to wait behind."""
        estimate, state = super().estimate(books, pool, now), books.state
        if _is_busy_for_others(books):
            waits_for = estimate.launch_waits_for or "an operation of AKS has ended"
            return replace(estimate, launch_waits_for=waits_for, launch_would_wait=True)
        is_busy = any(writes.in_flight(write, pool, now) for write in books.writes)
        is_paced = state.next_growth_at(NODE_POOL_BURST, NODE_POOL_REFILL) - now > _WORTH_WAITING
        return replace(estimate, launch_would_wait=is_busy or is_paced)

    def doubts_last(self, books: Books, pool: Pool) -> float | None:
        """Nothing announces the end of an operation that is not ours, or of an upgrade."""
        waits, spec = [super().doubts_last(books, pool)], books.state.spec
        if spec is not None and spec.off_limits:
            waits.append(3 * LOOSELY if spec.off_limits == "upgrading" else None)
        elif _is_busy_for_others(books):
            waits.append(CLOSELY)
        return min((wait for wait in waits if wait is not None), default=None)

    def after_failure(self, write: Intent, state: SetState) -> SetState:
        return state

    def bad_image_advice(self, state: SetState) -> str | None:
        """AKS chooses a node pool's image itself."""
        return None

    def failure_kind(self, code: str) -> FailureKind:
        return classify(None, {"code": code}).kind


def _is_busy_for_others(books: Books) -> bool:
    """Whether the node pool runs an operation that none of our writes explains."""
    spec = books.state.spec
    if spec is None or spec.off_limits or not spec.updating:
        return False
    return not any(map(writes.may_be_running, books.writes))
