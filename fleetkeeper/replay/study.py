"""One trace under one configuration: its pools as a replay takes them, and the jobs of each."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from fleetkeeper.common.durations import format_duration
from fleetkeeper.common.errors import Refused
from fleetkeeper.common.wording import counted
from fleetkeeper.config import Config, Pool
from fleetkeeper.config.demand import PushDemand, TargetDemand
from fleetkeeper.replay.machines import TICK, Timings
from fleetkeeper.replay.market import PRESUMED_CPUS, PRESUMED_PARKED_SHARE, Market
from fleetkeeper.replay.play import Replay
from fleetkeeper.replay.routing import LEFT_OUT, Routing
from fleetkeeper.replay.sorted_jobs import Arrival, SortedJobs
from fleetkeeper.replay.tally import VM_HOURS, Tally

_JOBS_A_STEP = 200


@dataclass(frozen=True)
class Conditions:
    timings: Timings = field(default_factory=Timings)
    warm_up: float = 0
    rules: Sequence[str] = ()
    """For `Routing`."""
    currency: str = "USD"
    """What each set's `hourly_price` is in."""
    advance: Callable[[int], object] = lambda jobs: None
    """Told of the jobs that have been played since it was last called."""
    market: Market = field(default_factory=Market)


class Study:
    def __init__(self, jobs: SortedJobs, config: Config, conditions: Conditions) -> None:
        """Raises `Refused` if the two do not go together."""
        if not config.pools:
            raise Refused("The configuration has no pool.")
        if jobs.first + conditions.warm_up > jobs.last:
            span = format_duration(jobs.last - jobs.first)
            raise Refused(f"--warm-up leaves no job to count: the trace spans {span}.")
        self._jobs, self._conditions, self._config = jobs, conditions, config
        self.market = conditions.market
        self._routing = Routing(config.pools, conditions.rules)
        self.counts = Counter[str]()
        """Jobs by pool."""
        self._shaped: set[str] = set()
        for label, cpus, line, count in jobs.kinds():
            self.counts[self._pool_for(label, cpus, line, count)] += count
        self._left_out = self.counts.pop(LEFT_OUT, 0)
        if not self.counts:
            raise Refused("--map leaves no job to replay.")
        self.pools = {
            name: _replayed(name, pool, self.counts[name], self._cpus_of(name)[0])
            for name, pool in config.pools.items()
        }

    @property
    def period(self) -> tuple[float, float]:
        """The time that is counted."""
        return self._jobs.first + self._conditions.warm_up, self._jobs.ends_at

    @property
    def unit(self) -> str:
        """What costs are counted in. Where no set has a price, no amount of money can be given."""
        sets = (each for pool in self._config.pools.values() for each in self.market.sets_of(pool))
        has_price = any(each.listed_price is not None for each in sets)
        return self._conditions.currency if has_price else VM_HOURS

    def configured(self, name: str) -> Pool:
        """The pool as the user wrote it."""
        return self._config.pools[name]

    def on_github(self) -> dict[str, Tally] | None:
        """What each pool's jobs cost and waited on GitHub's runners, or None if some ran elsewhere."""
        since = self.period[0]
        tallies = {name: Tally(since=since) for name in self.pools}
        for label, submitted_at, waited, price in self._jobs.on_github():
            tally = tallies.get(self._routing.pool_of(label) or LEFT_OUT)
            if tally is None or submitted_at < since:
                continue
            if waited is None or price is None:
                return None
            tally.count_job(submitted_at, waited)
            tally.cost += price
        return tallies

    def play(self, name: str, pool: Pool) -> Tally:
        """The jobs of the pool `name`, on `pool`."""
        first, timings = self._jobs.first, self._conditions.timings
        tally = Tally(since=self.period[0])
        # The pool's minimum is up by the first job, as it would have been.
        replay = Replay(pool, timings, [tally], first - timings.boot - TICK, market=self.market)
        try:
            replay.play(self._arrivals(name), self._jobs.last)
        except Refused as error:
            raise Refused(f"Pool {name}: {error}") from None
        return tally

    def presumptions(self, parks: bool = False) -> Iterator[str]:
        """What the figures rest on that the configuration does not say."""
        if self._left_out:
            yield f"{counted(self._left_out, 'job[s] [was|were]')} left out by --map."
        for name, pool in self._config.pools.items():
            sets = () if pool.machines else pool.scale_sets
            if any(entry.hourly_price is None for entry in sets):
                yield f"Pool {name}: a set has no hourly_price, so it costs 1 for each VM-hour."
            if (parks or pool.park_for) and any(entry.parked_hourly_price is None for entry in sets):
                share = f"{PRESUMED_PARKED_SHARE:.1%}"
                yield f"Pool {name}: a set has no parked_hourly_price, so parking costs {share} of running."
            if name in self._shaped and any(entry.cpus is None for entry in sets):
                yield f"Pool {name}: a set has no cpus, so its VMs have {PRESUMED_CPUS}."
            if pool.warm_budget is not None and sets and not self.market.spot_sets:
                yield f"Pool {name}: warm_budget takes its sets for regular ones. Name spot sets with --spot."
            if not pool.reports and not isinstance(pool.demand, TargetDemand):
                yield f"Pool {name} has busy: {pool.busy}, and was replayed with busy: check-in."

    def _pool_for(self, label: str, cpus: float | None, line: int, count: int) -> str:
        name = self._routing.pool_of(label)
        where = f"Line {line} of the trace" if line else "Among GitHub's jobs"
        if name is None:
            what = f"the label {label[:80]!r}" if label else "no label"
            raise Refused(
                f"{where}: no pool takes the {counted(count, 'job[s]')} with {what}. Give "
                f"--map 'LABEL=POOL', in which * matches anything and the pool {LEFT_OUT} leaves jobs out."
            )
        if cpus and name != LEFT_OUT:
            self._shaped.add(name)
            largest = max(self._cpus_of(name))
            if cpus > largest:
                raise Refused(
                    f"{where}: a job needs {cpus:g} CPUs, and the VMs of pool {name} have "
                    f"{largest}. Set cpus on its scale sets or its machines."
                )
        return name

    def _cpus_of(self, name: str) -> list[int]:
        return [each.cpus for each in self.market.sets_of(self._config.pools[name])]

    def _arrivals(self, name: str) -> Iterator[Arrival]:
        number = 0
        for number, arrival in enumerate(
            self._jobs.arrivals(lambda label: self._routing.pool_of(label) == name), 1
        ):
            yield arrival
            if number % _JOBS_A_STEP == 0:
                self._conditions.advance(_JOBS_A_STEP)
        self._conditions.advance(number % _JOBS_A_STEP)


def fixed(pool: Pool, nodes: int) -> Pool:
    """The pool as a fleet of this size that never changes."""
    unused = dict.fromkeys(("forecast", "warm_budget", "park_for", "max_hourly_cost"))
    return pool.model_copy(
        update={"min_nodes": nodes, "max_nodes": nodes, "spare_nodes": 0, "schedules": (), **unused}
    )


def _replayed(name: str, pool: Pool, jobs: int, cpus: int) -> Pool:
    """Managed, with nodes that report. A replay has no stock-outs, so its minimum may use any set."""
    changes: dict[str, object] = {"mode": "manage", "busy": pool.busy and "check-in", "min_nodes_on": "any"}
    if not pool.owns_size:
        if jobs:
            raise Refused(
                f"Pool {name} has demand external, so Fleetkeeper does not size it. Use type: push."
            )
        return fixed(pool.model_copy(update=changes | {"demand": PushDemand(type="push")}), 0)
    if not isinstance(pool.demand, TargetDemand):
        return pool.model_copy(update=changes)
    nodes = pool.demand.nodes or math.ceil((pool.demand.cpus or 0) / cpus)
    pushed = pool.model_copy(update=changes | {"demand": PushDemand(type="push")})
    return fixed(pushed, min(max(nodes, pool.min_nodes), pool.max_nodes or 0))
