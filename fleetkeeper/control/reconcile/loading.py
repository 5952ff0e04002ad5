"""Reads a pool's partition into a snapshot, and remembers each row so that only changes are written back."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from fleetkeeper.control.app import App
from fleetkeeper.control.reconcile.node_rows import read_rows
from fleetkeeper.control.store import rows, storage
from fleetkeeper.control.store.history import log_line
from fleetkeeper.control.store.lease import Lease
from fleetkeeper.control.store.rows import RelistRequest
from fleetkeeper.control.store.sets import IntentRow
from fleetkeeper.core.intents import Intent
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import ANY_MODEL
from fleetkeeper.core.sets import DisruptionSlots, PoolState, SetState
from fleetkeeper.core.snapshot import PoolSnapshot
from fleetkeeper.cost.records import Meter


@dataclass
class Loaded:
    """A pool's rows as the pass read them."""

    etags: dict[str, str] = field(default_factory=dict)
    """The ETag of every row that was read, by the row's key."""
    memory: PoolState = field(default_factory=PoolState)
    meter: Meter | None = None
    slots: DisruptionSlots | None = None
    hints: dict[str, RelistRequest] = field(default_factory=dict)
    """The requests to list a set again, by the row's key."""
    intents: list[Intent] = field(default_factory=list)
    nodes: dict[str, Node] = field(default_factory=dict)
    sets: dict[str, SetState] = field(default_factory=dict)
    damaged: list[str] = field(default_factory=list)
    """The keys of rows that cannot be read. The pass learns again what they held, and replaces them."""

    @property
    def damaged_nodes(self) -> set[str]:
        return {key.removeprefix(rows.NODE) for key in self.damaged if key.startswith(rows.NODE)}

    def snapshot(self, name: str, token: str) -> PoolSnapshot:
        sets, nodes = dict(self.sets), dict(self.nodes)
        for node in [node for node in nodes.values() if node.set_key not in sets]:
            # The set's model history is lost, and a new one numbers its entries afresh.
            sets[node.set_key] = SetState()
            nodes[node.id] = replace(node, models=ANY_MODEL)
        if self.damaged:
            sets = {key: replace(state, relist=True) for key, state in sets.items()}
        return PoolSnapshot(
            name=name, token=token, memory=self.memory, sets=sets, nodes=nodes, intents=list(self.intents)
        )


async def load(app: App, lease: Lease, name: str) -> Loaded:
    loaded = Loaded()
    for key, text, etag in await read_rows(app, lease, name):
        loaded.etags[key] = etag
        try:
            _add_row(loaded, key, text)
        except storage.LaterFormat:
            raise
        except storage.UnreadableData as error:
            loaded.damaged.append(key)
            log_line("damaged_row", pool=name, row=key, cause=str(error))
    return loaded


def _add_row(loaded: Loaded, key: str, text: str) -> None:
    kind, rest = key[:2], key[2:]
    if kind == rows.NODE:
        loaded.nodes[rest] = storage.decode(text, Node)
    elif kind == rows.SET:
        loaded.sets[rest] = storage.decode(text, SetState)
    elif kind == rows.INTENT:
        loaded.intents.append(storage.decode(text, IntentRow).intent)
    elif kind == rows.RELIST:
        loaded.hints[key] = storage.decode(text, RelistRequest)
    elif key == rows.MEMORY:
        loaded.memory = storage.decode(text, PoolState)
    elif key == rows.METER:
        loaded.meter = storage.decode(text, Meter)
    elif key == rows.SLOTS:
        loaded.slots = storage.decode(text, DisruptionSlots)
