"""Folds one listing of a scale set into what was known, and drops the writes that it confirms."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fleetkeeper.core.config import Pool
from fleetkeeper.core.estimate import models, presence, writes
from fleetkeeper.core.estimate.bounds import Counts
from fleetkeeper.core.model import model_history
from fleetkeeper.core.model.cloud import ScaleSet, Vm
from fleetkeeper.core.model.intents import Intent
from fleetkeeper.core.model.nodes import Node
from fleetkeeper.core.model.sets import SetState


class Listing(NamedTuple):
    set_key: str
    spec: ScaleSet
    vms: Sequence[Vm]
    asked_at: float


def after_listing(
    state: SetState,
    known: Mapping[str, Node],
    intents: Sequence[Intent],
    listing: Listing,
    *,
    heartbeats: Mapping[str, float],
    pool: Pool,
    close_id: str,
    now: float,
) -> tuple[SetState, list[Node]]:
    """The set's state, and all its nodes."""
    spec = models.never_backwards(state.spec, listing.spec)
    read = replace(state, spec=spec, listed_at=listing.asked_at, relist=False)
    read = replace(read, log=tuple(writes.after_read(write, read, now) for write in state.log))
    log = [*read.log, *intents]

    listed = presence.identify(listing.set_key, known, listing.vms, log, pool, close_id, now)
    history = model_history.note_profile(state.models, state.spec, spec, now)
    history, listed = models.place(history, listed, listing.vms, log, now)
    ids = {vm.vm_id for vm in listing.vms}
    others = [node for vm_id, node in known.items() if vm_id not in ids]
    lacked = presence.absent([n for n in others if not n.gone], listed, read, log, heartbeats, pool, now)
    nodes = [*listed, *lacked, *(node for node in others if node.gone)]

    same_capacity = state.spec is not None and state.spec.capacity == spec.capacity
    same_vms = known.keys() >= ids and not any(node.gone for node in lacked)
    # Only a growth that is over leaves the gap to be judged. Any other write may yet close it.
    busy = any(writes.in_flight(w, pool, now) or w.kind in ("remove", "trim") for w in (*state.log, *intents))
    # The listing that started the count may have been made while a write was still running.
    just_ended = any((w.ended_at or 0) > (state.gap_since or 0) and not w.changed_nothing for w in state.log)
    steady = same_capacity and same_vms and not busy and not just_ended
    gap_since = (state.gap_since if steady else None) or now
    return replace(
        read,
        models=model_history.pruned(history, {node.model for node in nodes}),
        gap_since=gap_since if Counts(read, nodes, log).gap else None,
    ), nodes


def confirmed_writes(state: SetState, nodes: Sequence[Node], intents: Sequence[Intent]) -> list[Intent]:
    """The writes of the log that reads now show in full, and that can be forgotten."""
    if not state.log:
        return []
    counts = Counts(state, nodes, [*state.log, *intents])
    holding = {node.commitment.intent for node in counts.live if node.commitment}

    def is_confirmed(write: Intent) -> bool:
        if write.ended_at is None or (state.listed_at or 0) < write.ended_at or write.id in holding:
            return False
        if write.kind == "grow":
            # While there is a gap, VMs of this growth may yet be listed, and must be known as ours.
            explained = not counts.gap or writes.reads_cover(state, state.gap_since)
            return writes.capacity_shows(write, state) and not counts.unlisted_of(write) and explained
        if write.kind == "trim":
            return writes.capacity_shows(write, state)
        return write.kind != "remove" or not counts.gap or writes.reads_cover(state, write.ended_at)

    return [write for write in state.log if is_confirmed(write)]
