"""What a failed create says beyond its own size."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from fleetkeeper.core.cloud import Choice, Failure, Usage
from fleetkeeper.core.quota import ADDRESSES

_ADDRESS_LIMIT_CODE = re.compile(r"PublicIP\w*(Limit|Count|Quota)", re.IGNORECASE)
_ADDRESS_LIMIT = re.compile(r"more than (\d{1,9}) ")
_NO_SPOT_CODE = re.compile(r"SpotFeatureNotEnabled", re.IGNORECASE)
_WRONG_FOR_EVERY_SIZE = re.compile(
    r"(Image|ResourceGroup)\w*NotFound|SubscriptionRegistration", re.IGNORECASE
)


def with_addresses_as_a_quota(failure: Failure) -> Failure:
    """Each VM takes one address, so their limit is planned with like a quota of vCPUs."""
    if not _ADDRESS_LIMIT_CODE.search(failure.code):
        return failure
    limit = _ADDRESS_LIMIT.search(failure.message)
    return replace(
        failure, kind="quota", usage=Usage(ADDRESSES, int(limit[1]), int(limit[1])) if limit else None
    )


def also_affected(failure: Failure, choices: Sequence[Choice]) -> list[Choice]:
    """Return the kinds of VM that would fail in the same way, and so are not worth a call each."""
    if _NO_SPOT_CODE.search(failure.code):
        return [choice for choice in choices if choice.spot]
    if failure.kind in ("auth", "network_limit", "throttled") or _WRONG_FOR_EVERY_SIZE.search(failure.code):
        return list(choices)
    return []
