"""The report that `fleetkeeper doctor` gives: a summary and findings for each scale set."""

import asyncio
from collections.abc import Mapping, Sequence

from msgspec import Struct

from fleetkeeper.adoption import findings, node_pools
from fleetkeeper.adoption.findings import Finding
from fleetkeeper.adoption.market import read_market
from fleetkeeper.adoption.name_clashes import name_clashes
from fleetkeeper.adoption.survey import Survey, Surveyor
from fleetkeeper.compute.scale_set.terminal import TerminalCompute
from fleetkeeper.config import Pool
from fleetkeeper.config.machines import Machines
from fleetkeeper.config.set_ids import SetRef
from fleetkeeper.control.ports import AzureError, SourceError
from fleetkeeper.core.cloud import Failure, Usage
from fleetkeeper.core.size_choice import NoSizeFits
from fleetkeeper.core.status import ModelRange
from fleetkeeper.sources.probe import AppOnly, probe
from fleetkeeper.sources.secrets import MissingSetting


class SetReport(Struct, frozen=True, kw_only=True):
    """None stands for what could not be read, or does not apply."""

    name: str
    id: str
    orchestration: str | None = None
    upgrade_policy: str | None = None
    size: str | None = None
    mix: tuple[str, ...] = ()
    gpus: int = 0
    """Of one VM."""
    eviction_policy: str | None = None
    """Set for spot VMs only."""
    capacity: int | None = None
    vms: int | None = None
    stale: int | None = None
    failed: int | None = None
    stopped: int | None = None
    models: ModelRange | None = None
    quotas: list[Usage] = []
    findings: list[Finding]


class SourceReport(Struct, frozen=True):
    """What one pool's source of demand, or of machines, had to say."""

    pool: str
    answer: str | None
    findings: list[Finding]


class Report(Struct, frozen=True):
    ok: bool
    """No finding is a problem."""
    scale_sets: list[SetReport]
    sources: list[SourceReport]
    advice: tuple[Finding, ...]
    machines: list[SourceReport] = []


async def diagnose(
    azure: TerminalCompute, refs: Sequence[SetRef], pools: Mapping[str, Pool], settings: Mapping[str, str]
) -> Report:
    pool_of = {entry.ref.key: pool for pool in pools.values() for entry in pool.scale_sets}
    surveys = await Surveyor(azure).survey_all(refs)
    read = [found for found in surveys if isinstance(found, Survey)]
    sets = [
        _set_report(ref, found, pool_of.get(ref.key), read) for ref, found in zip(refs, surveys, strict=True)
    ]
    probed = await asyncio.gather(*(_source_report(name, pool, settings) for name, pool in pools.items()))
    sources = [report for report in probed if report.answer or report.findings]
    machines = [
        await _machines_report(azure, name, pool.machines) for name, pool in pools.items() if pool.machines
    ]
    found = [f for report in sets for f in report.findings]
    found += [f for report in (*sources, *machines) for f in report.findings]
    advice: tuple[Finding, ...] = findings.TERRAFORM if not all(ref.cluster for ref in refs) else ()
    advice += (node_pools.TERRAFORM,) if any(ref.cluster for ref in refs) else ()
    return Report(all(f.severity != "problem" for f in found), sets, sources, advice, machines)


def _set_report(ref: SetRef, survey: Survey | Failure, pool: Pool | None, read: list[Survey]) -> SetReport:
    if isinstance(survey, Failure):
        return SetReport(name=ref.name, id=ref.id, findings=[findings.unreadable("the scale set", survey)])
    spec, nodes, listed = survey.spec, survey.nodes, "VMs" not in survey.gaps
    siblings = [other for other in read if other is not survey and pool and pool.find_set(other.ref.key)]
    examine = node_pools.examine if ref.cluster else findings.examine
    return SetReport(
        name=ref.name,
        id=ref.id,
        orchestration=survey.kind,
        upgrade_policy=None if ref.cluster else survey.policies.upgrade_mode,
        size=spec.size or None,
        mix=spec.mix,
        gpus=max((size.gpus for size in survey.sizes), default=0),
        eviction_policy=_eviction_policy(survey) if spec.spot else None,
        capacity=spec.capacity,
        vms=len(nodes) if listed else None,
        stale=sum(node.stale for node in nodes) if listed else None,
        failed=sum(node.vm.provisioning == "failed" for node in nodes) if listed else None,
        stopped=sum(n.stopped and n.vm.provisioning != "failed" for n in nodes) if listed else None,
        models=survey.models,
        quotas=survey.quotas,
        findings=findings.worst_first([*examine(survey, pool), *name_clashes(survey, pool, siblings)]),
    )


def _eviction_policy(survey: Survey) -> str:
    if survey.cluster:
        return survey.cluster.node_pool(survey.ref).scale_set_eviction_policy or "Delete"
    return survey.spec.profile.get("evictionPolicy", "Deallocate")


async def _machines_report(azure: TerminalCompute, name: str, machines: Machines) -> SourceReport:
    def finding(severity: findings.Severity, check: str, text: str, fix: str) -> SourceReport:
        return SourceReport(name, None, [Finding(severity, check, text, fix)])

    if not (machines.resource_group and machines.subnet):
        text = "No deployment with a group and a network for machines was found, so no size was checked."
        return finding(
            "note", "machines_unchecked", text, "Run `azd up`, and then this command in its folder."
        )
    try:
        market = await read_market(azure, machines)
        choices = market.choices(machines)
    except AzureError as error:
        return SourceReport(name, None, [findings.unreadable("the subnet, sizes or quotas", error.failure)])
    except NoSizeFits as problem:
        return finding("problem", "machines_size", "No size fits the pool.", str(problem))
    room = market.room_for(choices)
    if room.total == 0 and room.tightest:
        fix = f"Ask Azure to raise the quota {room.tightest.name} in {market.region}."
        return finding("problem", "machines_quota", "The quotas leave room for no VM.", fix)
    sizes = findings.first_few(list(dict.fromkeys(choice.size for choice in choices)))
    count = "" if room.total is None else f" The quotas leave room for {room.total:,} more at once."
    return SourceReport(name, f"In {market.region}, its VMs can be {sizes}.{count}", [])


async def _source_report(name: str, pool: Pool, settings: Mapping[str, str]) -> SourceReport:
    if pool.demand.type == "queue":
        text = f"The queue {pool.demand.name} was not checked, because only the app's identity reads it."
        fix = "Once deployed, `fleetkeeper why` says if it cannot be read."
        return SourceReport(name, None, [Finding("note", "source_unchecked", text, fix)])
    try:
        return SourceReport(name, await probe(pool, settings), [])
    except AppOnly as error:
        fix = "Once deployed, `fleetkeeper why` says if it cannot be read."
        return SourceReport(name, None, [Finding("note", "source_unchecked", str(error), fix)])
    except MissingSetting as error:
        fix = "To check the source from here, put the secret in this shell's environment under that name."
        return SourceReport(name, None, [Finding("warning", "source_unchecked", str(error), fix)])
    except SourceError as error:
        fix = "Check the pool's `demand`. If only the app can reach it, see `fleetkeeper status` instead."
        return SourceReport(name, None, [Finding("problem", "source", str(error), fix)])
