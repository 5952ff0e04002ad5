"""A scale set's live models and what holds each, from the history and the node rows."""

from collections import defaultdict

from fleetkeeper.common.durations import format_time
from fleetkeeper.control.app import App
from fleetkeeper.control.operator.lookup import find_set
from fleetkeeper.control.store.nodes import list_nodes
from fleetkeeper.control.store.sets import list_sets
from fleetkeeper.control.wake import wake
from fleetkeeper.core.model_changes import HIDDEN_CHANGE
from fleetkeeper.core.model_history import Model, model_range
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.sets import SetState
from fleetkeeper.formats.views import Holder, Models, ModelView, Refresh

_HOLDERS_LISTED = 50


async def models(app: App, pool: str, scale_set: str) -> Models:
    name, config = (await app.fleet.read()).find(pool)
    entry = find_set(name, config, scale_set)
    state = (await list_sets(app, name)).get(entry.ref.key, SetState())
    nodes = [node for node in await list_nodes(app, name) if node.set_key == entry.ref.key and node.listed]
    held: dict[int | None, list[Node]] = defaultdict(list)
    for node in nodes:
        held[node.model].append(node)
    history = state.models
    views = [
        _view(model, held[model.id], latest=model is history.latest)
        for model in reversed(history.entries)
        if held[model.id] or model is history.latest
    ]
    if held[None]:
        views.append(ModelView(id=None, nodes=len(held[None]), holders=_holders(held[None])))
    return Models(
        pool=name,
        scale_set=entry.label,
        limit=app.group(entry).ledger.traits(state).model_limit,
        in_use=model_range(history, nodes),
        listed_at=None if state.listed_at is None else format_time(state.listed_at),
        listed_epoch=state.listed_at,
        halted=history.latest.bad,
        models=views,
    )


async def refresh(app: App, pool: str, scale_set: str) -> Refresh:
    """Have the next pass list the set."""
    name, config = (await app.fleet.read()).find(pool)
    asked = Refresh(app.now())
    await wake(app, name, relist=[find_set(name, config, scale_set).ref.key])
    return asked


def _view(model: Model, nodes: list[Node], latest: bool) -> ModelView:
    changes = [
        f"{change.path}: {change.old or '(none)'} -> {change.new or '(none)'}" for change in model.changes
    ]
    if model.more_changes:
        changes.append(f"and {model.more_changes} more")
    if model.inferred:
        changes.append(HIDDEN_CHANGE)
    return ModelView(
        id=model.id,
        latest=latest,
        at=format_time(model.at),
        caller=model.caller,
        changes=tuple(changes),
        proven=model.proven,
        bad=model.bad,
        nodes=len(nodes),
        holders=_holders(nodes),
    )


def _holders(nodes: list[Node]) -> list[Holder]:
    return [
        Holder(
            name=node.vm.name,
            phase=node.phase,
            running=node.report.load.running if node.report else None,
            job=node.report.load.job if node.report else "",
        )
        for node in sorted(nodes, key=lambda node: (node.idle, node.vm.name))[:_HOLDERS_LISTED]
    ]
