"""Explains what is wrong with a pool as it stands, before anything is planned."""

from collections import Counter
from collections.abc import Iterator

from fleetkeeper.common.durations import format_duration
from fleetkeeper.common.wording import counted
from fleetkeeper.core.backoff import Backoff
from fleetkeeper.core.cloud import Failure
from fleetkeeper.core.nouns import quota_title
from fleetkeeper.core.observe.boot_failures import BOOT_FAILED
from fleetkeeper.core.plan.parking import cannot_park
from fleetkeeper.core.plan.proposals import Proposals, Why
from fleetkeeper.core.plan.silent_vms import silent_vms
from fleetkeeper.core.plan.view import OfferingPlan, PoolView, SetPlan
from fleetkeeper.core.quota import Quota, region_of, unit_of
from fleetkeeper.core.why_codes import AFTER_A_WORKING_IMAGE

_PUSH_AGAIN = "Check that the program which reports waiting jobs is running, and that its key is valid."
_NO_SPOT = "SpotFeatureNotEnabled"
_DO_WITHOUT_SPOT = (
    "This kind of subscription has no spot VMs. Let the pool use regular ones (under machines, spot: never), "
    "or move to a pay-as-you-go subscription."
)


def quoted(failure: Failure) -> str:
    """Return Azure's own code and message in brackets, for the end of a sentence."""
    return f"({failure.code}: {failure.message.rstrip('.')})"


def troubles(view: PoolView) -> Proposals:
    found = list(_pool_troubles(view))
    for scale_set in view.sets.values():
        found += _set_troubles(view, scale_set)
        found += _node_troubles(view, scale_set)
    return Proposals(why=[*found, *silent_vms(view)])


def _pool_troubles(view: PoolView) -> Iterator[Why]:
    demand = view.demand
    if demand.problem:
        text = f"{demand.problem.rstrip('.')}. Until that changes, the pool stays at its present size."
        yield Why("source", text, help=_PUSH_AGAIN if view.pool.demand.type == "push" else None)
    yield from (Why(f"scheduler_refuses_{n}", text) for n, text in enumerate(demand.refusals))
    yield from (Why(f"remark_{n}", text) for n, text in enumerate(demand.remarks))
    yield from (Why(f"sick_{n}", text) for n, text in enumerate(demand.sick.values()))
    yield from (Why(f"unmatched_{n}", each.text) for n, each in enumerate(demand.unmatched))
    for number, each in enumerate(demand.job_troubles):
        yield Why(f"{each.code}_{number}", each.text, help=each.help, command=each.command, job=each.job)
    if view.floor_offerings == ("",) and all(each.readable for each in view.sets.values()):
        yield Why("no_spot_set", "min_nodes is not kept: min_nodes_on is spot, and the pool has no spot VMs.")
    if view.snapshot.memory.all_nodes_silent:
        text = (
            "Every node stopped reporting at once. That points to the network or to Fleetkeeper, "
            "so no node is counted as lost yet."
        )
        yield Why("all_silent", text)


def _set_troubles(view: PoolView, scale_set: SetPlan) -> Iterator[Why]:
    label, read_backoff = scale_set.label, scale_set.state.backoffs.get("read")
    if why := why_set_cannot_grow(scale_set):
        yield why
    keeps_getting_404 = read_backoff and read_backoff.failure.status == 404 and read_backoff.streak > 1
    if keeps_getting_404 and not scale_set.nodes:
        text = f"Azure keeps saying that {label} does not exist, so it counts as empty."
        yield Why("gone", text, scale_set)
    if why := _why_boot_script_failed(scale_set):
        yield why
    elif scale_set.halted:
        boot_failures = (offering.last_failure("boot") for offering in view.offerings_of(scale_set))
        boot = next(filter(None, boot_failures), None)
        if boot:
            text = (
                f"No VM has come up on the new image of {label}. The latest failure: {boot.failure.message}"
            )
            advice = view.snapshot.ledgers[scale_set.key].bad_image_advice(scale_set.state)
            help = f"{advice} {AFTER_A_WORKING_IMAGE}" if advice else None
            yield Why("boot_failure", text, scale_set, help=help)
    if scale_set.state.spec and (refusal := scale_set.state.spec.leftovers.refusal):
        text = (
            "Fleetkeeper cannot look for network cards, addresses or disks that outlive their VMs "
            f"{quoted(refusal)}. Any such part is still paid for."
        )
        yield Why("leftovers_unknown", text, scale_set, failure=refusal.kind)
    if why := cannot_park(view, scale_set):
        yield why
    if scale_set.overdue:
        text = f"An Azure operation on {label} is taking too long. New VMs go elsewhere where they can."
        yield Why("stuck", text, scale_set)


def _why_boot_script_failed(scale_set: SetPlan) -> Why | None:
    """Return the last failure of a boot script, until a later VM has come up or the model has changed."""
    backoff = scale_set.state.backoffs.get("boot")
    if backoff is None or backoff.failure.code != BOOT_FAILED:
        return None
    if backoff.at < scale_set.state.models.latest.at:
        return None
    return Why("boot_script", backoff.failure.message, scale_set)


def why_set_cannot_grow(scale_set: SetPlan) -> Why | None:
    """Return the trouble that keeps all launches from the set, if any. `limits` acts on this same answer."""
    label = scale_set.label
    if read_backoff := scale_set.state.backoffs.get("read"):
        failure = read_backoff.failure
        text = f"{label} cannot be read {quoted(failure)}, so Fleetkeeper makes no changes to it."
        return Why("unreadable", text, scale_set, read_backoff.retry_at, failure=failure.kind)
    if hands_off := scale_set.hands_off:
        return Why(hands_off.code, hands_off.text, scale_set, help=hands_off.help)
    if scale_set.is_stuck:
        text = f"{label} cannot grow until {scale_set.estimate.launch_waits_for}. That is taking too long."
        return Why("stuck", text, scale_set)
    return None


def why_growth_failed(offering: OfferingPlan, backoff: Backoff) -> Why:
    if backoff.failure.code == BOOT_FAILED:
        text = f"{offering.scale_set.label} waits before it tries another VM, since the last did not boot."
        return Why("boot_backoff", text, offering.scale_set, backoff.retry_at)
    text = f"{offering.label} failed to grow {quoted(backoff.failure)}."
    help = _DO_WITHOUT_SPOT if _NO_SPOT in backoff.failure.code else None
    return Why("backoff", text, offering.scale_set, backoff.retry_at, help, failure=backoff.failure.kind)


def why_out_of_quota(offering: OfferingPlan, limit: Quota, next_try: float | None) -> Why:
    amount = counted(limit.limit, "node[s]" if limit.step else unit_of(limit.name))
    title, region = quota_title(limit.name), region_of(offering.scale_set.place)
    text = f"{offering.label} cannot grow past Azure's quota of {amount} for {title} in {region}."
    if limit.is_guess:
        text += " That figure is a guess: it is as much as Azure has allowed so far."
    return Why("quota", text, offering.scale_set, next_try, quota=limit.name)


def _node_troubles(view: PoolView, scale_set: SetPlan) -> Iterator[Why]:
    pool, label = view.pool, scale_set.label
    phases = Counter({phase: len(nodes) for phase, nodes in scale_set.by_phase.items()})
    lost = [node for node in scale_set.in_phase("lost") if not node.boot_script_failed]
    if lost and all(node.report is None for node in lost):
        text = counted(len(lost), f"VM[s] of {label} did not come up, or did not report,")
        yield Why("lost", f"{text} within {format_duration(pool.boot_timeout)}.", scale_set)
    elif lost:
        text = counted(len(lost), f"node[s] of {label} [has|have] not reported")
        help = "They are kept, since they may still be working. To have them deleted, set remove_lost_after."
        if pool.has_scheduler:
            help = "Each is deleted once its scheduler shows that it runs no work."
        elif pool.remove_lost_after:
            help = f"Each is deleted after {format_duration(pool.remove_lost_after)} (remove_lost_after)."
        yield Why("lost", f"{text} for {format_duration(pool.lost_after)} or more.", scale_set, help=help)
    if phases["unheard"]:
        text = counted(
            phases["unheard"], f"node[s] of {label} [has|have] never reported, and [counts|count] as busy."
        )
        yield Why("unheard", text, scale_set)
    if phases["stopped"] and (pool.mode != "manage" or not pool.owns_size):
        text = counted(
            phases["stopped"], f"VM[s] of {label} [is|are] not running, and this pool deletes nothing."
        )
        yield Why("stopped", text, scale_set)
    failed = 0
    if not pool.reports:
        failed = sum(node.vm.provisioning == "failed" for node in scale_set.in_phase("ready", "closed"))
    if failed:
        text = counted(
            failed, f"VM[s] of {label} [is|are] marked Failed by Azure, but still [counts|count] as ready."
        )
        yield Why("failed_vms", text, scale_set)
    quiet = scale_set.in_phase("lost", "unheard", "booting")
    running = [node for node in quiet if pool.reports and node.vm.provisioning != "creating"]
    clashing = len(view.snapshot.namesakes(running))
    if clashing:
        text = counted(
            clashing,
            f"silent node[s] of {label} [shares|share] a name with another, and [is|are] left alone.",
        )
        yield Why("name_clash", text, scale_set)
