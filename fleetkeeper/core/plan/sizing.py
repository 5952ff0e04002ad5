"""Decides how many nodes the pool needs, and which it can spare.

The work is packed onto ready nodes, then onto closed ones, then onto those on their way. What is left over is
bought. A node that gets no work is spare.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from fleetkeeper.common.wording import counted
from fleetkeeper.core.cloud import offering_key
from fleetkeeper.core.demand import Work
from fleetkeeper.core.intents import Launch, Replacement
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.nouns import work_phrase
from fleetkeeper.core.plan import parking, passed_over
from fleetkeeper.core.plan.allocator import Allocator
from fleetkeeper.core.plan.backlog import Needs, needs_of
from fleetkeeper.core.plan.holding import hold_spares, spares_in_the_way
from fleetkeeper.core.plan.limits import is_over_a_ceiling
from fleetkeeper.core.plan.packing import Backlog, Offer
from fleetkeeper.core.plan.proposals import Closings, Proposals, Why, ranked
from fleetkeeper.core.plan.replacement import Replacer
from fleetkeeper.core.plan.replacement_links import ReplacementLinks
from fleetkeeper.core.plan.scale_in import Floor, recent_peaks, scale_in
from fleetkeeper.core.plan.spares import expect
from fleetkeeper.core.plan.supply import Packed, Supply, pack, take_stock
from fleetkeeper.core.plan.view import OfferingPlan, PoolView
from fleetkeeper.core.quota import QuotaState
from fleetkeeper.core.sets import PoolState
from fleetkeeper.core.status import ForecastStatus

_TOO_SMALL_TRIES = 3
"""An instance mix is not asked again while this many of its VMs stand idle, too small for the work."""


@dataclass(frozen=True, kw_only=True)
class Sizing:
    wanted: int
    memory: PoolState
    proposals: Proposals = field(default_factory=Proposals)
    cause: str = ""
    """Why the pool wants that many nodes, in sentences for its history."""
    asked: Mapping[str, int] = field(default_factory=Counter)
    """How many VMs to launch, by offering key. `replacements` and `denied` have the same keys."""
    replacements: Mapping[str, Sequence[Replacement]] = field(default_factory=dict)
    """What the last of those VMs replace."""
    denied: Mapping[str, int] = field(default_factory=Counter)
    """The nodes that only a quota keeps from being launched."""
    started: Sequence[Node] = ()
    """The parked nodes to start."""
    unmet: int = 0
    """Nodes that are wanted, and that no offering may be asked for."""
    unplaced: Sequence[Work] = ()
    """The work that those nodes are wanted for."""
    can_still_buy: Sequence[Offer] = ()
    """The kinds of node that the pool could still buy more of."""
    counted_out: Sequence[Node] = ()
    """The nodes that were not counted as supply."""
    forecast: ForecastStatus | None = None
    wanted_as_spares: int = 0
    """How many of the wanted nodes are spares that the pool has learnt to hold. No work waits for these."""
    bought_as_spares: int = 0
    """How many of the nodes to launch or start are such spares."""


def size(view: PoolView, closings: Closings, quotas: Mapping[str, QuotaState]) -> Sizing:
    """Decide what to launch, start and give up. `closings` are those that earlier steps have proposed."""
    pool, memory = view.pool, view.snapshot.memory
    if not pool.owns_size:
        return Sizing(wanted=view.phases.total(), memory=memory)
    allocator = Allocator(view, quotas, parking.startable(view, closings))
    links = ReplacementLinks(view)
    replacer = Replacer(view, allocator, links, closings)
    supply = take_stock(view, closings | replacer.proposals.closings, links)

    # What does the pool need, and how much of that does it have?
    minimum, spare_nodes = pool.floors(view.now)
    needs = needs_of(view, supply, spare_nodes)
    expected = expect(view, supply, needs)
    backlog, packed, verdict = _pack_work(view, supply, needs)

    # Buy the rest, for the work first, then for the learnt spares, and then for the minimum.
    usable, too_small = _usable_offerings(view, packed, backlog)
    bought = replacer.lend_successors(backlog) + allocator.buy(backlog, usable)
    unplaced = backlog.waiting
    in_the_way = spares_in_the_way(view, supply, packed, quotas)
    learnt_spares = 0 if backlog.left else max(0, expected.spares - spare_nodes)
    held = hold_spares(view, allocator, packed, learnt_spares, in_the_way)
    packed, bought = held.packed, bought + held.bought
    top_up = Backlog([Work(max(0, minimum - supply.total - bought), sets=view.floor_offerings)])
    topped_up = allocator.buy(top_up)
    unmet = allocator.count_unmet(backlog)
    needed = supply.total - len(packed.spare) - packed.spare_upcoming.total() + bought + unmet
    wanted = max(minimum, needed + topped_up)
    unmet = max(unmet, allocator.count_unmet(top_up))

    # Give up what is spare. A peak holds nodes of every offering, which a spot-only minimum must not do.
    peaks = recent_peaks(view, needed if view.floor_offerings else wanted, needs.counts_busy)
    floor = Floor(minimum, recent_peak=peaks[0][1] if peaks else 0)
    scaled_in = scale_in(view, allocator, supply, packed, floor, needs.counts_busy, in_the_way)
    replacer.launch(supply, packed, scaled_in.closings)
    room = parking.make_room(view, closings, allocator.started, allocator.shortages, quotas)

    own = Proposals(why=[*needs.why, *too_small, *verdict.why], look_again=list(expected.look_again))
    if len(peaks) > 1:
        own.look_again.append(peaks[0][0] + pool.idle_timeout)
    unwanted = _unwanted_launches(view, packed.spare_upcoming if supply.total > minimum else Counter())
    return Sizing(
        wanted=wanted,
        memory=replace(
            memory, peaks=peaks, passed_over=verdict.memory, forecast=expected.history, unwanted=unwanted
        ),
        proposals=ranked(own, allocator.proposals, scaled_in, replacer.proposals, room),
        cause=_cause(view, wanted, supply, expected.spares),
        asked=allocator.asked,
        replacements=allocator.replacements,
        denied=allocator.denied,
        started=allocator.started,
        unmet=unmet,
        unplaced=unplaced,
        can_still_buy=[view.new_offer(each) for each in usable if allocator.limits.of_all(each).nodes > 0],
        counted_out=supply.counted_out,
        forecast=expected.status,
        wanted_as_spares=min(held.kept + held.bought, wanted - minimum),
        bought_as_spares=held.bought,
    )


def _pack_work(view: PoolView, supply: Supply, needs: Needs) -> tuple[Backlog, Packed, passed_over.Verdict]:
    """Pack the work onto the supply. Return what is left, what is spare, and what was passed over."""
    verdict = passed_over.Verdict()
    if view.snapshot.scheduled and view.demand.waiting:
        verdict = passed_over.judge(view, supply, needs.work)
    work = verdict.rest if verdict.nodes else needs.work
    backlog = Backlog([*work, Work(verdict.nodes), Work(needs.spare_nodes, sets=view.floor_offerings)])
    return backlog, pack(view, supply.without(verdict.refused), backlog, needs.counts_busy), verdict


def _usable_offerings(
    view: PoolView, packed: Packed, backlog: Backlog
) -> tuple[list[OfferingPlan], list[Why]]:
    """Return the offerings to buy from, leaving out any mix whose VMs keep turning out too small."""
    usable, why = [], []
    for offering in view.offerings.values():
        if _keeps_coming_too_small(view, offering, packed, backlog):
            text = f"Azure keeps giving {offering.label} sizes that are too small for the waiting work."
            why.append(
                Why("too_small", text, offering.scale_set, help="Add a scale set of the larger size alone.")
            )
        else:
            usable.append(offering)
    return usable, why


def _keeps_coming_too_small(view: PoolView, offering: OfferingPlan, packed: Packed, backlog: Backlog) -> bool:
    if len(offering.offering.sizes) == 1 or not backlog.fits(view.new_offer(offering)):
        return False
    idle = sum(view.offering_of(node) is offering for node in packed.spare)
    return idle + packed.spare_upcoming[offering.key] >= _TOO_SMALL_TRIES


def _unwanted_launches(view: PoolView, spare_upcoming: Counter[str]) -> tuple[str, ...]:
    """Return the ids of the launches that have yet to be sent, and whose reason has lapsed meanwhile."""
    unsent = [each for each in view.snapshot.intents if isinstance(each, Launch) and each.unsent]
    if unsent and is_over_a_ceiling(view):
        return tuple(launch.id for launch in unsent)
    return tuple(each.id for each in unsent if spare_upcoming[offering_key(each.set_key, each.offering)])


def _cause(view: PoolView, wanted: int, supply: Supply, spares: int) -> str:
    sentences = []
    if waiting := sum(work.count for work in view.demand.waiting):
        sentences.append(counted(waiting, work_phrase(view.pool.demand.type, "[is|are] waiting.")))
    if spares:
        sentences.append(f"The forecast asks for {counted(spares, 'spare[s]')}.")
    there = counted(supply.total, "[is|are] up or on the way") if supply.total else "there is none"
    sentences.append(f"{counted(wanted, 'node[s] [is|are] wanted')}, and {there}.")
    return " ".join(sentences)
