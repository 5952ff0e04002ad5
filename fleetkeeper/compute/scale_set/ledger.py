"""What a scale set can do and what it offers. It is grown by its capacity, so the rest is counting."""

from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from fleetkeeper.compute.arm.classify import classify
from fleetkeeper.compute.counted.ledger import CountedLedger
from fleetkeeper.compute.scale_set.bad_image import way_back
from fleetkeeper.config import SetConfig
from fleetkeeper.core.cloud import FailureKind, ScaleSet
from fleetkeeper.core.intents import Call, Intent, Kind
from fleetkeeper.core.ledger import HandsOff, Offering, Traits
from fleetkeeper.core.sets import SetState

BATCH_REFUSED = "BatchRefused"
"""The code of a failure: a Flexible set takes no such batch, and calls to single VMs cannot stand in."""
REIMAGE_REFUSED = "ReimageRefused"
"""The code of a failure: a Flexible set's VMs can be reimaged neither in a batch nor one by one."""
MOST_SINGLE_CALLS = 50
"""The largest batch that can be sent as one call for each VM."""
WRITE_BURST, WRITE_REFILL = 12, 15.0
"""Azure allows a scale set 12 writes, and gives one back every 15 seconds."""

_LARGEST_BATCH = 500
_ALL_BUT_DELETES = frozenset[Kind]({"grow", "start", "upgrade", "reimage", "park"})
_UNREAD = ScaleSet(id="", region="", capacity=0)


class ScaleSetLedger(CountedLedger):
    def __init__(self, entry: SetConfig) -> None:
        self._entry = entry

    def traits(self, state: SetState) -> Traits:
        """A refusal to upgrade or to reimage is remembered until the set has a new model."""
        spec, latest = state.spec or _UNREAD, state.models.latest
        return _traits(
            hands_off=self._hands_off(spec),
            flexible=spec.flexible,
            ephemeral=spec.ephemeral,
            has_profile=spec.capacity is not None,
            most_vms=spec.ceiling,
            upgrades=not (latest.upgrade_refused or latest.reimage_refused),
            reimages=not latest.reimage_refused,
        )

    def _hands_off(self, spec: ScaleSet) -> HandsOff | None:
        if spec.owner is None:
            return None
        text = f"{self._entry.label} belongs to {spec.owner}, so Fleetkeeper leaves it alone."
        if spec.owner == "AKS":
            return HandsOff(
                "owned", text, help=f"List its node pool instead: {self._entry.ref.node_pool_above}"
            )
        return HandsOff("owned", text, help="Take it out of the pool.")

    def offerings(self, state: SetState) -> Sequence[Offering]:
        """Azure chooses among the sizes of an instance mix, so even such a set has one offering."""
        spot = state.spec is not None and state.spec.spot
        return [Offering("", state.sizes_offered(self._entry), spot, state.hourly_price(self._entry))]

    def after_failure(self, write: Intent, state: SetState) -> SetState:
        code = write.failure.code if write.failure else None
        if code == BATCH_REFUSED and write.kind == "upgrade":
            return replace(state, models=state.models.with_latest(upgrade_refused=True))
        if code == REIMAGE_REFUSED:
            return replace(state, models=state.models.with_latest(reimage_refused=True))
        return state

    def bad_image_advice(self, state: SetState) -> str | None:
        return way_back(self._entry.ref, state.models)

    def failure_kind(self, code: str) -> FailureKind:
        return classify(None, {"code": code}).kind


@cache
def _traits(
    *,
    hands_off: HandsOff | None,
    flexible: bool,
    ephemeral: bool,
    has_profile: bool,
    most_vms: int,
    upgrades: bool,
    reimages: bool,
) -> Traits:
    # A Flexible set may need a call for each VM, except to delete.
    batch_size = MOST_SINGLE_CALLS if flexible else _LARGEST_BATCH
    served: dict[Call, bool] = {
        "upgrade": upgrades,
        "reimage": reimages,
        "park": not ephemeral,
        "start": True,
    }
    batch_sizes: dict[Call, int] = {call: batch_size for call, is_served in served.items() if is_served}
    return Traits(
        batch_sizes=batch_sizes | {"remove": _LARGEST_BATCH},
        # A capacity write could bring deleted VMs back, so growth overtakes everything but a delete.
        overlaps={"grow": _ALL_BUT_DELETES, "start": _ALL_BUT_DELETES},
        most_vms=most_vms,
        hands_off=hands_off,
        write_burst=WRITE_BURST,
        write_refill=WRITE_REFILL,
        cannot_launch=None if has_profile else "has no VM profile, so Azure cannot create VMs in it",
        cannot_park="its OS disks are ephemeral" if ephemeral else None,
    )
