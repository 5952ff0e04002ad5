"""Why a node can be closed, and what follows from each reason. One table says it all."""

from typing import Literal, NamedTuple

from fleetkeeper.config import Pool

Action = Literal["reimage", "remove", "park", "start"]

Reason = Literal[
    "hold",
    "drain",
    "model_limit",
    "force_remove",
    "not_running",
    "evicted",
    "remove",
    "parked_stale",
    "park_for",
    "parked_in_the_way",
    "cannot_reimage",
    "reimage",
    "boot_failed",
    "boot_timeout",
    "lost",
    "dearer_set",
    "cannot_upgrade",
    "max_age",
    "sick",
    "max_jobs",
    "maintenance",
    "scale_in",
    "park",
    "stale_model",
]

Standing = Literal["out", "returning", "surplus", "replaced", "refreshing"]
"""How a closed node counts toward its pool's size.

- `out`: the node is going or is kept aside, so another must take its place.
- `returning`: the node will soon be back, so it counts as on its way.
- `surplus`: no work needs the node. It is reopened if some does.
- `replaced`: a new VM takes over from the node. It is reopened if no new VM can be had.
- `refreshing`: the node needs a disruption slot within `max_unavailable` before it is reimaged.
"""


class Rule(NamedTuple):
    action: Action | None
    """What is done to the node once that is safe. With None, the node is kept."""
    standing: Standing
    sentence: str
    may_interrupt: bool = False
    """Whether `drain_timeout` ends the work on a node that is closed for this reason."""


RULES: dict[Reason, Rule] = {
    # An operator said to keep the node, whatever else is true of it.
    "hold": Rule(None, "out", "An operator is holding it."),
    "drain": Rule(None, "out", "An operator is draining it."),
    # This reimage stands in for a removal that Azure refuses.
    "model_limit": Rule(
        "reimage", "out", "Azure refuses to delete it at the limit of ten models, so it is upgraded first."
    ),
    # The node holds no work, is about to lose it, or cannot go on as it is.
    "force_remove": Rule("remove", "out", "An operator asked for its removal, whatever it is running."),
    "not_running": Rule("remove", "out", "The VM is not running."),
    "evicted": Rule(None, "out", "Azure gave notice of an eviction."),
    "remove": Rule("remove", "out", "An operator asked for its removal.", may_interrupt=True),
    "parked_stale": Rule("remove", "out", "Parked on an old model, or older than max_age."),
    "park_for": Rule("remove", "out", "Parked for park_for."),
    "parked_in_the_way": Rule("remove", "out", "Parked, and in the way of work that it cannot serve."),
    "cannot_reimage": Rule(
        "remove",
        "out",
        "It needs a new disk, in a set that cannot reimage its VMs, so it is replaced.",
        may_interrupt=True,
    ),
    "reimage": Rule("reimage", "returning", "An operator asked for a reimage.", may_interrupt=True),
    "boot_failed": Rule("remove", "out", "Its boot script failed."),
    "boot_timeout": Rule("remove", "out", "Did not come up, or did not report, within boot_timeout."),
    "lost": Rule("remove", "out", "Silent for too long."),
    # There is no point in mending a node that is being replaced.
    "dearer_set": Rule("remove", "replaced", "A cheaper scale set can take over."),
    "cannot_upgrade": Rule(
        "remove",
        "replaced",
        "On an old model, in a set that cannot upgrade its VMs, so it is replaced.",
        may_interrupt=True,
    ),
    # Only a new VM is sure to get the newest image behind `latest`, so an old node is not just reimaged.
    "max_age": Rule("remove", "replaced", "Older than max_age.", may_interrupt=True),
    "sick": Rule("reimage", "returning", "It fails work that other nodes finish."),
    "max_jobs": Rule("reimage", "returning", "Has run max_jobs jobs.", may_interrupt=True),
    "maintenance": Rule(None, "returning", "Azure gave notice of a reboot or redeploy."),
    # There is no point in refreshing a node that is not needed.
    "scale_in": Rule("remove", "surplus", "No longer needed."),
    "park": Rule("park", "surplus", "Idle, so it is parked until there is work."),
    "stale_model": Rule("reimage", "refreshing", "On an old model.", may_interrupt=True),
}
"""The rows are in order of precedence: where a node has several reasons to be closed, the earliest wins."""

_RULES_WITHOUT_LAUNCHES: dict[Reason, Rule] = RULES | {
    "max_age": RULES["max_age"]._replace(action="reimage", standing="refreshing")
}
"""The rules for a pool that someone else sizes. Such a pool cannot replace an old node, so it reimages it."""

_RANKS = {reason: rank for rank, reason in enumerate(RULES)}


def rule_for(reason: Reason, pool: Pool) -> Rule:
    return (RULES if pool.owns_size else _RULES_WITHOUT_LAUNCHES)[reason]


def action_for(reason: Reason | None, pool: Pool) -> Action | None:
    """Return what is to become of a node that is closed for this reason. An open node has no reason."""
    return None if reason is None else rule_for(reason, pool).action


def standing_of(reason: Reason | None, pool: Pool) -> Standing | None:
    return None if reason is None else rule_for(reason, pool).standing


def stronger(one: Reason | None, other: Reason) -> Reason:
    """Return whichever of the two reasons takes precedence."""
    return one if one is not None and _RANKS[one] <= _RANKS[other] else other
