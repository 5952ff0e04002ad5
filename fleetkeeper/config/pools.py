"""Pools, and the configuration as a whole."""

import re
import zlib
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)

from fleetkeeper.common.limits import MAX_NODES
from fleetkeeper.config.demand import KNOWS_WHO_IS_BUSY, AnyDemand
from fleetkeeper.config.fields import (
    UNLIMITED,
    Amount,
    Count,
    Duration,
    DurationOrNever,
    JobsOrUnlimited,
    Name,
    Section,
    Whole,
)
from fleetkeeper.config.machines import Machines
from fleetkeeper.config.permissions import Permissions, permissions_of
from fleetkeeper.config.schedules import Schedule
from fleetkeeper.config.set_ids import SetRef
from fleetkeeper.config.sets import MachinesSet, SetConfig
from fleetkeeper.config.share import BudgetOrOff, ShareOrOff, is_set
from fleetkeeper.config.tags import Tags

Mode = Literal["observe", "grow", "manage"]
MAX_POOLS = 200
MAX_SETS_PER_POOL = 50


class Pool(Section):
    mode: Mode = "observe"
    scale_sets: tuple[SetConfig, ...] = Field((), max_length=MAX_SETS_PER_POOL)
    machines: Machines | None = Field(None, description="VMs that Fleetkeeper creates itself.")
    demand: AnyDemand
    busy: Literal["always", "check-in", "never"] | None = Field(
        None, description="How to tell that a node is busy. Default always; left out where the demand knows."
    )
    strategy: Literal["ordered", "balanced"] = "ordered"
    min_nodes: Count = 0
    min_nodes_on: Literal["any", "spot"] = Field(
        "any", description="The sets that min_nodes and spare_nodes may use."
    )
    max_nodes: Count | None = None
    spare_nodes: Count = Field(0, description="Idle nodes kept ready beyond the demand.")
    forecast: ShareOrOff = Field(
        None, description="Keep the spares that cover this share of rises in demand."
    )
    warm_budget: BudgetOrOff = Field(
        None, description="What being ready may cost, as a share of the jobs' cost on regular VMs."
    )
    schedules: tuple[Schedule, ...] = Field((), max_length=50, description="The first that applies wins.")
    max_hourly_cost: Amount | None = None
    priority: Annotated[Whole, Field(ge=-1000, le=1000)] = Field(
        0, description="Higher gets quota and shared work first."
    )
    tags: Tags = Field({})
    max_unavailable: Whole | str = "10%"
    canary: Literal["report", "job"] = Field("report", description="What proves a new model.")
    max_age: DurationOrNever = None
    max_jobs: JobsOrUnlimited = Field(None, description="Jobs to a disk. The default is 1 for GitHub.")
    drain_timeout: DurationOrNever = Field(None, description="Interrupt work on a node closed this long.")
    idle_timeout: Duration = 600.0
    park_for: DurationOrNever = Field(
        None, description="Deallocate idle nodes, and delete them after this long."
    )
    boot_timeout: Duration = 900.0
    lost_after: Duration = 60.0
    busy_lost_after: Duration = Field(
        420.0, description="The same for a node whose job fills it. Follows lost_after if only that is set."
    )
    remove_lost_after: DurationOrNever = None
    retry_interval: Duration = 300.0
    resync_interval: Duration = 300.0

    @model_validator(mode="before")
    @classmethod
    def _defaults_by_demand(cls, value: Any) -> Any:
        demand = value.get("demand") if isinstance(value, dict) else None
        kind = demand.get("type") if isinstance(demand, dict) else None
        if kind == "jobs":
            return {"remove_lost_after": "10m", **value}
        if kind == "github" and value.get("max_jobs") is None:
            return {**value, "max_jobs": 1}
        if isinstance(kind, str) and kind not in KNOWS_WHO_IS_BUSY and value.get("busy") is None:
            return {**value, "busy": "always"}
        return value

    @model_validator(mode="after")
    def _lost_after_covers_busy_nodes_too(self) -> Self:
        written = self.model_fields_set
        if "lost_after" in written and "busy_lost_after" not in written:
            object.__setattr__(self, "busy_lost_after", self.lost_after)
        return self

    @model_validator(mode="before")
    @classmethod
    def _default_under_warm_budget(cls, value: Any) -> Any:
        """The budget says which idle nodes are worth keeping, so the others go soon."""
        if isinstance(value, dict) and is_set(value.get("warm_budget")):
            return {"idle_timeout": "1m", **value}
        return value

    @model_serializer(mode="wrap")
    def _as_written(self, serialize: SerializerFunctionWrapHandler) -> Any:
        """The set that stands for `machines` is made anew whenever the configuration is read."""
        document = serialize(self)
        if self.machines:
            document.pop("scale_sets", None)
        return document

    @field_serializer("max_jobs")
    def _keep_unlimited(self, max_jobs: int | None) -> int | str | None:
        """A null is not stored, and would read back as GitHub's default."""
        return UNLIMITED if max_jobs is None and self.demand.type == "github" else max_jobs

    @field_validator("max_unavailable", mode="before")
    @classmethod
    def _count_or_share(cls, value: object) -> int | str:
        match = re.fullmatch(r"(\d{1,6}) *(%?)", str(value).strip(), re.ASCII)
        if not match or not 1 <= int(match[1]) <= (100 if match[2] else MAX_NODES):
            raise ValueError("expected a count of at least 1, or a share from 1% to 100%")
        return f"{int(match[1])}%" if match[2] else int(match[1])

    @model_validator(mode="after")
    def _has_one_source_of_vms(self) -> Self:
        listed = [entry for entry in self.scale_sets if not isinstance(entry, MachinesSet)]
        if self.machines is None and not listed:
            raise ValueError(
                "scale_sets: list at least one, or give machines to have Fleetkeeper create VMs "
                "(`machines: {}` takes every default)"
            )
        if self.machines is None:
            return self
        if listed:
            raise ValueError("machines: a pool takes either machines or scale_sets; make it two pools")
        if not self.owns_size:
            raise ValueError("machines: only Fleetkeeper creates these VMs, so demand cannot be external")
        if self.busy == "always":
            raise ValueError(
                "busy: Fleetkeeper must know when it may delete its machines. Write check-in if the VMs "
                "say when they are busy, or never if they may be deleted at any time"
            )
        if self.park_for is not None:
            raise ValueError("park_for: machines are deleted and never parked, so leave it out")
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        kind = self.demand.type
        if kind in KNOWS_WHO_IS_BUSY and self.busy is not None:
            raise ValueError(f"busy: leave it out, because demand {kind} knows who is busy")
        if self.max_nodes is None and kind != "external":
            raise ValueError("max_nodes: required unless demand is external")
        floors = [self.min_nodes, *(schedule.min_nodes or 0 for schedule in self.schedules)]
        if self.max_nodes is not None and max(floors) > self.max_nodes:
            raise ValueError(f"min_nodes: {max(floors)} is above max_nodes ({self.max_nodes})")
        lacks_a_price = not self.machines and any(entry.hourly_price is None for entry in self.scale_sets)
        if self.max_hourly_cost is not None and lacks_a_price:
            raise ValueError("max_hourly_cost: needs an hourly_price on every scale set")
        if self.max_jobs is not None and not self.reports:
            raise ValueError("max_jobs: needs nodes that report; set busy: check-in")
        if self.park_for is not None and not (self.reports and self.owns_size):
            raise ValueError("park_for: needs nodes that report, and a demand other than external")
        if self.forecast is not None and kind in ("external", "target"):
            raise ValueError(f"forecast: needs a demand that rises with work, which {kind} does not")
        if self.warm_budget is not None and kind in ("external", "target"):
            raise ValueError(f"warm_budget: needs a demand that rises with work, which {kind} does not")
        if self.warm_budget is not None and not self.reports:
            raise ValueError("warm_budget: needs nodes that report; set busy: check-in")
        if self.canary == "job" and not self.reports:
            raise ValueError("canary: job needs nodes that report; set busy: check-in")
        labels = [s.label.lower() for s in self.scale_sets]
        twice = next((s for s in self.scale_sets if labels.count(s.label.lower()) > 1), None)
        if twice:
            raise ValueError(f"scale_sets: two are called {twice.label}; remove one or give it a name: alias")
        unknown = [name for name in self.demand.scale_set_names() if name.lower() not in labels]
        if unknown:
            raise ValueError(f"demand: the pool has no scale set called {unknown[0]}")
        return self

    @model_validator(mode="after")
    def _has_one_cluster(self) -> Self:
        if self.demand.type != "kubernetes":
            return self
        if len({ref.cluster_id.lower() for ref in self.node_pools}) > 1:
            raise ValueError("scale_sets: the node pools are of several clusters; give each cluster a pool")
        if not self.node_pools and not self.demand.address:
            raise ValueError("demand.address: required unless scale_sets lists a node pool of AKS")
        return self

    def with_machines_set(self, name: str, group: str | None = None, subnet: str | None = None) -> "Pool":
        """Return the pool with its `machines`, if it has any, as its only set."""
        if self.machines is None:
            return self
        boots_for = f"{self.demand.type} with check-in" if self.busy == "check-in" else self.demand.type
        entry = MachinesSet.of(name, self.machines.with_defaults(group, subnet), boots_for)
        return self.model_copy(update={"scale_sets": (entry,)})

    @property
    def node_pools(self) -> list[SetRef]:
        """Those of the pool's sets that are node pools of AKS."""
        return [entry.ref for entry in self.scale_sets if entry.ref.cluster]

    @property
    def calls_aks_as_the_app(self) -> bool:
        """Whether the pool calls an API server that AKS hosts. No other address gets the app's own token."""
        if self.demand.type != "kubernetes" or not self.node_pools:
            return False
        if not self.demand.address:
            return True
        address = urlsplit(self.demand.address)
        return address.scheme == "https" and (address.hostname or "").endswith(".azmk8s.io")

    @property
    def reports(self) -> bool:
        """Whether nodes say what they run, by check-in, the agent or a scheduler."""
        return self.busy in (None, "check-in")

    @property
    def has_scheduler(self) -> bool:
        """Someone else places the work, on workers that are open from the moment they boot."""
        return self.busy is None and self.demand.type != "jobs"

    @property
    def owns_size(self) -> bool:
        return self.demand.type != "external"

    @property
    def learns_spares(self) -> bool:
        """Whether the pool works out from its own past how many spares to hold."""
        return self.forecast is not None or self.warm_budget is not None

    @property
    def permissions(self) -> Permissions:
        return permissions_of(self.mode, self.busy, self.owns_size)

    def find_set(self, key: str) -> SetConfig | None:
        return next((s for s in self.scale_sets if s.ref.key == key), None)

    def idle_timeout_of(self, set_key: str) -> float:
        entry = self.find_set(set_key)
        return self.idle_timeout if entry is None or entry.idle_timeout is None else entry.idle_timeout

    def unavailable_limit(self, nodes: int) -> int:
        if isinstance(self.max_unavailable, int):
            return self.max_unavailable
        return max(1, nodes * int(self.max_unavailable[:-1]) // 100)

    @property
    def size_settings(self) -> str:
        """A checksum of the settings that bound or fix the pool's size."""
        target = (self.demand.nodes, self.demand.cpus) if self.demand.type == "target" else None
        of_sets = [(entry.max_nodes, entry.hourly_price) for entry in self.scale_sets]
        settings = target, self.min_nodes, self.spare_nodes, self.max_nodes, self.max_hourly_cost, of_sets
        return f"{zlib.crc32(repr(settings).encode()):x}"

    def floors(self, now: float) -> tuple[int, int]:
        """`min_nodes` and `spare_nodes` as they stand at `now`."""
        active = [schedule for schedule in self.schedules if schedule.covers(now)]
        return (
            next((s.min_nodes for s in active if s.min_nodes is not None), self.min_nodes),
            next((s.spare_nodes for s in active if s.spare_nodes is not None), self.spare_nodes),
        )


class Config(Section):
    version: Literal[1] = 1
    pools: dict[Name, Pool] = Field(max_length=MAX_POOLS)
    rate_limit_reserve: Annotated[float, Field(ge=0, le=0.95)] = Field(
        0.5, description="The share of each subscription-wide rate limit that is left to other callers."
    )
    history_retention: Duration = 14 * 86400.0
    currency: Annotated[str, Field(pattern="^[A-Z]{3}$")] | None = Field(
        None, description="Of every price, as USD or EUR. Azure's list prices are then fetched in it."
    )

    @field_validator("currency", mode="before")
    @classmethod
    def _currency_code(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        if not re.fullmatch("[A-Za-z]{3}", value.strip()):
            raise ValueError("expected a code of three letters, such as USD or EUR")
        return value.strip().upper()

    @field_validator("pools")
    @classmethod
    def _machines_as_sets(cls, pools: dict[str, Pool]) -> dict[str, Pool]:
        return {name: pool.with_machines_set(name) for name, pool in pools.items()}

    def with_machine_defaults(self, group: str | None, subnet: str | None) -> "Config":
        """Return the configuration as it applies in a deployment that made this group and subnet."""
        pools = {name: pool.with_machines_set(name, group, subnet) for name, pool in self.pools.items()}
        return self.model_copy(update={"pools": pools})

    def currency_of(self, pool: Pool) -> str:
        """Return the currency of all the pool's prices.

        It is empty where the user typed prices and named no currency. Such a pool gets no list prices, since
        those could be in another currency.
        """
        if self.currency:
            return self.currency
        has_typed_prices = any(entry.hourly_price or entry.parked_hourly_price for entry in pool.scale_sets)
        return "" if has_typed_prices else "USD"

    @model_validator(mode="after")
    def _no_overlap(self) -> Self:
        owners: dict[str, str] = {}
        for name, pool in self.pools.items():
            if sum(other.lower() == name.lower() for other in self.pools) > 1:
                raise ValueError(f"pools.{name}: another pool has this name in another letter case")
            for index, entry in enumerate(pool.scale_sets):
                if entry.ref.key in owners:
                    raise ValueError(
                        f"pools.{name}.scale_sets.{index}: {entry.ref.name} is already in pool "
                        f"{owners[entry.ref.key]}; a scale set belongs to one pool"
                    )
                owners[entry.ref.key] = name
        return self
