"""Carries out a pass's orders as the app would: the handshake, and then one write at a time for each set."""

from functools import cache

from fleetkeeper.compute.scale_set.ledger import WRITE_BURST, WRITE_REFILL
from fleetkeeper.config import Pool
from fleetkeeper.control.actions.polling import usual_pause
from fleetkeeper.core.intents import Kind
from fleetkeeper.core.node.handshake import heartbeat, until_idle_check
from fleetkeeper.core.plan.delays import STARVED
from fleetkeeper.core.plan.dispatch import actions_in_turn
from fleetkeeper.core.reasons import Action, Reason, action_for
from fleetkeeper.replay.evictions import Evictions
from fleetkeeper.replay.fleet import Fleet
from fleetkeeper.replay.machines import (
    ACTION_DELAY,
    CLOSED_CALLS,
    GROWTH_DELAY,
    URGENT_PASS_DELAY,
    Machine,
    Orders,
    ScaleSet,
    Timings,
)

_POLL_TAKES = 0.75
"""Its queue message and its call to Azure."""


class Writes:
    def __init__(self, fleet: Fleet, timings: Timings, evictions: Evictions) -> None:
        self._fleet, self._timings, self._evictions = fleet, timings, evictions

    def carry_out(self, orders: Orders) -> None:
        fleet = self._fleet
        for machine in list(fleet.closed):
            if machine not in orders.closings and machine not in fleet.used_up:
                self._reopen(machine)
        for machine, reason in orders.closings.items():
            self._close(machine, reason)
        for scale_set in fleet.sets:
            starts = [machine for machine in orders.start if machine.scale_set is scale_set]
            if starts or orders.buy.get(scale_set):
                self._add(scale_set, starts, orders.buy.get(scale_set, 0))
            if fleet.closed or scale_set.starved_since is not None:
                self._batch(scale_set)

    def _close(self, machine: Machine, reason: Reason) -> None:
        fleet = self._fleet
        if machine.closed_for is None:
            at_once = machine.state == "parked"
            machine.confirms_at = fleet.now if at_once else _next_call(machine, fleet.pool, fleet.now)
            fleet.closed[machine] = None
            fleet.withdraw(machine)
            fleet.at(machine.confirms_at, fleet.wake)
        machine.closed_for = reason

    def _reopen(self, machine: Machine) -> None:
        """A node that has heard of its closing learns that it is over only at its next call."""
        fleet = self._fleet
        del fleet.closed[machine]
        machine.closed_for = None
        if machine.state == "parked":
            return
        # Waiting work makes a node call at once, and so hear.
        heard_at = min(machine.confirms_at, fleet.now) if fleet.waiting else machine.confirms_at
        wait = CLOSED_CALLS - (fleet.now - heard_at) % CLOSED_CALLS if heard_at <= fleet.now else 0
        fleet.at(fleet.now + wait, self._hear_reopening, machine)

    def _hear_reopening(self, machine: Machine) -> None:
        if machine.state == "serving" and machine.closed_for is None:
            self._fleet.withdraw(machine)
            self._fleet.offer(machine)

    def _add(self, scale_set: ScaleSet, starts: list[Machine], buy: int) -> None:
        fleet, timings, now = self._fleet, self._timings, self._fleet.now
        starved = scale_set.starved_since is not None and now - scale_set.starved_since >= STARVED
        if now < scale_set.deleting_until or starved:
            return  # The end of the write that is in the way brings a pass.
        sent_at = now + GROWTH_DELAY
        if timings.growth_waits_for_deallocation:
            sent_at = max(sent_at, scale_set.deallocating_until)
        for machine in starts:
            fleet.move(machine, "starting", sent_at)
            self._launch(machine, sent_at, timings.start)
        next_growth_at = scale_set.pacing.next_growth_at(WRITE_BURST, WRITE_REFILL)
        if buy and now < next_growth_at - 1:
            fleet.at(next_growth_at, fleet.wake)
        elif buy:
            if not scale_set.by_name:
                scale_set.pacing = scale_set.pacing.grown(now, WRITE_REFILL)
            for _ in range(buy):
                machine = fleet.create(scale_set, sent_at)
                self._launch(machine, sent_at, timings.boot)
                self._evictions.watch(machine)

    def _launch(self, machine: Machine, at: float, takes: float) -> None:
        fleet = self._fleet
        for tally in fleet.tallies:
            tally.count_launch(at, machine.state == "starting")
        fleet.at(at + takes, fleet.come_up, machine)
        if machine.scale_set.by_name:
            return
        # Azure ends the set's earlier operation when it accepts this one.
        machine.scale_set.busy_until = at + _known_after(
            takes, "start" if machine.state == "starting" else "grow"
        )
        machine.scale_set.growing = True
        fleet.at(machine.scale_set.busy_until, fleet.wake, URGENT_PASS_DELAY)

    def _batch(self, scale_set: ScaleSet) -> None:
        fleet, now = self._fleet, self._fleet.now
        ready: dict[str | None, list[Machine]] = {}
        for machine in fleet.closed:
            if machine.scale_set is scale_set and machine.confirms_at <= now and not machine.attempts:
                assert machine.closed_for is not None
                ready.setdefault(action_for(machine.closed_for, fleet.pool), []).append(machine)
        if now < scale_set.busy_until or not ready:
            starved = scale_set.growing and bool(ready.keys() - {"park"})
            scale_set.starved_since = (scale_set.starved_since or now) if starved else None
            return
        kind = next(kind for kind in actions_in_turn(scale_set.last_batch) if kind in ready)
        scale_set.last_batch, scale_set.starved_since, scale_set.growing = kind, None, False
        self._send(scale_set, kind, ready[kind], now + ACTION_DELAY)

    def _send(self, scale_set: ScaleSet, kind: Action, machines: list[Machine], at: float) -> None:
        fleet, timings = self._fleet, self._timings
        ends_at = at + {"remove": timings.delete, "reimage": timings.boot, "park": timings.deallocate}[kind]
        known_at = at + _known_after(round(ends_at - at), kind)
        for machine in machines:
            if kind == "remove":
                fleet.move(machine, "deleting_parked" if machine.state == "parked" else "deleting", at)
                fleet.at(known_at, fleet.remove, machine, ends_at)
            elif kind == "park":
                fleet.move(machine, "parking", at)
                fleet.at(known_at, fleet.come_to_rest, machine)
                scale_set.deallocating_until = ends_at
            else:
                fleet.move(machine, "reimaging", at)
                fleet.at(ends_at, fleet.come_up, machine)
        if not scale_set.by_name:
            scale_set.busy_until = known_at
            scale_set.deleting_until = known_at if kind == "remove" else scale_set.deleting_until
            fleet.at(known_at, fleet.wake, URGENT_PASS_DELAY)


@cache
def _known_after(seconds: float, kind: Kind) -> float:
    """When polling finds that an operation has ended. Most kinds are polled ever more rarely."""
    age = 0.0
    while age < seconds:
        age += _POLL_TAKES + usual_pause(kind, age)
    return age


def _next_call(machine: Machine, pool: Pool, now: float) -> float:
    """An idle node calls in each round of heartbeats, just after its timeout, and then ever more rarely."""
    period, timeout_at = heartbeat(pool), machine.since + machine.scale_set.idle_timeout
    at = max(machine.since, now // period * period)
    next_round = (now // period + 1) * period
    while at < now:
        at = min(next_round, at + until_idle_check(timeout_at - at))
    return at
