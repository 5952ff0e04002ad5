"""Defines what a backup holds.

Most rows are copied as they are. Nodes and sets are not: their rows also say what was in flight and who had
confirmed being idle, and acting on an old copy of that would delete a busy VM.
"""

from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fleetkeeper.control import cost
from fleetkeeper.control.checkin.tokens import Keyring
from fleetkeeper.control.operator import keys, revisions
from fleetkeeper.control.store import history, rows, storage
from fleetkeeper.control.store.fleet import FleetRecord
from fleetkeeper.core.cloud import Vm
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Incarnation, ModelSpan, Order
from fleetkeeper.cost.records import Tally
from fleetkeeper.formats.views import Revision

FLEET, NODE, MODELS = "fleet", "node", "models"
"""These kinds of row are not plain copies."""


class CopiedRows(NamedTuple):
    """The rows of one partition, or of each pool's, whose keys start with `prefix`."""

    record_type: Any
    table: str
    partition: str | None = None
    """None stands for each pool's own partition."""
    prefix: str = ""
    limit: int | None = None

    @property
    def is_per_pool(self) -> bool:
        return self.partition is None

    def address(self, pool: str) -> tuple[str, str]:
        return self.table, self.partition or rows.partition(pool)

    def in_current_format(self, text: str) -> str:
        """Decode one row and encode it again, which raises `UnreadableData` if the row is damaged."""
        return storage.encode(storage.decode(text, self.record_type))


COPIED_ROWS = {
    "revision": CopiedRows(Revision, *revisions.PARTITION, prefix="about-"),
    "revision_text": CopiedRows(str, *revisions.PARTITION, prefix="text-"),
    "key": CopiedRows(keys.KeyRecord, *keys.PARTITION),
    "token": CopiedRows(Keyring, storage.TOKENS),
    "audit": CopiedRows(history.Entry, storage.POOLS, history.AUDIT, limit=10_000),
    "cost": CopiedRows(Tally, *cost.ARCHIVE),
}
"""Each key is the name of that kind of row in backup files, and so must not change."""


class SavedNode(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The part of a node's row that is still safe to act on when it is old."""

    vm: Vm
    set_key: str
    born_at: float
    model: int | None = None
    order: Order | None = None

    @classmethod
    def of(cls, node: Node) -> "SavedNode":
        """An order to reimage or remove is left out: by the time of a restore it may have been withdrawn."""
        order = node.order if node.order in ("hold", "drain") else None
        return cls(vm=node.vm, set_key=node.set_key, born_at=node.born_at, model=node.model, order=order)

    def restored(self) -> Node:
        return Node(
            vm=self.vm,
            set_key=self.set_key,
            incarnation=Incarnation(self.born_at),
            models=ModelSpan.exactly(self.model),
            order=self.order,
        )


def saved_fleet(record: FleetRecord) -> FleetRecord:
    """A pool's drain is left out, like an order to remove: by the time of a restore it may be cancelled."""
    overrides = {name: override.without_drains() for name, override in record.overrides.items()}
    return replace(record, overrides=overrides)
