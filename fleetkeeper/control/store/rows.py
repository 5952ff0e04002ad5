"""The keys in a pool's partition, and the address of each of the pool's rows.

A pass reads the partition with one query, which is no snapshot, so the order of keys matters. Slots come
before nodes, so that a slot taken meanwhile fails the pass's write. Intents come before nodes, so that
an ended intent's commitments are all seen. Pushed demand comes after them, because callers lower it before
they report the work as running: read the other way round, one job would count twice.
"""

from msgspec import Struct

from fleetkeeper.control.store.storage import POOLS, SOURCES, TOKENS
from fleetkeeper.core.cloud import ScaleSet

LEASE = "a|lease"
WAKE = "a|wake"
MEMORY = "g|memory"
METER = "g|meter"
SLOTS = "g|turns"
RELIST = "h|"
UNKNOWN_NODE = RELIST + "any"
"""A hint about no set in particular: a node checked in that no listing has shown."""
INTENT = "i|"
NODE = "n|"
SET = "s|"
PASS_RANGE = ("g|", "t|")
CHANGED = "u|"
"""The prefix of a mark on a node that was written without the lease. See `reconcile.node_rows`."""
PUSHED = "w|demand"
HISTORY = "x|"
TIMELINE = "y|"
SAMPLES = "z|samples"
STATUS = "z|status"


class RelistRequest(Struct, frozen=True, omit_defaults=True):
    """Asks the next pass to list a set again."""

    at: float
    spec: ScaleSet | None = None
    """The set as the tick just read it, which saves reading it again."""
    writers: tuple[tuple[float, str], ...] = ()
    """When events showed a write to the set, and by whom."""


def partition(pool: str) -> str:
    return pool.lower()


Partition = tuple[str, str]
"""A table, and a partition in it."""
Address = tuple[str, str, str]
"""A row's table, partition and key."""


def of_pool(pool: str) -> Partition:
    """Return where the rows that this module lays out are kept."""
    return POOLS, partition(pool)


def of_sources(pool: str) -> Partition:
    """Return where the pool's demand source or scheduler keeps its own rows."""
    return SOURCES, partition(pool)


def of_tokens(pool: str) -> Partition:
    """Return where the hashes of the pool's join token and node tokens are kept."""
    return TOKENS, partition(pool)


def address(pool: str, key: str) -> Address:
    return POOLS, partition(pool), key


def lease(pool: str) -> Address:
    return address(pool, LEASE)


def wake(pool: str) -> Address:
    return address(pool, WAKE)


def memory(pool: str) -> Address:
    return address(pool, MEMORY)


def meter(pool: str) -> Address:
    return address(pool, METER)


def slots(pool: str) -> Address:
    return address(pool, SLOTS)


def relist(pool: str, set_key: str) -> Address:
    return address(pool, RELIST + set_key)


def unknown_node(pool: str) -> Address:
    return address(pool, UNKNOWN_NODE)


def intent(pool: str, intent_id: str) -> Address:
    return address(pool, INTENT + intent_id)


def node(pool: str, vm_id: str) -> Address:
    return address(pool, NODE + vm_id)


def scale_set(pool: str, set_key: str) -> Address:
    return address(pool, SET + set_key)


def pushed_demand(pool: str) -> Address:
    return address(pool, PUSHED)


def samples(pool: str) -> Address:
    return address(pool, SAMPLES)


def status(pool: str) -> Address:
    return address(pool, STATUS)
