"""What `why` says of a rollout."""

from collections.abc import Iterator

from fleetkeeper.common.durations import format_duration
from fleetkeeper.common.wording import counted
from fleetkeeper.core.backoff import Backoff
from fleetkeeper.core.model_changes import summary_of
from fleetkeeper.core.model_history import MODEL_LIMIT
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.plan.proposals import Why
from fleetkeeper.core.plan.troubles import quoted
from fleetkeeper.core.plan.view import PoolView, SetPlan

CANARIES = 3
"""How many nodes may try a model before one of them has proved it."""


def explain(view: PoolView, scale_set: SetPlan, nodes: list[Node]) -> Iterator[Why]:
    """Explain the set's rollout. `nodes` include all its nodes that are stale or whose disk is in doubt."""
    label = scale_set.label
    # An upgrade whose reimage was refused leaves a VM that reads current on its old disk.
    old = [node for node in nodes if node.stale or (node.needs_wipe and not scale_set.can_reimage)]
    if old and scale_set.models_to_free:
        text = (
            f"{label} has up to {scale_set.models.at_most} models (versions of its image and settings) "
            f"in use. Azure refuses changes at {MODEL_LIMIT}."
        )
        yield Why("near_model_limit", text, scale_set)
    if old:
        yield _why_old_nodes_remain(view, scale_set, old)
    unconfirmed = sum(node.incarnation.disk in ("needs_second_wipe", "presumed_wiped") for node in nodes)
    if unconfirmed:
        text = (
            f"Azure did not say whether it reimaged {counted(unconfirmed, 'node[s]')} of {label}. "
            "To be safe, each is reimaged a second time."
        )
        yield Why("reimage_unconfirmed", text, scale_set)


def _why_old_nodes_remain(view: PoolView, scale_set: SetPlan, old: list[Node]) -> Why:
    """Say why nodes are still on an old model. A cause that no setting would mend is named first."""
    pool = view.pool
    start = counted(len(old), f"node[s] of {scale_set.label} [is|are] on an old image")
    change = summary_of(scale_set.state.models.latest)
    start += f" (latest change: {change})." if change else "."
    if not scale_set.can_upgrade and scale_set.limit_blocks_deletes:
        text = f"{start} Azure refuses to update these VMs, and at its model limit also to delete them."
        help = "Drain an old VM, and delete it with `az vm delete`."
        return Why("cannot_upgrade", text, scale_set, help=help)
    if pool.busy == "always":
        return Why(
            "busy_always",
            f"{start} That will stay so, because under busy: always no running VM is disturbed.",
            scale_set,
        )
    if pool.mode == "grow":
        return Why("mode", f"{start} That will stay so, because mode grow never reimages.", scale_set)
    if not scale_set.can_upgrade and not pool.owns_size:
        text = f"{start} Azure refuses to update these VMs, and this pool deletes nothing."
        return Why("cannot_upgrade", text, scale_set)
    if scale_set.halted:
        text = f"{start} The rollout is halted, so no more are updated until a VM comes up on the new image."
        return Why("halted", text, scale_set)
    return Why("rollout", " ".join([start, *_holdouts(view, scale_set, old)]), scale_set)


def _holdouts(view: PoolView, scale_set: SetPlan, old: list[Node]) -> Iterator[str]:
    if not scale_set.state.models.latest.proven:
        yield f"At most {CANARIES} are updated first, to test the new image."
    working = [
        (node.report.since, node.vm.name, node.report.load.job)
        for node in old
        if node.report and not node.idle
    ]
    if working:
        since, name, job = min(working)
        yield f"{name} has been running {job or 'a job'} for {format_duration(view.now - since)}."
    protected = len([node for node in old if node.vm.protected_from_actions])
    if protected:
        yield counted(protected, "cannot be updated, because of instance protection in Azure.")
    unheard = sum(node.stale for node in scale_set.in_phase("unheard"))
    if unheard:
        yield counted(unheard, "[has|have] not checked in, and so [counts|count] as busy.")


def reimages_fail(scale_set: SetPlan, backoff: Backoff) -> Why:
    text = f"Reimaging on {scale_set.label} failed {quoted(backoff.failure)}."
    return Why("reimage_backoff", text, scale_set, backoff.retry_at, failure=backoff.failure.kind)


def blocked_by_dead_nodes(view: PoolView, holders: list[Node], budget: int) -> Iterator[Why]:
    """Say so if the rollout has stopped because every slot is held by a reimaged node that never came back.

    Such a node keeps its slot, so that a flaky image cannot take every node.
    """
    dead = [node for node in holders if node.phase == "lost" and node.booting_since is not None]
    if view.pool.owns_size or len(dead) < budget:
        return
    name = dead[0].vm.name
    text = (
        f"The rollout has stopped, because {counted(len(dead), 'reimaged node[s]')} did not come back, "
        f"and max_unavailable is {view.pool.max_unavailable}."
    )
    help = f"Reimage the node again, or go on without it with `fleetkeeper node hold {name}`."
    scale_set = view.sets[dead[0].set_key]
    yield Why("rollout_stopped", text, scale_set, help=help, command=f"fleetkeeper node reimage {name}")
