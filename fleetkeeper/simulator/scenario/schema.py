"""The shape of a scenario file, and its limits."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from fleetkeeper.config import Config, Mode, Pool, SetConfig
from fleetkeeper.config.fields import Amount, Duration, Name, Section, Whole
from fleetkeeper.config.pushed import check_pushed_demand
from fleetkeeper.simulator.cloud.sizes import MORE_SIZES, SIZES
from fleetkeeper.simulator.scenario import happenings
from fleetkeeper.simulator.scenario.fields import (
    Bound,
    FaultsSection,
    QuotaName,
    Seconds,
    SizeName,
    SwitchesSection,
    TimingsSection,
    VmCount,
    choice_of,
)
from fleetkeeper.simulator.scenario.measures import MEASURES
from fleetkeeper.simulator.scenario.past_jobs import MOST_JOBS, PastJobs

LONGEST_RUN = 60 * 86400
MOST_HAPPENINGS = 100_000
MOST_VMS = 20_000

MeasureName: Any = choice_of(*MEASURES)


class SetSection(Section):
    size: SizeName = "Standard_D4s_v5"
    vms: VmCount = 0
    stale: VmCount = Field(0, description="How many of the VMs are on an older model.")
    spot: bool = False
    flexible: bool = False
    eviction_policy: Literal["Delete", "Deallocate"] = "Delete"
    zones: tuple[Literal["1", "2", "3"], ...] = Field((), max_length=3)
    overprovision: bool = False
    hourly_price: Amount | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.stale > self.vms:
            raise ValueError(f"stale: {self.stale} is more than vms ({self.vms})")
        return self


class MachinesSection(Section):
    """The subscription and the network in which `machines` pools get their VMs."""

    new_subscription: bool = Field(
        False, description="10 regular vCPUs in few families, 3 spot, 3 addresses."
    )
    address_limit: Annotated[Whole, Field(ge=0, le=100_000)] | None = None
    offers_spot: bool = True
    outbound: Literal["none", "nat_gateway", "route_table", "default"] = Field(
        "none", description="How a VM with no public address reaches the internet."
    )


def sets_by_name(pool_name: str, pool: Pool) -> dict[str, SetConfig]:
    """Return a pool's sets under the names that a scenario gives them. Machines go by their pool's name."""
    return {pool_name if pool.machines else entry.label: entry for entry in pool.scale_sets}


class HostSection(Section):
    tick: Duration = 30.0
    cold_start: Seconds = 0.0
    wake_up: Seconds = Field(0.0, description="Paid by a queue's function after 35 idle seconds.")
    instances: Annotated[Whole, Field(ge=1, le=20)] = 1


class Happening(Section):
    at: Seconds = 0.0
    every: Duration | None = None
    until: Seconds | None = None
    submit: happenings.Submit | None = None
    replay: PastJobs | None = None
    change_model: happenings.ChangeModel | None = None
    evict: happenings.Evict | None = None
    cut_off: happenings.CutOff | None = None
    stock_out: happenings.StockOut | None = None
    restock: happenings.Restock | None = None
    quota: happenings.SetQuota | None = None
    refuse: happenings.Refuse | None = None
    throttle: happenings.Throttle | None = None
    outage: happenings.Outage | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self._events()) != 1:
            kinds = [key for key in type(self).model_fields if key not in ("at", "every", "until")]
            raise ValueError(f"needs exactly one of {', '.join(kinds)}")
        if self.until is not None and (self.every is None or self.until < self.at):
            raise ValueError("until: needs `every`, and must not come before `at`")
        return self

    @property
    def kind(self) -> str:
        return self._events()[0]

    @property
    def event(self) -> happenings.Event:
        event: happenings.Event = getattr(self, self.kind)
        return event

    @property
    def jobs(self) -> int:
        """How many it submits each time."""
        return self.submit.count if self.submit else len(self.replay.arrivals) if self.replay else 0

    def times(self, duration: float) -> range:
        last = duration - 1 if self.until is None else min(self.until, duration - 1)
        return range(int(self.at), int(last if self.every else self.at) + 1, int(self.every or 1))

    def _events(self) -> list[str]:
        return [key for key, value in self if isinstance(value, happenings.Event)]


class Expectation(Section):
    measure: MeasureName
    at_least: Bound | None = None
    at_most: Bound | None = None
    at: Seconds | None = Field(None, description="When it is measured; by default at the end.")
    since: Seconds = 0.0
    pool: Name | None = None
    scale_set: Name | None = None
    quota: QuotaName | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise ValueError("needs at_least, at_most or both")
        if (self.quota is None) == (self.measure == "quota_unused"):
            raise ValueError("quota: goes with the measure quota_unused, which needs it")
        if self.pool and self.scale_set:
            raise ValueError("scale_set: give a pool or a scale set, not both")
        if self.since > (math.inf if self.at is None else self.at):
            raise ValueError("since: comes after `at`")
        if self.since and MEASURES[self.measure].covers == "moment":
            raise ValueError(
                f"since: does not go with {self.measure}, which is read at one moment; choose that with `at`"
            )
        return self

    def moment(self, duration: float) -> float:
        """When the measure is taken, in a run of this length."""
        return duration if self.at is None else self.at

    def is_met(self, value: float | None) -> bool:
        least = -math.inf if self.at_least is None else self.at_least
        return value is not None and least <= value <= (math.inf if self.at_most is None else self.at_most)


class Story(Section):
    timeline: tuple[Happening, ...] = Field((), max_length=1000)
    expect: tuple[Expectation, ...] = Field((), max_length=200)


class Case(Story):
    """One run of the scenario. Its timeline and expectations add to the common ones."""

    mode: Mode | None = Field(None, description="Replaces every pool's mode.")
    switches: SwitchesSection | None = None


class Scenario(Story):
    description: str = Field("", max_length=1000)
    duration: Duration
    config: Annotated[Config, AfterValidator(check_pushed_demand)]
    scale_sets: dict[Name, SetSection] = Field({}, description="Any that is left out starts empty.")
    machines: MachinesSection = MachinesSection()
    host: HostSection = HostSection()
    timings: TimingsSection | None = None
    switches: SwitchesSection | None = None
    faults: FaultsSection | None = None
    cases: dict[Name, Case] = Field({}, max_length=20)

    @property
    def labels(self) -> list[str]:
        return [label for name, pool in self.config.pools.items() for label in sets_by_name(name, pool)]

    @property
    def trace_files(self) -> list[str]:
        stories = (self, *self.cases.values())
        return [each.replay.file for story in stories for each in story.timeline if each.replay]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if problem := next(self._problems(), None):
            raise ValueError(problem)
        return self

    def _problems(self) -> Iterator[str]:
        labels = self.labels
        if self.duration > LONGEST_RUN:
            yield "duration: is longer than the limit of 60d"
        if not labels:
            yield "config.pools: needs at least one pool"
        if twice := next((label for label in labels if labels.count(label) > 1), None):
            yield f"config.pools: two scale sets are called {twice}; give one a name: alias"
        for label in self.scale_sets:
            yield from _unknown(f"scale_sets.{label}", "scale set", label, labels)
            if self._is_machines(label):
                yield f"scale_sets.{label}: a pool of machines starts empty and picks its own sizes"
        yield from self._node_pool_problems()
        yield from self._size_problems()
        if sum(section.vms for section in self.scale_sets.values()) > MOST_VMS:
            yield f"scale_sets: hold more than the limit of {MOST_VMS:,} VMs"
        yield from self._story_problems("", self)
        for name, case in self.cases.items():
            yield from self._story_problems(f"cases.{name}.", case)

    def _node_pool_problems(self) -> Iterator[str]:
        for entry in (entry for pool in self.config.pools.values() for entry in pool.scale_sets):
            section = self.scale_sets.get(entry.label, SetSection())
            if entry.ref.cluster and (section.stale or section.flexible or section.overprovision):
                yield f"scale_sets.{entry.label}: a node pool takes no stale, flexible or overprovision"

    def _size_problems(self) -> Iterator[str]:
        known = {name.lower() for name in (*SIZES, *MORE_SIZES)}
        for name, pool in self.config.pools.items():
            for size in (pool.machines and pool.machines.sizes) or ():
                if size.lower() not in known:
                    yield f"config.pools.{name}.machines.sizes: the simulator has no size {size}"

    def _story_problems(self, prefix: str, story: Story) -> Iterator[str]:
        for index, happening in enumerate(story.timeline):
            path = f"{prefix}timeline.{index}"
            if happening.at >= self.duration:
                yield f"{path}.at: is not before the end of the scenario"
            yield from self._name_problems(f"{path}.{happening.kind}", happening.event)
            if happening.change_model and self._is_machines(happening.change_model.scale_set):
                yield f"{path}.change_model: only a pool's configuration changes the model of its machines"
            work = happening.submit or happening.replay
            if work and not work.pool and len(self.config.pools) > 1:
                yield f"{path}.{happening.kind}: needs a pool, because there are several"
            elif happening.replay and self._takes_batch(happening.replay.pool):
                yield f"{path}.replay: does not go with demand jobs; use type: push"
            elif happening.submit and happening.submit.sustain and self._takes_batch(happening.submit.pool):
                yield f"{path}.submit.sustain: does not go with demand jobs; repeat it with `every`"
        for index, expectation in enumerate(story.expect):
            if max(expectation.at or 0, expectation.since) > self.duration:
                yield f"{prefix}expect.{index}: looks past the end of the scenario"
            yield from self._name_problems(f"{prefix}expect.{index}", expectation)
            yield from self._narrowing_problems(f"{prefix}expect.{index}", expectation)
        counts = [(len(h.times(self.duration)), h.jobs) for h in story.timeline]
        if sum(times for times, _ in counts) > MOST_HAPPENINGS:
            yield f"{prefix}timeline: repeats to more than the limit of {MOST_HAPPENINGS:,} happenings"
        if sum(times * jobs for times, jobs in counts) > MOST_JOBS:
            yield f"{prefix}timeline: submits more than the limit of {MOST_JOBS:,} jobs"

    def _narrowing_problems(self, path: str, expectation: Expectation) -> Iterator[str]:
        if MEASURES[expectation.measure].narrows_to == "scale_set":
            return
        for name, pool in self.config.pools.items():
            labels = sets_by_name(name, pool)
            if expectation.scale_set in labels and len(labels) > 1:
                yield f"{path}.scale_set: this measure is counted for a whole pool; write pool: {name}"

    def _is_machines(self, label: str) -> bool:
        return label in self.config.pools and self.config.pools[label].machines is not None

    def _takes_batch(self, name: str | None) -> bool:
        pools = self.config.pools
        return any(pool.demand.type == "jobs" for each, pool in pools.items() if name in (None, each))

    def _name_problems(self, path: str, section: Section) -> Iterator[str]:
        yield from _unknown(f"{path}.pool", "pool", getattr(section, "pool", None), list(self.config.pools))
        yield from _unknown(
            f"{path}.scale_set", "scale set", getattr(section, "scale_set", None), self.labels
        )


def _unknown(path: str, noun: str, name: str | None, known: list[str]) -> Iterator[str]:
    if name is not None and name not in known:
        yield f"{path}: the configuration has no {noun} {name}; it has {', '.join(known[:20])}"
