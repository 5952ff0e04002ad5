"""One row for each thing that `why` can say: how serious it is, what it explains, and what to do about it."""

import re
from typing import Literal, NamedTuple

from fleetkeeper.core.cloud import FailureKind
from fleetkeeper.core.status import Severity

Explains = Literal["waiting", "shortage", "other"]
"""`waiting` keeps work waiting even in a pool that is not short. `shortage` says why a pool is short."""
Cause = Literal["silence", "ceiling", "azure_error", "other"]


class Advice(NamedTuple):
    needs_person: bool
    """Whether the trouble lasts until a person acts."""
    text: str
    """This may name `{source}`, which is the pool's scheduler or queue."""
    command: str
    """This may name `{pool}`, `{set}`, and `{enough}`, which is the ceiling that would end the shortage."""


class WhyCode(NamedTuple):
    severity: Severity | None
    """With None, this is a warning only where `core.condition` finds that it has done harm."""
    label: str
    advice: Advice
    """The step that finds the trouble may give a more exact text or command."""
    explains: Explains = "other"
    cause: Cause = "other"
    alerts: bool = False
    """Whether this code makes the alert on stuck pools fire."""
    follows_halt: bool = False
    """Whether a bad image causes this too, so that it needs no warning of its own beside a halted rollout."""


_APPLY = "fleetkeeper config apply fleet.yaml"
_DOCTOR = "fleetkeeper doctor"
_HISTORY = "fleetkeeper history {pool}"
_MODELS = "fleetkeeper models {pool}/{set}"
_NODES = "fleetkeeper nodes {pool}"
_WATCH = "fleetkeeper why {pool} --watch"


def _act(text: str, command: str) -> Advice:
    return Advice(True, text, command)


def _wait(text: str, command: str = _WATCH) -> Advice:
    return Advice(False, text, command)


_CHECK_WORKERS = _act(
    "Check that the VMs run a worker or the agent, can reach Fleetkeeper, and have a valid key or token.",
    _NODES,
)
_FIX_BOOT = _act(
    "Fix the step that failed. Check the set-up script, the image and the VM's internet access.", _HISTORY
)
AFTER_A_WORKING_IMAGE = (
    "The rollout then goes on by itself. `fleetkeeper models` only lists what changed, and who changed it."
)
_FIX_IMAGE = _act(
    f"Set a working image, or the last good one, wherever this one was set. {AFTER_A_WORKING_IMAGE}", _MODELS
)
_READ_OUTPUT = _act("Read the output of its tasks.", "fleetkeeper jobs list")
_RETRIED = _wait("Fleetkeeper keeps trying. If the error lasts, look at Azure's activity log.", _HISTORY)
_ADD_A_SIZE = "To get nodes sooner, let the pool use another VM size, another zone or regular VMs."

FAILURE_ADVICE: dict[FailureKind, Advice] = {
    "quota": _act(
        "Ask Azure to raise the quota. If it is one VM family's quota, a size of another family also helps. "
        "Fleetkeeper notices a raised quota at its next try.",
        "fleetkeeper quota",
    ),
    "capacity": _wait(f"Azure is out of these VMs for now, and Fleetkeeper keeps trying. {_ADD_A_SIZE}"),
    "sku_unavailable": _act("Azure does not offer this VM size here. Choose another size or zone.", _DOCTOR),
    "spot_price": _wait(f"The spot price is above your maximum. Fleetkeeper keeps trying. {_ADD_A_SIZE}"),
    "model_limit": _wait(
        "Azure allows ten versions of the image and settings at once. Change neither until some are freed.",
        _MODELS,
    ),
    "throttled": _wait(
        "Azure is rate-limiting this subscription, and Fleetkeeper waits for as long as Azure asks. "
        "If this keeps happening, find out what else calls Azure in the subscription."
    ),
    "conflict": _wait("Something else was changing the same VMs. Fleetkeeper tries again."),
    "network_limit": _act("Free some IP addresses in the subnet, or use a larger subnet.", _DOCTOR),
    "provisioning": _act("New VMs fail during set-up. Check their image and boot script.", _HISTORY),
    "auth": _act("Give Fleetkeeper's managed identity the role that it lacks on these VMs.", _DOCTOR),
    "config": _act("Correct the setting or the id that Azure's message names.", _DOCTOR),
    "transient": _RETRIED,
    "unknown": _RETRIED,
}
"""Where a trouble comes from an error of Azure's, this advice replaces that of the trouble's row."""

FAILURE_LABELS: dict[FailureKind, str] = {
    "quota": "Out of quota",
    "capacity": "Azure is out of stock",
    "sku_unavailable": "VM size not offered",
    "spot_price": "Spot price too high",
    "model_limit": "At the model limit",
    "throttled": "Rate-limited",
    "network_limit": "Out of IP addresses",
    "provisioning": "New VMs do not start",
    "auth": "Permission denied",
}
"""These kinds of error say more than the label of the trouble's row does, and so replace it."""

UNLISTED = WhyCode("warning", "Needs attention", _act("See what led to this.", _HISTORY))
"""A code that has no row is a warning, so that a new kind of trouble cannot pass for a steady pool."""

WHY_CODES: dict[str, WhyCode] = {
    # These are troubles. Where two rows have one severity, the earlier one is shown.
    "all_silent": WhyCode("critical", "All nodes silent", _CHECK_WORKERS, "waiting", "silence", alerts=True),
    "unreadable": WhyCode("critical", "Cannot read from Azure", _RETRIED, "waiting", "azure_error"),
    "gone": WhyCode(
        "critical",
        "Missing in Azure",
        _act("Create it again in Azure, or take it out of the configuration.", _DOCTOR),
        alerts=True,
    ),
    "rollout_stopped": WhyCode(
        "critical",
        "Rollout stopped",
        _act("Reimage the nodes that did not come back, or set them aside.", _NODES + " --phase lost"),
        alerts=True,
    ),
    "boot_script": WhyCode("warning", "Boot script failed", _FIX_BOOT),
    "source": WhyCode(
        "warning",
        "Cannot see the queue",
        _act(
            "Check that {source} is up, that Fleetkeeper can reach it, and that Fleetkeeper's credential for "
            "it is valid. Fleetkeeper carries on by itself once it can see the queue again.",
            _WATCH,
        ),
        "waiting",
    ),
    "scheduler_refuses": WhyCode(
        "warning",
        "Scheduler refuses changes",
        _act(
            "Until this works, no node is updated or deleted. Check that the credential may make changes.",
            _WATCH,
        ),
    ),
    "unfit": WhyCode(
        "warning",
        "Work fits no size",
        _act("Give the pool a VM size that is large enough, or make the work ask for less.", _APPLY),
        "waiting",
    ),
    "unmatched": WhyCode(
        "warning",
        "Work fits no pool",
        _act(
            "Correct what the work asks for, or configure a pool that offers it.", "fleetkeeper config show"
        ),
    ),
    "unknown_size": WhyCode(
        "warning",
        "VM size unknown",
        _act(
            "Set cpus and memory_gb in the configuration, or let Fleetkeeper read Azure's VM sizes.", _DOCTOR
        ),
        "waiting",
    ),
    "silent_vm": WhyCode(
        "warning",
        "Silent VMs kept",
        _act("Check whether any work is still running there. If none is, delete the VM.", _NODES),
    ),
    "unheard": WhyCode("warning", "Nodes not reporting", _CHECK_WORKERS, "waiting", "silence"),
    "sick": WhyCode(
        "warning",
        "Nodes failing work",
        _wait("Such a node gets no more work, and is reimaged if the pool's mode is manage.", _NODES),
    ),
    "stopped": WhyCode(
        "warning",
        "VMs not running",
        _act("Delete or start them in Azure, or let the pool manage its size.", _NODES + " --phase stopped"),
    ),
    "name_clash": WhyCode(
        "warning",
        "Node names clash",
        _act("Give the VMs names that differ, or have them check in by vmId or as SET:NAME.", _DOCTOR),
        "waiting",
        "silence",
    ),
    "stuck": WhyCode(
        "warning",
        "Stuck in Azure",
        _act("Find the operation that has not ended in Azure's activity log.", _HISTORY),
        "shortage",
        alerts=True,
    ),
    "passed_over": WhyCode(
        "warning",
        "Room left unused",
        _act("Ask the scheduler why the work waits, and give the pool's nodes what it asks for.", _NODES),
        "waiting",
    ),
    "too_small": WhyCode(
        "warning",
        "VM sizes too small",
        _act("Add a scale set that has only the larger size.", _APPLY),
        "shortage",
    ),
    "leftovers_unknown": WhyCode("warning", "Leftovers not swept", FAILURE_ADVICE["auth"]),
    "failed_vms": WhyCode(
        "warning",
        "VMs in state Failed",
        _act("Set busy: check-in, so that only nodes that work are counted.", _APPLY),
    ),
    "owned": WhyCode(
        "warning", "Managed by something else", _act("Take it out of the pool.", _APPLY), "shortage"
    ),
    "own_autoscaler": WhyCode(
        "warning", "Another autoscaler is on", _act("Turn the other autoscaler off.", _DOCTOR), "shortage"
    ),
    "not_scalable": WhyCode(
        "warning", "Node pool left alone", _act("Use a node pool that can be scaled.", _DOCTOR), "shortage"
    ),
    "cluster_stopped": WhyCode("warning", "Cluster stopped", _act("Start it in Azure.", _DOCTOR), "shortage"),
    "no_profile": WhyCode(
        "warning",
        "Cannot create VMs",
        _act("Correct that in Azure, or in the pool's configuration.", _DOCTOR),
        "shortage",
    ),
    "near_model_limit": WhyCode(
        "warning",
        "Near the model limit",
        _wait("Do not change the image or its settings again until the old nodes are updated.", _MODELS),
    ),
    "cannot_upgrade": WhyCode(
        "warning",
        "Cannot update nodes",
        _act("Replace these VMs with whatever sizes the pool.", _MODELS),
    ),
    "cannot_park": WhyCode(
        "warning", "Cannot park", _act("Take park_for out of the pool's configuration.", _APPLY)
    ),
    "no_spot_set": WhyCode(
        "warning", "No spot VMs", _act("Give the pool spot VMs, or take out min_nodes_on.", _APPLY)
    ),
    "busy_counts_as_free": WhyCode(
        "warning", "Busy VMs count as free", _act("Have the nodes check in.", _APPLY)
    ),
    # The pool's figures show these as lost nodes, a halted rollout, a live error or old data.
    "lost": WhyCode(
        None,
        "Nodes lost",
        _wait("Lost nodes no longer count, so others take their place.", _NODES + " --phase lost"),
        "shortage",
        "silence",
        follows_halt=True,
    ),
    "halted": WhyCode(None, "Rollout halted", _FIX_IMAGE, follows_halt=True),
    "boot_failure": WhyCode(None, "New image does not start", _FIX_IMAGE),
    "boot_backoff": WhyCode(None, "Boot script failed", _FIX_BOOT, "shortage", follows_halt=True),
    "bad_model": WhyCode(None, "New image does not start", _FIX_IMAGE, "shortage", follows_halt=True),
    "backoff": WhyCode(None, "Azure gave no VMs", _RETRIED, "shortage", "azure_error"),
    "reimage_backoff": WhyCode(None, "Reimage failed", _RETRIED, cause="azure_error"),
    "remove_backoff": WhyCode(None, "Delete failed", _RETRIED, cause="azure_error"),
    "park_backoff": WhyCode(None, "Parking failed", _RETRIED, cause="azure_error"),
    "azure_error": WhyCode(None, "Azure error", _RETRIED, cause="azure_error"),
    "old_data": WhyCode(
        None,
        "Old data",
        _act(
            "Check that the function app is running, and look for errors in its log and its failed messages.",
            "fleetkeeper poison list",
        ),
    ),
    # The batch job that has one of these troubles gives its own advice.
    "failing_tasks": WhyCode(None, "A job keeps failing", _READ_OUTPUT),
    "failed_tasks": WhyCode(None, "A job has failed tasks", _READ_OUTPUT),
    # A limit is trouble only when it leaves the pool short.
    "max_nodes": WhyCode(
        None,
        "At max_nodes",
        _act(
            "Raise max_nodes in the configuration, or just for a while.",
            "fleetkeeper override {pool} --max-nodes {enough} --for 2h",
        ),
        "shortage",
        "ceiling",
    ),
    "set_max_nodes": WhyCode(
        None,
        "At max_nodes",
        _act(
            "Raise that max_nodes in the configuration, or just for a while.",
            "fleetkeeper override {pool} --scale-set {set} --max-nodes {enough} --for 2h",
        ),
        "shortage",
        "ceiling",
    ),
    "max_hourly_cost": WhyCode(
        None,
        "At max_hourly_cost",
        _act("Raise max_hourly_cost in the configuration.", _APPLY),
        "shortage",
        "ceiling",
    ),
    "azure_ceiling": WhyCode(
        None, "At Azure's size limit", _act("Add another scale set or node pool.", _APPLY), "shortage"
    ),
    "quota": WhyCode(None, "Out of quota", FAILURE_ADVICE["quota"], "shortage"),
    "rate_limit": WhyCode(None, "Rate-limited", FAILURE_ADVICE["throttled"], "shortage"),
    "draining": WhyCode(
        None,
        "Being drained",
        _act("If the nodes are still needed, cancel the drain.", "fleetkeeper drain {pool} --cancel"),
        "shortage",
    ),
    "unknown_size_of_pool": WhyCode(
        None, "Not read yet", _wait("Fleetkeeper adds nodes once Azure has answered."), "shortage"
    ),
    "paused": WhyCode(
        None, "Paused", _act("Resume the pool once it is safe to.", "fleetkeeper resume {pool}"), "shortage"
    ),
    "short": WhyCode(None, "Short of nodes", _wait("Fleetkeeper adds nodes as soon as it can."), "shortage"),
    # These are routine.
    "observe": WhyCode(
        None, "Observing", _act("To let Fleetkeeper act, set mode: grow or manage.", _APPLY), "shortage"
    ),
    "waiting": WhyCode(None, "About to grow", _wait("The nodes are added after that wait."), "shortage"),
    "cluster_upgrade": WhyCode(
        None, "Cluster upgrade", _wait("Fleetkeeper carries on after the upgrade."), "shortage"
    ),
    "remark": WhyCode(None, "Note", _wait("This is for your information.")),
    "rollout": WhyCode(None, "Updating nodes", _wait("Each node is updated between jobs.", _MODELS)),
    "reimage_unconfirmed": WhyCode(None, "Reimage unconfirmed", _wait("Fleetkeeper sees to this.", _NODES)),
    "busy_always": WhyCode(
        None,
        "Old image kept",
        _act(
            "Set busy: check-in and have the nodes check in, or busy: never if work may be cut off.", _APPLY
        ),
    ),
    "mode": WhyCode(None, "Old image kept", _act("Set mode: manage.", _APPLY)),
    "cannot_shrink": WhyCode(None, "Spare nodes kept", _act("Let the pool delete idle nodes.", _APPLY)),
}

_NUMBER = re.compile(r"_\d+$")


def unnumbered(code: str) -> str:
    """Strip the number that tells apart several explanations of one kind, as in `remark_2`."""
    return _NUMBER.sub("", code)


def row_of(code: str) -> WhyCode:
    return WHY_CODES.get(unnumbered(code), UNLISTED)
