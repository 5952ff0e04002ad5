"""`fleetkeeper status`: every pool and scale set at a glance."""

from typing import Annotated

import typer
from rich.text import Text

from fleetkeeper.cli.client import connect
from fleetkeeper.cli.moments import ago
from fleetkeeper.cli.output import AsJson, say, styled, table
from fleetkeeper.cli.warnings import STYLES, condition, say_troubles
from fleetkeeper.cli.watch import Watch, present
from fleetkeeper.common.wording import listed, money
from fleetkeeper.core.condition import worst_first
from fleetkeeper.core.status import ModelRange, PoolStatus, SetStatus, Status

_FIGURES = (">wanted", ">ready", ">busy", ">coming", ">short", ">waiting", ">cost/h")

OptionalPool = Annotated[
    str | None, typer.Argument(metavar="[POOL]", help="By default, every pool.", show_default=False)
]


def status(pool: OptionalPool = None, as_json: AsJson = False, watch: Watch = False) -> None:
    """Say whether the fleet is healthy and what to do, and show each pool, those in trouble first."""
    client = connect()
    present(lambda: client.status(pool), _render, as_json, watch)


def model_count(models: ModelRange) -> str:
    return str(models.at_most) if models.at_least == models.at_most else f"{models.at_least}-{models.at_most}"


def _render(reply: Status) -> None:
    say(reply.verdict.text, style=f"bold {STYLES[reply.verdict.severity]}")
    if not reply.pools:
        return
    say(reply.verdict.totals.text)
    if reply.limited_to is not None:
        say(f"Your key may see only {listed(reply.limited_to)}.", style="dim")
    say()
    pools = worst_first(reply.pools)
    for name, pool in pools.items():
        say_troubles(name, pool, reply.now)
    say()
    table(
        ["pool", "condition", "mode", "serves", *_FIGURES],
        [_pool_row(name, pool) for name, pool in pools.items()],
    )
    say()
    table(
        ["vms from", "size", ">nodes", ">old image", ">models", "phases", "last error"],
        [
            _set_row(f"{name}/{label}", entry, reply.now)
            for name, pool in pools.items()
            for label, entry in pool.scale_sets.items()
        ],
    )


def _pool_row(name: str, pool: PoolStatus) -> tuple[object, ...]:
    return (
        styled(name, "bold"),
        condition(pool),
        styled("paused", "yellow") if pool.paused else pool.mode,
        pool.serves,
        "?" if pool.queue_unknown else pool.wanted,
        pool.ready,
        pool.busy,
        pool.upcoming,
        styled(pool.short, "red" if pool.short else ""),
        "?" if pool.queue_unknown else pool.waiting,
        None if pool.hourly_cost is None else money(pool.hourly_cost, pool.currency),
    )


def _set_row(name: str, entry: SetStatus, now: str) -> tuple[object, ...]:
    phases = ", ".join(f"{count} {phase}" for phase, count in entry.phases.items() if count)
    is_near_model_limit = entry.has_model_limit and entry.models.at_most >= 8
    return (
        name,
        f"{entry.size.replace('Standard_', '')}{' spot' if entry.spot else ''}" or None,
        entry.nodes,
        styled(entry.stale, "yellow" if entry.stale else ""),
        styled(model_count(entry.models), "red" if is_near_model_limit else ""),
        phases or None,
        _trouble(entry, now),
    )


def _trouble(entry: SetStatus, now: str) -> Text | None:
    parts = [styled("rollout halted", "red")] if entry.halted else []
    if error := entry.last_error:
        text = f"{error.kind}: {error.code}"
        past = f"{text} (past, {ago(error.at or error.retry_at, now)})"
        parts.append(styled(text, "red") if error.live else styled(past, "dim"))
    return Text("; ").join(parts) if parts else None
