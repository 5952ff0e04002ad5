"""`fleetkeeper doctor`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetkeeper.cli.errors import Failed
from fleetkeeper.cli.files import read_file
from fleetkeeper.cli.login import Subscription, machine_defaults, read_targets, with_azure
from fleetkeeper.cli.output import AsJson, counted, emit_json, note, say, styled, table
from fleetkeeper.common.errors import Refused

if TYPE_CHECKING:
    from fleetkeeper.adoption.doctor import Report, SetReport
    from fleetkeeper.adoption.findings import Finding
    from fleetkeeper.compute.scale_set.terminal import TerminalCompute
    from fleetkeeper.config import Pool

_DEFAULT_FILE = "fleet.yaml"
_STYLES = {"problem": "bold red", "warning": "yellow", "note": "dim"}
_COLUMNS = (
    "scale set", "mode", "upgrades", "size", "spot", ">capacity", ">vms", ">stale", ">failed", ">stopped",
    ">models", "quota (vCPUs)",
)  # fmt: skip


def doctor(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TARGET]...",
            help="A resource group, GROUP/SET, GROUP/CLUSTER, an id, or a configuration file. "
            f"By default {_DEFAULT_FILE}.",
        ),
    ] = None,
    subscription: Subscription = None,
    as_json: AsJson = False,
) -> None:
    """Find Azure settings that conflict with Fleetkeeper, and say how to fix them. Needs no deployment."""
    from fleetkeeper.adoption.doctor import Report, diagnose
    from fleetkeeper.adoption.starter import NO_SCALE_SET_NEEDED
    from fleetkeeper.adoption.targets import EmptyGroup, find_sets

    if not targets and not Path(_DEFAULT_FILE).exists():
        raise Refused(
            f"Name a resource group, a scale set or a configuration; there is no {_DEFAULT_FILE} here."
        )
    files = [text for text in targets or [_DEFAULT_FILE] if _is_file(text)]
    pools = _pools(files)
    configured = [entry.ref for pool in pools.values() if not pool.machines for entry in pool.scale_sets]
    named = read_targets([text for text in targets or () if text not in files], subscription)

    async def examine(azure: "TerminalCompute") -> "Report":
        return await diagnose(azure, await find_sets(azure, [*configured, *named]), pools, os.environ)

    try:
        report = with_azure(examine)
    except EmptyGroup as empty:
        if files or len(named) > 1:
            raise
        note(f"{empty} {NO_SCALE_SET_NEEDED}")
        report = Report(ok=True, scale_sets=[], sources=[], advice=())
    (emit_json if as_json else _show)(report)
    if not report.ok:
        raise Failed("Fix each problem before Fleetkeeper grows or manages that set.")


def _is_file(text: str) -> bool:
    return text == "-" or text.lower().endswith((".yaml", ".yml", ".json"))


def _pools(files: Sequence[str]) -> dict[str, "Pool"]:
    from fleetkeeper.config.document import MAX_BYTES
    from fleetkeeper.config.parse import parse_config

    if len(files) > 1:
        raise Refused("Give one configuration file at a time.")
    pools = parse_config(read_file(Path(files[0]), MAX_BYTES)).pools if files else {}
    return {name: _with_place(pool) for name, pool in pools.items()}


def _with_place(pool: "Pool") -> "Pool":
    """Fill in the deployment's group and subnet, where the pool has machines and names none."""
    if pool.machines is None:
        return pool
    return pool.model_copy(update={"machines": pool.machines.with_defaults(*machine_defaults())})


def _show(report: "Report") -> None:
    names = [found.name.lower() for found in report.scale_sets]
    labels = [s.name if names.count(s.name.lower()) == 1 else s.id for s in report.scale_sets]
    if labels:
        table(_COLUMNS, map(_row, labels, report.scale_sets))
    for label, found in zip(labels, report.scale_sets, strict=True):
        _section(label, found.findings)
    for machines in report.machines:
        _section(f"Machines of pool {machines.pool}", machines.findings, machines.answer)
    for source in report.sources:
        _section(f"Demand of pool {source.pool}", source.findings, source.answer)
    _section("Terraform", report.advice)
    troubled = sum(any(f.severity == "problem" for f in s.findings) for s in report.scale_sets)
    failing = sum(any(f.severity == "problem" for f in s.findings) for s in report.sources)
    sources = f" The demand of {counted(failing, 'pool')} cannot be read." if failing else ""
    if labels:
        say()
        say(f"{counted(len(labels), 'scale set')} examined, {troubled or 'none'} with a problem.{sources}")


def _row(label: str, s: "SetReport") -> Sequence[object]:
    models = s.models and "-".join(map(str, sorted({s.models.at_least, s.models.at_most})))
    quotas = ", ".join(f"{usage.name} {usage.used}/{usage.limit}" for usage in s.quotas)
    size = f"Mix of {', '.join(s.mix)}" if s.mix else s.size
    size = f"{size} ({counted(s.gpus, 'GPU')})" if s.gpus else size
    kind = (s.orchestration, s.upgrade_policy, size, s.eviction_policy)
    return (label, *kind, s.capacity, s.vms, s.stale, s.failed, s.stopped, models, quotas or None)


def _section(title: str, findings: Sequence["Finding"], answer: str | None = None) -> None:
    if findings or answer:
        say()
        say(title, style="bold")
    if answer:
        say("  ", styled("ok".ljust(9), "green"), answer)
    for finding in findings:
        say("  ", styled(finding.severity.ljust(9), _STYLES[finding.severity]), finding.text)
        first, *others = finding.fix.split("\n")
        say(" " * 11, styled("Fix: ", "bold"), first)
        for line in others:
            say(" " * 16, line)
