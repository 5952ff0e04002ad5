"""Why a node can be closed, and what follows from each reason. One table says it all."""

from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    # The client imports this module, and starts much sooner without the configuration's models.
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
    "hold": Rule(None, "out", "An operator is holding it for inspection."),
    "drain": Rule(None, "out", "An operator is draining it."),
    # This reimage stands in for a removal that Azure refuses.
    "model_limit": Rule(
        "reimage", "out", "Azure refuses to delete it while ten models are in use, so it is updated first."
    ),
    # The node holds no work, is about to lose it, or cannot go on as it is.
    "force_remove": Rule("remove", "out", "An operator asked for its removal, whatever it is running."),
    "not_running": Rule("remove", "out", "The VM is not running."),
    "evicted": Rule(None, "out", "Azure gave notice of an eviction."),
    "remove": Rule("remove", "out", "An operator asked for its removal.", may_interrupt=True),
    "parked_stale": Rule("remove", "out", "It is parked, and is on an old image or older than max_age."),
    "park_for": Rule("remove", "out", "It has been parked for as long as park_for allows."),
    "parked_in_the_way": Rule(
        "remove", "out", "It is parked, and takes up room that another kind of VM needs."
    ),
    "cannot_reimage": Rule(
        "remove",
        "out",
        "It needs a fresh disk, so it is deleted, and new work gets a new VM.",
        may_interrupt=True,
    ),
    "reimage": Rule("reimage", "returning", "An operator asked for a reimage.", may_interrupt=True),
    "boot_failed": Rule("remove", "out", "Its boot script failed."),
    "boot_timeout": Rule("remove", "out", "It did not come up, or did not report, within boot_timeout."),
    "lost": Rule("remove", "out", "It stopped reporting, and has not come back."),
    # There is no point in mending a node that is being replaced.
    "dearer_set": Rule("remove", "replaced", "A cheaper VM can take over."),
    "cannot_upgrade": Rule(
        "remove",
        "replaced",
        "It is on an old image, and Azure cannot update it, so it is replaced.",
        may_interrupt=True,
    ),
    # Only a new VM is sure to get the newest image behind `latest`, so an old node is not just reimaged.
    "max_age": Rule("remove", "replaced", "It is older than max_age.", may_interrupt=True),
    "sick": Rule("reimage", "returning", "It fails work that other nodes finish."),
    "max_jobs": Rule(
        "reimage", "returning", "It has run as many jobs as max_jobs allows.", may_interrupt=True
    ),
    "maintenance": Rule(None, "returning", "Azure gave notice of a reboot or redeploy."),
    # There is no point in refreshing a node that is not needed.
    "scale_in": Rule("remove", "surplus", "It is no longer needed."),
    "park": Rule("park", "surplus", "It is idle, so it is parked until there is work."),
    "stale_model": Rule("reimage", "refreshing", "It is on an old image.", may_interrupt=True),
}
"""The rows are in order of precedence: where a node has several reasons to be closed, the earliest wins."""

_RULES_WITHOUT_LAUNCHES: dict[Reason, Rule] = RULES | {
    "max_age": RULES["max_age"]._replace(action="reimage", standing="refreshing")
}
"""The rules for a pool that someone else sizes. Such a pool cannot replace an old node, so it reimages it."""

_RANKS = {reason: rank for rank, reason in enumerate(RULES)}


def rule_for(reason: Reason, pool: "Pool") -> Rule:
    return (RULES if pool.owns_size else _RULES_WITHOUT_LAUNCHES)[reason]


def action_for(reason: Reason | None, pool: "Pool") -> Action | None:
    """Return what is to become of a node that is closed for this reason. An open node has no reason."""
    return None if reason is None else rule_for(reason, pool).action


def standing_of(reason: Reason | None, pool: "Pool") -> Standing | None:
    return None if reason is None else rule_for(reason, pool).standing


def stronger(one: Reason | None, other: Reason) -> Reason:
    """Return whichever of the two reasons takes precedence."""
    return one if one is not None and _RANKS[one] <= _RANKS[other] else other
