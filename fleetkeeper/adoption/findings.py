"""What would fight Fleetkeeper on a scale set, or hold it back, each with its fix."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from fleetkeeper.adoption.survey import Survey
from fleetkeeper.config import Pool
from fleetkeeper.config.set_ids import az_vmss
from fleetkeeper.core.cloud import Failure, Usage
from fleetkeeper.core.model_history import MODEL_LIMIT, NEAR_LIMIT
from fleetkeeper.core.node.node import Node

Severity = Literal["problem", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("problem", "warning", "note")

_SETS = "Microsoft.Compute/virtualMachineScaleSets"
OBSERVE_ACTIONS = (f"{_SETS}/read", f"{_SETS}/virtualMachines/read")
MANAGE_ACTIONS = (
    f"{_SETS}/write",
    f"{_SETS}/manualUpgrade/action",
    f"{_SETS}/reimage/action",
    f"{_SETS}/delete/action",
    "Microsoft.Compute/locations/operations/read",
)
_VMS = "Microsoft.Compute/virtualMachines"
FLEXIBLE_ACTIONS = (f"{_VMS}/read", f"{_VMS}/write", f"{_VMS}/reimage/action")
PARKING_ACTIONS = (f"{_SETS}/deallocate/action", f"{_SETS}/start/action")


class Finding(Struct, frozen=True):
    severity: Severity
    """A `problem` must be fixed before the set is handed over."""
    check: str
    text: str
    fix: str


TERRAFORM = (
    Finding(
        "note",
        "terraform_instances",
        "If Terraform defines these sets, each apply resets their size, which may delete busy VMs.",
        "Add `lifecycle { ignore_changes = [instances] }` to each scale set.",
    ),
    Finding(
        "note",
        "terraform_reimage",
        "Terraform's azurerm provider upgrades and reimages busy VMs itself, even under a manual policy.",
        "In the provider's `features`, under `virtual_machine_scale_set`, set "
        "`roll_instances_when_required` and `reimage_on_manual_upgrade` to false.",
    ),
)


def examine(survey: Survey, pool: Pool | None) -> list[Finding]:
    """Worst first. Without a pool, the set is judged as if Fleetkeeper were to manage it."""
    found = [
        *_other_owners(survey, pool),
        *_automation(survey),
        *_room(survey, pool),
        *_flexible(survey, pool),
        *_parking(survey, pool),
        *_models(survey),
        *_rights(survey, pool),
        *of_any_set(survey, pool),
    ]
    return worst_first(found)


def of_any_set(survey: Survey, pool: Pool | None) -> list[Finding]:
    """The findings that a node pool of AKS can have too."""
    return [*_quotas(survey, pool), *_features(survey), *_vms(survey, pool), *_gaps(survey)]


def worst_first(found: Iterable[Finding]) -> list[Finding]:
    return sorted(found, key=lambda finding: SEVERITIES.index(finding.severity))


def unreadable(what: str, failure: Failure, severity: Severity = "problem") -> Finding:
    return Finding(severity, "unreadable", f"Cannot read {what}: {explain(failure)}", remedy(failure))


def explain(failure: Failure) -> str:
    return f"{failure.message} ({failure.code})"


def remedy(failure: Failure) -> str:
    if failure.kind == "auth":
        return "Ask for the Reader role there." if failure.status == 403 else "Sign in with `az login`."
    if failure.status == 404:
        return "Check the name and the subscription."
    return "Try again later."


def _update(survey: Survey, options: str) -> str:
    return f"{az_vmss('update', survey.ref)} {options}"


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _some(nodes: Sequence[Node]) -> str:
    return first_few([node.vm.name for node in nodes])


def _other_owners(survey: Survey, pool: Pool | None) -> Iterator[Finding]:
    if owner := survey.spec.owner:
        fix = f"Leave it in observe mode, or create a set for Fleetkeeper that {owner} does not know."
        if owner == "AKS":
            fix = f"Let AKS make the changes, by listing its node pool instead: {survey.ref.node_pool_above}"
        yield Finding(
            "note" if pool and pool.mode == "observe" else "problem",
            "owner",
            f"{owner} runs this set and decides its VMs' fate, so Fleetkeeper refuses to manage it.",
            fix,
        )
    if survey.autoscale:
        disable = f"az monitor autoscale update --ids {shlex.quote(survey.autoscale)} --enabled false"
        if pool and not pool.owns_size:
            text = "Azure autoscale sizes this set. When it scales in, it may delete a busy VM."
            yield Finding("warning", "autoscale", text, f"Give the pool a demand of its own, and: {disable}")
        else:
            text = "Azure autoscale also sizes this set: each would undo the other, and it deletes busy VMs."
            yield Finding("problem", "autoscale", text, f"Use `demand: {{type: external}}`, or: {disable}")


def _automation(survey: Survey) -> Iterator[Finding]:
    policies = survey.policies
    if policies.try_and_restore:
        text = "Try & Restore brings evicted VMs back, so each eviction could be replaced twice."
        yield Finding("problem", "try_and_restore", text, _update(survey, "--enable-spot-restore false"))
    if policies.upgrade_mode != "Manual":
        text = f"The upgrade policy is {policies.upgrade_mode}: a new model restarts VMs in mid-job."
        yield Finding(
            "problem", "automatic_upgrades", text, _update(survey, "--set upgradePolicy.mode=Manual")
        )
    if policies.automatic_os_upgrades:
        text = "Automatic OS image upgrades replace VMs' disks in mid-job."
        option = "--set upgradePolicy.automaticOSUpgradePolicy.enableAutomaticOSUpgrade=false"
        yield Finding("problem", "automatic_os_upgrades", text, _update(survey, option))
    if policies.automatic_repairs:
        text = "Automatic repairs replace a VM that fails its health probe, be it busy or being reimaged."
        yield Finding(
            "problem", "automatic_repairs", text, _update(survey, "--enable-automatic-repairs false")
        )
    if policies.overprovision:
        text = "Overprovisioning starts spare VMs and deletes them again; one may have taken a job by then."
        yield Finding("problem", "overprovision", text, _update(survey, "--set overprovision=false"))


def _max_nodes(survey: Survey, pool: Pool | None) -> int | None:
    entry = pool.find_set(survey.ref.key) if pool else None
    caps = [cap for cap in (pool.max_nodes, entry.max_nodes) if cap is not None] if pool and entry else []
    return min(caps, default=None)


def _room(survey: Survey, pool: Pool | None) -> Iterator[Finding]:
    spec, most = survey.spec, _max_nodes(survey, pool)
    if spec.capacity is None:
        yield Finding(
            "note" if pool and not pool.owns_size else "problem",
            "no_profile",
            "This Flexible set has no VM profile, so nothing can grow it.",
            "Use `demand: {type: external}`, or create a set that has a size and an image.",
        )
    if spec.ceiling <= 200:
        yield Finding(
            "note" if most is not None and most <= spec.ceiling else "warning",
            "ceiling",
            f"A single placement group holds this set to {spec.ceiling} VMs.",
            f"To go beyond, and it cannot be undone: {_update(survey, '--set singlePlacementGroup=false')}",
        )


def _quotas(survey: Survey, pool: Pool | None) -> Iterator[Finding]:
    spec, most = survey.spec, _max_nodes(survey, pool)
    wanted = 1 if most is None else min(most, spec.ceiling) - len(survey.nodes)
    families = {size.family.lower() for size in survey.sizes}

    def room(usage: Usage) -> int:
        """In the smallest VMs that draw on it."""
        drawing = [size for size in survey.sizes if size.family.lower() == usage.name.lower()] or survey.sizes
        return max(0, usage.limit - usage.used) // max(1, min((size.cpus for size in drawing), default=1))

    # An instance mix turns to another of its families when one is full.
    in_families = sum(room(usage) for usage in survey.quotas if usage.name.lower() in families)
    for usage in survey.quotas:
        fits = room(usage)
        if (in_families if usage.name.lower() in families else fits) < wanted:
            short = "" if most is None else f"; max_nodes allows {wanted} more"
            yield Finding(
                "warning",
                "quota",
                f"The quota {usage.name} is at {usage.used} of {usage.limit} vCPUs, "
                f"with room for {fits} more of these VMs{short}.",
                f"Ask for more in {spec.region}, or give the pool a set that draws on another quota.",
            )


def _flexible(survey: Survey, pool: Pool | None) -> Iterator[Finding]:
    ref, option = survey.ref, "storageProfile.osDisk.deleteOption"
    severity: Severity = "warning" if pool and pool.mode != "manage" else "problem"
    leak = "each reimage or delete leaves the old OS disk behind, and you go on paying for it"
    if survey.spec.flexible and survey.spec.profile.get(option, "").lower() == "detach":
        fix = _update(survey, f"--set virtualMachineProfile.{option}=Delete")
        yield Finding(severity, "leaked_disks", f"The set's delete option is Detach: {leak}.", fix)
    if survey.detaching:
        vm = shlex.join(["--subscription", ref.subscription, "-g", ref.group, "-n", survey.detaching[0]])
        yield Finding(
            severity,
            "leaked_vm_disks",
            f"The delete option of {first_few(survey.detaching)} is Detach: {leak}.",
            f"For each: az vm update {vm} --set {option}=Delete",
        )
    if survey.standby_pool:
        yield Finding(
            "warning",
            "standby_pool",
            "A standby pool feeds this set. Fleetkeeper leaves its VMs alone and does not count them in "
            "max_nodes or cost, though they use quota, and one that runs may take a job.",
            "Keep workers from starting on a VM until it has left the pool, or: "
            f"az resource delete --ids {shlex.quote(survey.standby_pool)}",
        )


def _parking(survey: Survey, pool: Pool | None) -> Iterator[Finding]:
    if pool and pool.park_for is not None and survey.spec.ephemeral:
        yield Finding(
            "warning",
            "cannot_park",
            "Its OS disks are ephemeral, so its VMs cannot be parked. Idle ones are deleted.",
            "Use managed OS disks, or keep `spare_nodes` running.",
        )


def _features(survey: Survey) -> Iterator[Finding]:
    for namespace, name in survey.missing_features:
        yield Finding(
            "warning" if survey.policies.publishes_notices else "note",
            "feature",
            f"The subscription has not registered {namespace}/{name}, so Event Grid gives no notice of "
            "evictions. Only FLEETKEEPER_MAINTENANCE_EVENTS needs it.",
            f"az feature register --subscription {survey.ref.subscription} "
            f"--namespace {namespace} --name {name}",
        )


def _models(survey: Survey) -> Iterator[Finding]:
    models = survey.models
    if models and models.at_most >= NEAR_LIMIT:
        count = f"{models.at_least}" + (f" to {models.at_most}" if models.at_most > models.at_least else "")
        yield Finding(
            "problem" if models.at_least >= MODEL_LIMIT else "warning",
            "model_limit",
            f"{count} models are in use. At {MODEL_LIMIT}, Azure refuses every change to the set.",
            "Hold back model changes until stale VMs are reimaged: `mode: manage` does that between jobs.",
        )
    if protected := [n for n in survey.nodes if n.vm.protected_from_actions]:
        stale = [node for node in protected if node.stale]
        pins = "pin an old model" if stale else "will pin their model when it changes"
        first = (stale or protected)[0].vm.instance_id
        option = f"--instance-id {shlex.quote(first)} --protect-from-scale-set-actions false"
        yield Finding(
            "problem" if stale else "warning",
            "protected",
            f"VMs protected from scale set actions {pins}: {_some(stale or protected)}.",
            f"For each: {_update(survey, option)}",
        )
    if survey.spec.profile.get("storageProfile.imageReference.version", "").lower() == "latest":
        yield Finding(
            "note",
            "latest_image",
            "The image version is `latest`. A new image then makes no new model, and no VM turns stale.",
            "Name a version in the set, or give the pool a `max_age`.",
        )
    if survey.spec.flexible and (untagged := [n for n in survey.nodes if n.vm.profile_time is None]):
        yield Finding(
            "warning",
            "untagged",
            f"VMs with no VirtualMachineProfileTimeCreated tag always count as current: {_some(untagged)}.",
            "Keep whatever tags your VMs from replacing all their tags, and replace these VMs.",
        )


def _vms(survey: Survey, pool: Pool | None) -> Iterator[Finding]:
    if failed := [node for node in survey.nodes if node.vm.provisioning == "failed"]:
        codes = ", ".join(sorted({node.vm.failure_code or "no code" for node in failed}))
        yield Finding(
            "warning",
            "failed_vms",
            f"VMs read Failed ({codes}): {_some(failed)}.",
            "Mend the cause. `mode: manage` replaces those that do not run, and leaves those that do.",
        )
    stopped = [node for node in survey.nodes if node.stopped and node not in failed]
    if pool and pool.park_for is not None:  # Only the app's own records tell a parked VM from a stopped one.
        stopped = [node for node in stopped if node.vm.power == "stopped"]
    if stopped:
        yield Finding(
            "warning",
            "stopped_vms",
            f"Stopped VMs hold quota, and `mode: manage` deletes them and their disks: {_some(stopped)}.",
            "To keep one, run `fleetkeeper node hold` on it while the pool is in observe mode.",
        )


def _rights(survey: Survey, pool: Pool | None) -> Iterator[Finding]:
    needed = (*OBSERVE_ACTIONS, *MANAGE_ACTIONS, *(FLEXIBLE_ACTIONS if survey.spec.flexible else ()))
    needed += PARKING_ACTIONS if pool and pool.park_for is not None else ()
    groups = "FLEETKEEPER_FLEXIBLE_GROUPS" if survey.spec.flexible else "FLEETKEEPER_MANAGED_GROUPS"
    return missing_rights(survey, pool, needed, groups, survey.ref.group)


def missing_rights(
    survey: Survey, pool: Pool | None, needed: Sequence[str], option: str, entry: str
) -> Iterator[Finding]:
    """The deployment grants the actions that are `needed` once `entry` is in that `option`."""
    if survey.grants is None:
        return
    missing = [action for action in needed if not any(grant.allows(action) for grant in survey.grants)]
    if missing:
        yield Finding(
            "warning" if pool and pool.mode != "observe" else "note",
            "rights",
            f"This login lacks rights that managing the set takes: {', '.join(missing)}.",
            f"Give them to the app's own identity: add {entry} to `azd env set {option}`, then "
            "have an Owner of the subscription run `azd up`.",
        )


def _gaps(survey: Survey) -> Iterator[Finding]:
    severities: dict[str, Severity] = {"VMs": "problem", "autoscale settings": "warning"}
    for part, failure in survey.gaps.items():
        yield unreadable(f"its {part}", failure, severities.get(part, "note"))
