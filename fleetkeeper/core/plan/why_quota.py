"""Says what to ask Azure for when a quota holds a pool back."""

from collections import Counter

from fleetkeeper.core.nouns import quota_title
from fleetkeeper.core.quota import ADDRESSES, REGIONAL, SPOT, QuotaState, key_of, region_of, unit_of

_OTHER_WAYS = {
    key_of(REGIONAL): "VMs in another region would also help.",
    key_of(SPOT): "Regular VMs would also help.",
    key_of(ADDRESSES): "VMs with no public address would also help.",
}
_OTHER_WAY_FOR_A_FAMILY = "A VM size of another family would also help."


def quota_advice(state: QuotaState, name: str, place: str) -> str:
    key, region = key_of(name), region_of(place)
    return (
        f"Ask Azure to raise {quota_title(name)} in {region}{_how_far(state, key)}. "
        f"{_OTHER_WAYS.get(key, _OTHER_WAY_FOR_A_FAMILY)} Fleetkeeper notices a raised quota at its next try."
    )


def _how_far(state: QuotaState, key: str) -> str:
    """Name the limit that would serve every pool's waiting work, if Azure has given figures."""
    quota = state.quotas.get(key)
    if quota is None or quota.is_guess:
        return ""
    # Each offering that suits a pool's work claims all of that work, so only the largest claim counts.
    denied = Counter[str]()
    for claim in state.claims.values():
        denied[claim.pool] = max(denied[claim.pool], claim.short * claim.weight(key))
    needed = state.used(key) + denied.total()
    return f" from {quota.limit:,} to at least {needed:,} {unit_of(key)}" if needed > quota.limit else ""
