"""`fleetkeeper why`: what waits, what blocks it, when the next try is, and what would help."""

from typing import Annotated

import typer

from fleetkeeper.cli.client import Client, connect
from fleetkeeper.cli.moments import seconds_between, span, time_option
from fleetkeeper.cli.output import AsJson, counted, say, styled
from fleetkeeper.cli.warnings import say_explanation, say_troubles
from fleetkeeper.cli.watch import Watch, present
from fleetkeeper.common.errors import NotFound, Refused
from fleetkeeper.common.wording import listed
from fleetkeeper.core.condition import worst_first
from fleetkeeper.core.status import PoolStatus, Status
from fleetkeeper.formats.views import NodeDetail

Subject = Annotated[
    str | None,
    typer.Argument(metavar="[POOL|NODE]", help="By default, every pool.", show_default=False),
]
At = Annotated[str | None, time_option("Say why a pool's work waited at this time.")]


def why(subject: Subject = None, at: At = None, as_json: AsJson = False, watch: Watch = False) -> None:
    """Say why work is waiting in a pool, or what is happening to a node."""
    client = connect()
    if at is not None:
        if watch:
            raise Refused("--at shows one moment, so it does not go with --watch.")
        present(lambda: client.status(subject, at=at), _render_past, as_json, watch)
        return
    status = client.status()
    if subject is None or subject.strip().lower() in map(str.lower, status.pools):
        present(lambda: client.status(subject), _render_pools, as_json, watch)
    else:
        present(lambda: _node(client, subject, status), _render_node, as_json, watch)


def _node(client: Client, name: str, status: Status) -> NodeDetail:
    try:
        return client.node(name)
    except NotFound:
        if status.limited_to is not None:
            only = listed(status.limited_to)
            raise NotFound(f"Your key may see only {only}, and {name[:80]!r} is not found there.") from None
        pools = f"the pools are {', '.join(status.pools)}" if status.pools else "no pool is configured yet"
        raise NotFound(f"There is no pool or node {name[:80]!r}; {pools}.") from None


def _render_node(detail: NodeDetail) -> None:
    say(styled(detail.node.name, "bold"), f" ({detail.pool}/{detail.node.scale_set}): ", detail.why[0])
    for sentence in detail.why[1:]:
        say("  ", sentence)


def _render_past(status: Status) -> None:
    moment = status.now[:19].replace("T", " ")
    say(f"This is what `fleetkeeper why` said at {moment} UTC. The advice may no longer apply.", style="dim")
    _render_pools(status)


def _render_pools(status: Status) -> None:
    if not status.pools:
        say(status.verdict.text)
    for index, (name, pool) in enumerate(worst_first(status.pools).items()):
        if index:
            say()
        _render_pool(name, pool, status.now)


def _render_pool(name: str, pool: PoolStatus, now: str) -> None:
    say_troubles(name, pool, now)
    for entry in pool.why:
        if entry.severity is None:
            say_explanation(entry, now)
    if forecast := pool.forecast:
        spares = counted(forecast.spares, "spare node") if forecast.spares else "no spare nodes"
        say("  ", styled(f"Forecast: {spares}.", "cyan"), " ", forecast.text)
    say("  ", _figures(pool, now), style="dim")


def _figures(pool: PoolStatus, now: str) -> str:
    wanted = "" if pool.queue_unknown else f"{pool.wanted:,} wanted, "
    text = f"Nodes: {wanted}{pool.ready:,} ready, {pool.busy:,} busy, {pool.upcoming:,} coming."
    if pool.waiting and pool.waiting_since:
        text += f" The oldest {pool.work_noun} has waited {span(seconds_between(pool.waiting_since, now))}."
    return text
