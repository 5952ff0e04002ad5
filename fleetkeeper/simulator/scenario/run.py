"""Plays one case of a scenario: builds its world, lets the timeline happen, and takes the measures."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import NamedTuple

from fleetkeeper.config import Config, Mode, Pool, SetConfig
from fleetkeeper.config.demand import PushDemand, QueueDemand
from fleetkeeper.config.machines import Machines
from fleetkeeper.simulator.ci_queue import keep_queue
from fleetkeeper.simulator.clock import EPOCH
from fleetkeeper.simulator.cloud import ScaleSet, Switches, Timings
from fleetkeeper.simulator.cloud.standalone import Image, MachinePool, MachineSwitches
from fleetkeeper.simulator.host import Hosting
from fleetkeeper.simulator.report import Recorder
from fleetkeeper.simulator.report_checks import checks_of, events_of
from fleetkeeper.simulator.scenario.fields import given
from fleetkeeper.simulator.scenario.measures import MEASURES, Scope, summary
from fleetkeeper.simulator.scenario.results import CaseResult, Finding, judge, rounded
from fleetkeeper.simulator.scenario.schema import (
    Case,
    Expectation,
    Happening,
    MachinesSection,
    Scenario,
    SetSection,
    sets_by_name,
)
from fleetkeeper.simulator.scenario.stage import Stage
from fleetkeeper.simulator.world import World

STEPS = 100
MOST_PROBLEMS = 20
_SIMULATED_DEMAND = ("external", "target", "push", "jobs")


class Played(NamedTuple):
    result: CaseResult
    recording: bytes | None
    """For `render_report`, if it was asked for."""


async def play_case(
    scenario: Scenario,
    name: str,
    seed: int,
    *,
    record: bool = False,
    advance: Callable[[], object] = lambda: None,
) -> Played:
    """Must run in virtual time. `advance` is called `STEPS` times, evenly over the run."""
    case = scenario.cases.get(name, Case())
    expectations = (*scenario.expect, *case.expect)
    timeline = (*scenario.timeline, *case.timeline)
    steps = {scenario.duration * step / STEPS for step in range(1, STEPS)} | {scenario.duration}
    async with _world(scenario, case, seed) as world:
        stage = await _set_stage(world, scenario, case.mode)
        recorder = Recorder(world.app) if record else None
        examiner = _Examiner(stage, expectations, scenario.duration)
        for happening in timeline:
            world.tasks.spawn(_repeat(stage, happening, scenario.duration))
        for moment in sorted(steps | examiner.moments):
            await world.run_until(moment)
            await examiner.look(moment)
            if moment in steps:
                advance()
            if recorder and (moment in steps or moment == examiner.first_failure_at):
                await recorder.capture()
        findings, problems = examiner.findings, (await world.problems())[:MOST_PROBLEMS]
        everything = Scope(stage, list(stage.sets.values()))
        measures = {key: rounded(MEASURES[key].read(everything)) for key in summary(everything)}
    ok = not problems and all(finding.ok for finding in findings)
    result = CaseResult(name, ok, findings, problems, measures)
    if not recorder:
        return Played(result, None)
    checks = checks_of(expectations, result, world.invariants.violations, scenario.duration)
    return Played(result, recorder.finish(name, checks, events_of(timeline, scenario)))


class _Examiner:
    """Takes each expectation's measure at its moment, having noted the running totals at its `since`."""

    def __init__(self, stage: Stage, expectations: Sequence[Expectation], duration: float) -> None:
        self._stage, self._expectations, self._duration = stage, expectations, duration
        self._totals_before: dict[int, dict[str, float]] = {}
        self._found: dict[int, Finding] = {}
        self.first_failure_at: float | None = None
        self.moments = {each.moment(duration) for each in expectations} | {duration}
        self.moments |= {each.since for each in expectations if each.since}

    @property
    def findings(self) -> list[Finding]:
        return [self._found[index] for index in sorted(self._found)]

    async def look(self, moment: float) -> None:
        if moment not in self.moments:
            return
        await self._stage.count_tasks()
        for index, expectation in enumerate(self._expectations):
            if expectation.since and expectation.since == moment:
                self._totals_before[index] = self._scope(index).running_totals()
            if expectation.moment(self._duration) == moment:
                value = MEASURES[expectation.measure].read(self._scope(index))
                self._found[index] = judge(expectation, value)
                if not self._found[index].ok and self.first_failure_at is None:
                    self.first_failure_at = moment

    def _scope(self, index: int) -> Scope:
        stage, expectation = self._stage, self._expectations[index]
        sets = stage.pools[expectation.pool] if expectation.pool else list(stage.sets.values())
        sets = [stage.sets[expectation.scale_set]] if expectation.scale_set else sets
        totals_before = self._totals_before.get(index, {})
        return Scope(stage, sets, EPOCH + expectation.since, expectation.quota, totals_before)


def _world(scenario: Scenario, case: Case, seed: int) -> World:
    host, switches = scenario.host, given(scenario.switches) | given(case.switches)
    of_machines = {f.name: switches.pop(f.name) for f in fields(MachineSwitches) if f.name in switches}
    world = World(
        seed,
        switches=Switches(**switches),
        timings=Timings(**given(scenario.timings)),
        hosting=Hosting(
            tick=host.tick,
            cold_start=host.cold_start,
            queue_wake_up=host.wake_up,
            skews=(0,) * host.instances,
        ),
    )
    world.cloud.standalone.switches = MachineSwitches(**of_machines)
    for fault, chance in given(scenario.faults).items():
        setattr(
            world.cloud.faults if hasattr(world.cloud.faults, fault) else world.host_faults, fault, chance
        )
    return world


async def _set_stage(world: World, scenario: Scenario, mode: Mode | None) -> Stage:
    stage = Stage(world)
    pools = {name: _simulated(name, pool, mode) for name, pool in scenario.config.pools.items()}
    for name, pool in pools.items():
        entries = sets_by_name(name, pool)
        for label, entry in entries.items():
            if pool.machines:
                stage.sets[label] = _add_machines(world, name, pool.machines, scenario.machines)
            else:
                stage.sets[label] = _add_set(world, entry, scenario.scale_sets.get(label, SetSection()))
        stage.pools[name] = [stage.sets[label] for label in entries]
        staff = world.add_batch if pool.demand.type == "jobs" else world.add_ci
        staff(name, *stage.pools[name])
        if isinstance(pool.demand, QueueDemand):
            world.tasks.spawn(keep_queue(world, world.cis[name], pool.demand.name))
    config: Config = scenario.config.model_copy(update={"pools": pools})
    await world.configure(config)
    return stage


def _simulated(name: str, pool: Pool, mode: Mode | None) -> Pool:
    """No outside system is ever called: the simulated CI stands in for queues and schedulers."""
    changes: dict[str, object] = {"mode": mode or pool.mode}
    if isinstance(pool.demand, QueueDemand) and not pool.reports:
        # Pushed demand would take this pool's busy VMs for free, so the CI keeps a queue of the pool's own.
        queue = f"work-{zlib.crc32(name.encode())}"
        changes["demand"] = pool.demand.model_copy(update={"name": queue, "account": None})
    elif pool.demand.type not in _SIMULATED_DEMAND:
        changes |= {"demand": PushDemand(type="push"), "busy": "check-in"}
    if pool.machines:
        # The machines move into the simulated deployment's own group and subnet.
        changes["machines"] = pool.machines.model_copy(update={"resource_group": None, "subnet": None})
    return pool.model_copy(update=changes).with_machines_set(name)


def _add_machines(world: World, name: str, machines: Machines, section: MachinesSection) -> MachinePool:
    added, standalone = world.add_machines(name, outbound=section.outbound), world.cloud.standalone
    if machines.image:
        standalone.images[machines.image] = Image(machines.architecture)
    if section.new_subscription:
        standalone.limit_like_a_new_subscription()
    if section.address_limit is not None:
        standalone.address_limit = section.address_limit
    standalone.offers_spot = section.offers_spot
    return added


def _add_set(world: World, entry: SetConfig, section: SetSection) -> ScaleSet:
    options = section.model_dump(exclude={"vms", "stale"}, exclude_none=True)
    if entry.hourly_price is not None:
        options.setdefault("hourly_price", entry.hourly_price)
    if entry.parked_hourly_price is not None:
        options["parked_hourly_price"] = entry.parked_hourly_price
    vms = [section.stale, section.vms - section.stale] if section.stale else section.vms
    ref = entry.ref
    if ref.cluster:
        aks = world.cloud.aks
        known = (each for each in aks.clusters if each.id.lower() == ref.cluster_id.lower())
        place = {"subscription": ref.subscription, "group": ref.group}
        cluster = next(known, None) or aks.add_cluster(ref.cluster, **place)
        return aks.add_node_pool(ref.name, section.vms, cluster=cluster, **options)
    return world.add_set(ref.name, vms, subscription=ref.subscription, group=ref.group, **options)


async def _repeat(stage: Stage, happening: Happening, duration: float) -> None:
    for moment in happening.times(duration):
        await stage.world.run_until(moment)
        stage.world.tasks.spawn(happening.event.play(stage))
