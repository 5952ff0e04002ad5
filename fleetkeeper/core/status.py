"""What a pass leaves behind for people: a pool's status, and the decisions that it made.

These types are also the JSON of `GET /status` and `GET /history`, so moments are RFC 3339 text.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from fleetkeeper.core.cloud import FailureKind

Severity = Literal["critical", "warning", "passive", "changing", "ok"]
"""Worst first. A `passive` pool is not being managed: it is paused, observing or starting."""

_NAMED_NODES = 10


class Decision(Struct, frozen=True, kw_only=True):
    at: str
    pool: str
    action: str
    """An intent's kind; close, reopen, failed, model, evicted, lost, gone; an alert; an operator's verb."""
    reason: str
    scale_set: str | None = None
    count: int = 0
    nodes: tuple[str, ...] = ()
    """The names of the first 50 nodes."""
    dry_run: bool = False
    """The pool was in observe mode, so this is only what would have been done."""
    by: str | None = None
    """The key's name or the Entra principal, where a caller caused the decision."""


class LastError(Struct, frozen=True):
    kind: FailureKind
    code: str
    message: str
    retry_at: str
    at: str | None = None
    """When the error happened. A status that an earlier release stored has None here."""
    live: bool = True
    """Whether the error still holds anything back. It stays on record until such an action succeeds."""


class StandingOrder(Struct, frozen=True):
    """An operator's order, such as `hold`, and the nodes of one scale set that are under it."""

    order: str
    count: int
    nodes: tuple[str, ...]
    """The names of the first 10 nodes."""


def standing_orders(orders: Iterable[tuple[str, str | None]]) -> tuple[StandingOrder, ...]:
    """Group nodes by their order, given each node's name and its order, if it has one."""
    names: dict[str, list[str]] = {}
    for name, order in orders:
        if order:
            names.setdefault(order, []).append(name)
    return tuple(
        StandingOrder(order, len(nodes), tuple(sorted(nodes)[:_NAMED_NODES]))
        for order, nodes in sorted(names.items())
    )


class ModelRange(Struct, frozen=True):
    at_least: int
    at_most: int


class SetStatus(Struct, frozen=True, kw_only=True):
    id: str
    nodes: int
    stale: int
    models: ModelRange
    last_error: LastError | None
    capacity: int | None = None
    upcoming: int = 0
    """How many VMs have been asked for and are not yet listed."""
    phases: dict[str, int] = {}
    size: str = ""
    spot: bool = False
    hourly_cost: float | None = None
    halted: bool = False
    """The latest model is bad, and its rollout has stopped."""
    listed_at: str | None = None
    orders: tuple[StandingOrder, ...] = ()
    latest_change: str = ""
    """What the `stale` nodes lack, such as `image 1.0.3 -> 1.0.4`. This is empty if it is not known."""
    has_model_limit: bool = True
    """Azure limits how many models the set may have in use."""


class Explanation(Struct, frozen=True, kw_only=True):
    """One thing that holds a pool back, in sentences."""

    code: str
    """A code for programs to read, such as max_nodes, quota, backoff, source or busy_always."""
    text: str
    """The cause."""
    scale_set: str | None = None
    next_try: str | None = None
    help: str | None = None
    """What to do about it, or why nothing needs doing."""
    command: str | None = None
    """The command that mends the trouble, or that shows more about it."""
    label: str = ""
    """A heading of a few words."""
    severity: Severity | None = None
    """This is `critical` or `warning` for a warning, and None for a note on something routine."""
    needs_person: bool = False
    """Whether the trouble lasts until a person acts."""
    failure: FailureKind | None = None
    """The kind of the error that Azure gave, if one is the cause."""
    ceiling: int | None = None
    """The `max_nodes` that has been reached, if one is the cause."""
    job: str | None = None
    """The id of the batch job that this is about, if it is about one."""


class Sample(Struct, frozen=True, array_like=True):
    """Demand against supply at one moment (epoch seconds), in nodes except for `waiting`."""

    at: int
    wanted: int
    ready: int
    busy: int
    waiting: int


class Mark(Struct, frozen=True, kw_only=True):
    """One minute's decisions of one action that explain a turn in demand or supply."""

    at: str
    """The time of the first of these decisions."""
    action: str
    times: int
    nodes: int
    reason: str
    """The reason of the first of these decisions."""


class Marks(Struct, frozen=True):
    since: str
    marks: list[Mark]
    """Every mark from `since` on, oldest first."""


class Condition(Struct, frozen=True):
    """The one thing to know about a pool."""

    code: str
    """A code for programs to read, such as steady, growing, short, lost, paused or old_data."""
    severity: Severity
    label: str
    text: str = ""
    """The pool's `reason`, without the explanations that `why` lists."""


class Intervention(Struct, frozen=True, kw_only=True):
    """Something that an operator has put in force."""

    kind: str
    """The kind is pause, override, draining, or a node's order such as hold."""
    text: str
    until: str | None = None
    """When the intervention lapses, or None if it lasts until it is lifted or carried out."""
    undo: str
    """The command that lifts the intervention."""
    by: str | None = None
    """Who paused the pool. `text` says this too, and gives `reason` and `since`."""
    reason: str | None = None
    since: str | None = None


class ForecastStatus(Struct, frozen=True, kw_only=True):
    """What a pool with a `forecast` expects."""

    spares: int
    """How many idle nodes the forecast asks for now, within `max_nodes`."""
    text: str
    """Sentences that say why."""


class PoolStatus(Struct, frozen=True, kw_only=True):
    mode: str
    demand: str
    updated_at: str | None = None
    """When the last pass ended, or None before the first."""
    paused: bool = False
    wanted: int = 0
    """Nodes that would serve all demand, ceilings aside."""
    ready: int = 0
    """Nodes that are up and open to work, idle or busy. In a scheduler's outage, as it last told of them."""
    busy: int = 0
    upcoming: int = 0
    """Nodes that have been asked for, or are booting or being reimaged."""
    short: int = 0
    """Nodes that are wanted, and are neither there nor on the way."""
    short_since: str | None = None
    """Since when fewer nodes have been ready than are wanted."""
    waiting: int = 0
    waiting_since: str | None = None
    queue_unknown: bool = False
    """Fleetkeeper cannot see the queue, so `waiting` and `wanted` leave out whatever waits there."""
    unmatched: int = 0
    """Items that wait in the scheduler and that no pool would run."""
    evictions: int = 0
    """How many VMs have been evicted since the pool was first configured."""
    hourly_cost: float | None = None
    currency: str = "USD"
    """The currency of the pool's costs. This is empty if prices were typed with no currency named."""
    reason: str = ""
    """One plain sentence on why work waits, or that none does."""
    next_try: str | None = None
    why: tuple[Explanation, ...] = ()
    scale_sets: dict[str, SetStatus] = {}
    forecast: ForecastStatus | None = None
    """This is None unless the pool has a forecast."""
    condition: Condition = Condition("unknown", "passive", "Unknown")
    """Like `paused` and `in_force`, this is worked out when the status is read, and not by a pass."""
    in_force: tuple[Intervention, ...] = ()
    warnings: tuple[Explanation, ...] = ()
    """Everything that is wrong, worst first. This includes each entry of `why` that has a severity."""
    needs_person: bool = False
    """Whether any of the warnings lasts until a person acts."""
    work_noun: str = "job"
    """What this pool's users call one piece of work: job, pod or task."""
    serves: str = ""
    """The pool's `demand` in a reader's words, such as `GitHub Actions jobs`."""


class QuotaStatus(Struct, frozen=True, kw_only=True):
    subscription: str
    region: str
    name: str
    limit: int
    used: int
    unit: str
    """The unit is `vcpus` or `addresses`, or `nodes` for a limit that was found by trial."""
    next_probe: str | None = None
    title: str = ""
    """The name that Azure's portal uses, followed by `name`."""
    guessed: bool = False
    """Azure gave no figures for this limit, so `limit` is only as much as Azure has allowed so far."""
    pools: tuple[str, ...] = ()
    """The pools whose VMs count against this quota."""


class FleetTotals(Struct, frozen=True, kw_only=True):
    """Sums over pools. A spare node in one pool makes up for no missing node in another."""

    wanted: int = 0
    ready: int = 0
    """Ready nodes that their own pool wants. `ready` and `missing` add up to `wanted`."""
    missing: int = 0
    """Nodes that are wanted and not ready, whether or not they are on the way."""
    short: int = 0
    """Nodes that are wanted, and are neither there nor on the way."""
    spare: int = 0
    """Ready nodes beyond what their own pool wants."""
    busy: int = 0
    upcoming: int = 0
    waiting: dict[str, int] = {}
    """How much work waits, by `PoolStatus.work_noun`."""
    unknown_queues: int = 0
    """How many pools' queues cannot be seen. `waiting` leaves their work out."""
    hourly_cost: dict[str, float] = {}
    """The cost of the pools that have prices, by currency."""
    unpriced_pools: int = 0
    text: str = ""
    """These figures in sentences."""


class Verdict(Struct, frozen=True, kw_only=True):
    """Whether the fleet is healthy. `fleetkeeper status` and the dashboard both open with this."""

    severity: Severity = "passive"
    text: str = ""
    """How many pools need someone, and which is the worst. With no pool to show, this says why."""
    need_person: tuple[str, ...] = ()
    """The names of the pools that need someone, worst first."""
    worst: str | None = None
    """The pool to look at first, or None if no pool has a warning."""
    totals: FleetTotals = FleetTotals()


class Status(Struct, frozen=True, kw_only=True):
    now: str
    pools: dict[str, PoolStatus]
    quotas: list[QuotaStatus]
    version: str = ""
    last_tick_at: str | None = None
    """When the timer last ran to its end, or None before the first time."""
    history_since: str | None = None
    """The earliest time that `history_retention` still covers."""
    verdict: Verdict = Verdict()
    limited_to: tuple[str, ...] | None = None
    """The only pools that the caller may see, or None if the caller may see them all."""
