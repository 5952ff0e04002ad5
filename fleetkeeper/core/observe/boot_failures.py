"""Takes in the failures that VMs' boot scripts have reported, so that none waits for `boot_timeout`."""

from fleetkeeper.config import Pool
from fleetkeeper.core.cloud import Failure
from fleetkeeper.core.node.lifecycle import BootScriptFailed, apply
from fleetkeeper.core.node.states import Booting, Unwatched
from fleetkeeper.core.snapshot import PoolSnapshot

BOOT_FAILED = "BootFailed"
"""The code of such a failure."""


def take_boot_failures(snapshot: PoolSnapshot, pool: Pool, now: float) -> None:
    """Give up on each such node, back off its set, and suspect the model that it booted.

    The whole set waits, because a script that fails on one size of VM would fail on the next.
    """
    for node in [node for node in snapshot.nodes.values() if node.incarnation.boot_failure]:
        if not isinstance(node.health, Booting | Unwatched):
            continue
        snapshot.nodes[node.id] = apply(node, BootScriptFailed(node.booting_since or node.born_at))
        failure = Failure("provisioning", BOOT_FAILED, node.incarnation.boot_failure)
        state = snapshot.sets[node.set_key].failed("boot", failure, now, pool.retry_interval)
        is_on_latest_model = node.model == state.models.latest.id
        snapshot.sets[node.set_key] = state.suspecting_model() if is_on_latest_model else state
        snapshot.note_change(pool, now, "failed", failure.message, [node])
