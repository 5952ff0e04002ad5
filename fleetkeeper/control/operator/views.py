"""What an operator reads. All of it comes from storage, and none from Azure."""

import asyncio
from collections.abc import Callable
from itertools import chain

from msgspec.structs import replace

from fleetkeeper import __version__
from fleetkeeper.common.durations import format_time
from fleetkeeper.config import Pool
from fleetkeeper.control import past, status
from fleetkeeper.control.app import App
from fleetkeeper.control.concurrency import together
from fleetkeeper.control.marks import CHART_SPAN
from fleetkeeper.control.operator.lookup import label_of, locate_node
from fleetkeeper.control.store import history as stored_history
from fleetkeeper.control.store.fleet import Fleet
from fleetkeeper.control.store.nodes import list_nodes
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.plan.why_node import explain_node
from fleetkeeper.core.reasons import RULES
from fleetkeeper.core.status import Status
from fleetkeeper.core.verdict import verdict_on
from fleetkeeper.formats.access import Caller
from fleetkeeper.formats.views import FleetNodes, History, NodeDetail, Nodes, NodeView, Samples

Visible = Callable[[str], bool]
"""Whether the caller may see the pool of this name."""
_PHASES_IN_WORDS = {
    "unheard": "running, but has never reported",
    "lost": "lost: not reporting",
    "evicted": "being evicted by Azure",
    "stopped": "not running",
}


def _every_pool(_: str) -> bool:
    return True


async def nodes(app: App, pool: str) -> Nodes:
    return Nodes(await _nodes_of(app, *(await app.fleet.read()).find(pool)))


async def fleet_nodes(app: App, pool: str | None, visible: Visible) -> FleetNodes:
    """List the nodes of one pool, or of every pool that the caller may see."""
    pools = _chosen_pools(await app.fleet.read(), pool, visible)
    found = await together(_nodes_of(app, name, config) for name, config in pools.items())
    return FleetNodes(dict(zip(pools, found, strict=True)))


def _chosen_pools(fleet: Fleet, pool: str | None, visible: Visible) -> dict[str, Pool]:
    if pool:
        return dict([fleet.find(pool)])
    return {name: config for name, config in fleet.pools.items() if visible(name)}


async def _nodes_of(app: App, name: str, config: Pool) -> list[NodeView]:
    """List the pool's nodes in the order of its scale sets, and then of their numbers."""
    live = [node for node in await list_nodes(app, name) if not node.gone]
    live.sort(key=lambda node: (len(node.vm.name), node.vm.name))
    sets = {entry.ref.key: entry.label for entry in config.scale_sets}
    return [_view(node, label) for key, label in sets.items() for node in live if node.set_key == key]


async def node(app: App, pool: str | None, name: str, visible: Visible = _every_pool) -> NodeDetail:
    """One node and why it is as it is. Without `pool`, every pool is searched."""
    fleet = await app.fleet.read()
    pool, found = await locate_node(app, _chosen_pools(fleet, pool, visible), name)
    config = fleet.config.pools[pool]
    label = label_of(config, found)
    scale_set = (await status.pool_status(app, pool)).scale_sets.get(label)
    halted = scale_set is not None and scale_set.halted
    why = explain_node(found, config, app.now(), paused=fleet.is_paused(pool), halted=halted)
    return NodeDetail(pool=pool, node=_view(found, label), why=why)


async def status_for(app: App, caller: Caller, pool: str | None = None, at: str | None = None) -> Status:
    """Return the status of one pool or of all that the caller may see, now or at the time `at`."""
    fleet = await app.fleet.read()
    names = [fleet.find(pool)[0]] if pool else list(filter(caller.covers, fleet.pools))
    if at:
        moment = past.moment_of(app, "at", at)
        past.check_is_on_record(app, fleet, moment)
        pools = await past.pools_at(app, names, moment)
        reply = Status(now=format_time(moment), pools=pools, quotas=[], version=__version__)
    else:
        reply = await status.status(app)
        reply = replace(reply, pools={name: reply.pools[name] for name in names if name in reply.pools})
    if caller.pools is not None:
        subscriptions = {
            each.ref.subscription.lower() for name in names for each in fleet.pools[name].scale_sets
        }
        quotas = [
            replace(each, pools=tuple(filter(caller.covers, each.pools)))
            for each in reply.quotas
            if each.subscription.lower() in subscriptions
        ]
        reply = replace(reply, quotas=quotas)
    return replace(
        reply,
        verdict=verdict_on(reply.pools, caller.pools),
        limited_to=caller.pools,
        history_since=format_time(past.kept_since(app, fleet)),
    )


async def samples(app: App, pool: str, since: str | None = None, until: str | None = None) -> Samples:
    fleet = await app.fleet.read()
    name, _ = fleet.find(pool)
    if since or until:
        start, end = past.span_of(app, fleet, since, until)
        start = max(start if since else end - CHART_SPAN, past.kept_since(app, fleet))
        found = await past.samples(app, name, start, end)
    else:
        found = await status.samples(app, name)
    return Samples(list(found.samples), list(found.queue_unknown_at))


async def history(
    app: App,
    pool: str | None,
    limit: int,
    visible: Visible = _every_pool,
    since: str | None = None,
    until: str | None = None,
) -> History:
    """Return the latest decisions of one pool or of all, newest first."""
    fleet = await app.fleet.read()
    every = (*fleet.pools, *fleet.record.retired, stored_history.WHOLE_FLEET)
    pools = [fleet.find(pool)[0]] if pool else filter(visible, every)
    note = None
    # One decision beyond the limit shows whether there are more.
    if since or until:
        start, end = past.span_of(app, fleet, since, until)
        if since and start < past.kept_since(app, fleet):
            start, note = past.kept_since(app, fleet), past.how_far_back(app, fleet)
        reads = [stored_history.between(app, name, start, end, limit + 1) for name in pools]
    else:
        reads = [stored_history.read(app, name, limit + 1) for name in pools]
    found = sorted(chain.from_iterable(await asyncio.gather(*reads)), key=lambda each: each.at, reverse=True)
    return History(found[:limit], more=len(found) > limit, note=note)


def _state_in_words(node: Node) -> str:
    if node.order == "hold":
        return "held by an operator"
    if node.phase == "closed" and node.closed_for:
        return f"taking no new work. {RULES[node.closed_for].sentence}"
    return _PHASES_IN_WORDS.get(node.phase, node.phase)


def _view(node: Node, scale_set: str) -> NodeView:
    report = node.report
    return NodeView(
        name=node.vm.name,
        vm_id=node.id,
        instance_id=node.vm.instance_id,
        scale_set=scale_set,
        phase=node.phase,
        state=_state_in_words(node),
        reason=node.closing.reason if node.closing else None,
        order=node.order,
        model=node.model,
        stale=node.stale,
        running=report.load.running if report else None,
        job=report.load.job if report else "",
        zone=node.vm.zone,
        power=node.vm.power,
        born_at=format_time(node.born_at),
        reported_at=format_time(report.at) if report else None,
    )
