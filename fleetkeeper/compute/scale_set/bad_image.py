"""Says how to get a scale set off an image on which no VM comes up."""

import shlex

from fleetkeeper.config.set_ids import SetRef, az_vmss
from fleetkeeper.core.model_history import ModelHistory


def way_back(ref: SetRef, models: ModelHistory) -> str | None:
    """Return None unless a command can put the image from before back."""
    settings = _earlier_image(models)
    if not settings:
        return None
    command = f"{az_vmss('update', ref)} --set {shlex.join(settings)}"
    return f"Give the scale set a working image in Azure. To go back to the one before, run `{command}`."


def _earlier_image(models: ModelHistory) -> list[str]:
    """Return the settings that undo the latest change, if only the image changed and it worked before."""
    *earlier, latest = models.entries
    if not earlier or not earlier[-1].proven:
        return []
    if not all("imageReference" in change.path and change.old and change.new for change in latest.changes):
        return []
    return [f"virtualMachineProfile.{change.path}={change.old}" for change in latest.changes]
