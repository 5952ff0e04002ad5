"""Everything that caps a launch. Each limit carries the sentence that `why` shows for it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fleetkeeper.common.wording import money
from fleetkeeper.config.draining import DrainingSet
from fleetkeeper.core import quota
from fleetkeeper.core.plan.proposals import Why
from fleetkeeper.core.plan.troubles import why_growth_failed, why_out_of_quota, why_set_cannot_grow
from fleetkeeper.core.plan.view import OfferingPlan, PoolView, SetPlan
from fleetkeeper.core.quota import QuotaState

_HALVING = 20.0
"""The longest that one step of halving a guessed quota keeps work from the next offering."""
_EASED_BY_A_DELETE = ("model_limit", "network_limit")
_ROUNDING = 1e-9


class Limit(NamedTuple):
    """How many more VMs an offering may be asked for, and what stops it at that."""

    nodes: int
    why: Why
    is_ceiling: bool = False
    """Deleting one of the pool's VMs would make room under this limit."""
    undecided: int = 0
    """How many more VMs may yet be granted within seconds, and so are not worth a costlier offering."""


class Limits:
    """Works out the limits on each offering. `asked` is what the pass wants so far, by offering key."""

    def __init__(self, view: PoolView, quotas: Mapping[str, QuotaState], asked: Mapping[str, int]) -> None:
        self._view, self._quotas, self._asked = view, quotas, asked

    def of_all(self, offering: OfferingPlan) -> Limit:
        return _tightest(self.of_offering(offering), self.of_pool(offering))

    def of_pool(self, offering: OfferingPlan) -> Limit:
        """Return the tighter of the pool's `max_nodes` and `max_hourly_cost`, in VMs of this offering."""
        view, pool = self._view, self._view.pool
        for scale_set in view.sets.values():
            if _awaits_first_read(scale_set):
                return Limit(0, _not_read_yet(scale_set))
        # A set gives back its abandoned requests before it grows.
        given_back = offering.scale_set.estimate.abandoned
        vms = {each: each.at_most + self._asked[each.key] for each in view.offerings.values()}
        vms[offering] -= given_back

        why = Why("max_nodes", f"The pool is at its max_nodes of {pool.max_nodes}.", ceiling=pool.max_nodes)
        limit = Limit((pool.max_nodes or 0) - sum(vms.values()), why, is_ceiling=True)
        if pool.max_hourly_cost is None or offering.hourly_price == 0:
            return limit
        if offering.hourly_price is None:
            text = "The pool has a max_hourly_cost, and buys no VM whose price Azure has yet to give."
            return Limit(
                0, Why("max_hourly_cost", text, help="Wait for the prices, or remove max_hourly_cost.")
            )
        budget = money(pool.max_hourly_cost, view.snapshot.currency)
        text = f"Another VM would take the pool past its max_hourly_cost of {budget}."
        why = Why("max_hourly_cost", text)
        affordable = int((pool.max_hourly_cost - _hourly_cost(vms)) / offering.hourly_price + _ROUNDING)
        return _tightest(limit, Limit(affordable, why, is_ceiling=True))

    def of_offering(self, offering: OfferingPlan) -> Limit:
        """Return the tightest limit of the offering and of its set, whatever room the pool has."""
        scale_set = offering.scale_set
        if why := _why_no_launches(scale_set):
            return Limit(0, why)
        backoff = offering.backoff
        if backoff and not backoff.is_transient:
            why = why_growth_failed(offering, backoff)
            return Limit(0, why, is_ceiling=backoff.failure.kind in _EASED_BY_A_DELETE)
        return _tightest(*self._ceilings(offering))

    def room_for_spares(self, offering: OfferingPlan) -> int:
        """Return how many spares may be launched. They probe no quota, and take none that work awaits."""
        room = self.of_all(offering).nodes
        if room <= 0:
            return 0
        state = self._with_other_asks(offering)
        if not state.quotas:
            return room
        return min(room, state.room_after_other_pools(offering.key) - self._asked[offering.key])

    def being_tried(self, offering: OfferingPlan) -> int:
        """Return how many VMs have been asked of the offering and have yet to come up."""
        booting = offering.scale_set.in_phase("booting")
        own = sum(self._view.offering_of(node) is offering for node in booting)
        return own + offering.pending + self._asked[offering.key]

    def _ceilings(self, offering: OfferingPlan) -> Iterator[Limit]:
        view, scale_set = self._view, offering.scale_set
        label, siblings = scale_set.label, view.offerings_of(scale_set)
        asked = sum(self._asked[each.key] for each in siblings)
        taken = scale_set.at_most - scale_set.estimate.abandoned + asked

        most = scale_set.traits.most_vms
        why = Why("azure_ceiling", f"{label} is at Azure's limit of {most} VMs.", scale_set)
        yield Limit(most - taken, why, is_ceiling=True)
        yield from self._of_quota(offering)
        max_nodes = scale_set.config.max_nodes
        if max_nodes is not None:
            text = f"{label} is at its max_nodes of {max_nodes}."
            why = Why("set_max_nodes", text, scale_set, ceiling=max_nodes)
            yield Limit(max_nodes - taken, why, is_ceiling=True)
        if scale_set.halted:
            text = f"{label} still tries its new image on one new VM at a time, in case it starts to work."
            why = Why("bad_model", text, scale_set)
            yield Limit(1 - sum(map(self.being_tried, siblings)), why)

    def _of_quota(self, offering: OfferingPlan) -> Iterator[Limit]:
        """Yield the limit of the tightest soft quota that the offering draws on, if any is known."""
        now, scale_set = self._view.now, offering.scale_set
        state = self._with_other_asks(offering)
        if not state.quotas:
            return
        tightest = state.tightest(offering.key)
        if tightest is None:
            return
        asked = self._asked[offering.key]
        room = state.room_with_probe(offering.key, now) - asked + scale_set.estimate.abandoned
        next_try = tightest.probe_at if tightest.probe_at > now else None
        undecided = 0
        if tightest.refused is not None and now < tightest.learned_at + _HALVING:
            undecided = tightest.refused - 1 - state.used(quota.guess_key(tightest.name)) - asked
            next_try = tightest.learned_at + _HALVING
        why = why_out_of_quota(offering, tightest, next_try)
        yield Limit(room, why, is_ceiling=True, undecided=max(0, undecided))

    def _with_other_asks(self, offering: OfferingPlan) -> QuotaState:
        """Return the offering's soft quotas, less what this pass has asked of the pool's other offerings."""
        view, place = self._view, offering.scale_set.place
        state = self._quotas[place]
        for other in view.offerings.values() if state.quotas else ():
            if other is not offering and self._asked[other.key] and other.scale_set.place == place:
                state = quota.asking(
                    state, other.key, self._asked[other.key], view.now, view.pool.retry_interval
                )
        return state


def is_over_a_ceiling(view: PoolView) -> bool:
    """Whether the VMs that exist or were asked for exceed a ceiling, as when unknown VMs turn up."""
    pool, vms = view.pool, {each: each.at_most for each in view.offerings.values()}
    too_costly = pool.max_hourly_cost is not None and _hourly_cost(vms) > pool.max_hourly_cost + _ROUNDING
    return too_costly or sum(vms.values()) > (pool.max_nodes or 0)


def _why_no_launches(scale_set: SetPlan) -> Why | None:
    label = scale_set.label
    if isinstance(scale_set.config, DrainingSet):
        return Why("draining", f"{label} is being drained, so it gets no new VMs.", scale_set)
    if why := why_set_cannot_grow(scale_set):
        return why
    if scale_set.state.listed_at is None:
        return _not_read_yet(scale_set)
    if cause := scale_set.traits.cannot_launch:
        return Why("no_profile", f"{label} {cause}.", scale_set)
    return None


def _awaits_first_read(scale_set: SetPlan) -> bool:
    """Whether the set's size is still unknown. An unread set counts as empty after a few failed reads."""
    unread = scale_set.state.backoffs.get("read")
    return scale_set.state.listed_at is None and (unread is None or unread.is_transient)


def _not_read_yet(scale_set: SetPlan) -> Why:
    text = f"Azure has not yet said which VMs {scale_set.label} has, so the pool's size is unknown."
    return Why("unknown_size_of_pool", text)


def _hourly_cost(vms: Mapping[OfferingPlan, int]) -> float:
    return sum(count * (offering.hourly_price or 0) for offering, count in vms.items())


def _tightest(*limits: Limit) -> Limit:
    return min(limits, key=lambda limit: max(0, limit.nodes))
