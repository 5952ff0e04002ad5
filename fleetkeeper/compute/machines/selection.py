"""Keeps a pool's choice of sizes current, without reading quotas and prices for every listing."""

from collections.abc import Sequence

from msgspec.structs import replace

from fleetkeeper.common.errors import Refused
from fleetkeeper.compute.machines.deployment import Deployment
from fleetkeeper.compute.machines.names import model_hash
from fleetkeeper.config.sets import MachinesSet
from fleetkeeper.control.ports import AzureError, Deferred
from fleetkeeper.core.cloud import Choice, Failure, Selection, Vm
from fleetkeeper.core.sets import SetState

_GOOD_FOR = 900.0
"""This is also how long a family whose quota was raised from nothing may go unused."""
_NEEDS_A_PERSON = ("auth", "config")
_WITHDRAWN_KEPT_FOR = 1800.0
"""A launch may still be open for a size that has left the list, and its VMs must be counted."""


async def current_selection(
    deployment: Deployment,
    entry: MachinesSet,
    state: SetState,
    vms: Sequence[Vm],
) -> Selection:
    """Return the sizes to ask for, followed by those that are only still in use."""
    last = state.spec.selection if state.spec else None
    try:
        selection = await _kept_or_new(deployment, entry, state)
    except AzureError as error:
        if not vms or last is None or error.failure.kind not in _NEEDS_A_PERSON:
            raise
        # A set that cannot be read gets no deletes either, so its VMs would go on being paid for.
        selection = Selection(region=last.region, problem=error.failure.message)
    return replace(selection, choices=_with_withdrawn(selection, last, vms, deployment.now()))


async def _kept_or_new(deployment: Deployment, entry: MachinesSet, state: SetState) -> Selection:
    spec, now = state.spec, deployment.now()
    kept = spec.selection if spec and spec.profile_hash == model_hash(entry) else None
    if kept is not None and not await _is_outdated(deployment, kept, state):
        return kept
    try:
        return replace(await deployment.select(entry.machines), chosen_at=now)
    except Refused as refusal:
        raise AzureError(Failure("config", "NoPlaceForMachines", str(refusal))) from None
    except (AzureError, Deferred):
        # An old choice is better than none.
        if kept is None or kept.problem:
            raise
        return kept


async def _is_outdated(deployment: Deployment, selection: Selection, state: SetState) -> bool:
    if deployment.now() - selection.chosen_at >= _GOOD_FOR:
        return True
    if not selection.priced and await deployment.has_prices(selection.region):
        return True
    # A refusal may have shown that a family has no quota, and then another family should take its place.
    refusals = (each for each in state.backoffs.values() if each.failure.kind == "quota")
    return any(refusal.at >= selection.chosen_at for refusal in refusals)


def _with_withdrawn(
    selection: Selection, last: Selection | None, vms: Sequence[Vm], now: float
) -> tuple[Choice, ...]:
    """Return the selection's choices, then those that lately left it, then any other kind that a VM has."""
    choices = {choice.name: choice for choice in selection.choices if choice.withdrawn_at is None}
    for choice in last.choices if last else ():
        withdrawn_at = choice.withdrawn_at or now
        if now - withdrawn_at < _WITHDRAWN_KEPT_FOR:
            choices.setdefault(choice.name, replace(choice, withdrawn_at=withdrawn_at))
    for vm in vms:
        choices.setdefault(vm.offering, Choice(size=vm.size, spot=vm.spot, withdrawn_at=now))
    return tuple(choices.values())
