"""Says how to get a scale set off an image on which no VM comes up."""

import shlex

from fleetkeeper.config.set_ids import SetRef, az_vmss
from fleetkeeper.core.model_history import ModelHistory
from fleetkeeper.core.why_codes import AFTER_A_WORKING_IMAGE


def bad_image_advice(ref: SetRef, models: ModelHistory) -> str | None:
    """Return None where nothing more exact can be said than the usual advice."""
    if ref.is_machines:
        how = "Set a working image, or the last good one, under `machines` in the pool's configuration."
    elif not ref.cluster and (settings := _earlier_image(models)):
        command = f"{az_vmss('update', ref)} --set {shlex.join(settings)}"
        how = f"Give the scale set a working image in Azure. To go back to the one before, run `{command}`."
    else:
        return None
    return f"{how} {AFTER_A_WORKING_IMAGE}"


def _earlier_image(models: ModelHistory) -> list[str]:
    """Return the settings that undo the latest change, if only the image changed and it worked before."""
    *earlier, latest = models.entries
    if not earlier or not earlier[-1].proven:
        return []
    if not all("imageReference" in change.path and change.old and change.new for change in latest.changes):
        return []
    return [f"virtualMachineProfile.{change.path}={change.old}" for change in latest.changes]
