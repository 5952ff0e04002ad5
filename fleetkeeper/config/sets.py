"""The sets of a pool: the entries of its `scale_sets`, or the one that stands for its `machines`."""

from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator

from fleetkeeper.config.fields import Amount, Count, Duration, Name, Section, Whole
from fleetkeeper.config.machines import Machines
from fleetkeeper.config.set_ids import SetRef, machines_id, parse_any_set_id, parse_set_id


class SetConfig(Section):
    id: str
    name: Name | None = Field(None, description="An alias, for two sets of one name.")
    max_nodes: Count | None = None
    hourly_price: Amount | None = Field(None, description="Of one VM. By default, Azure's list price.")
    parked_hourly_price: Amount | None = Field(None, description="Of one parked VM: its disks and addresses.")
    idle_timeout: Duration | None = Field(None, description="Overrides the pool's, where nodes report.")
    cpus: Annotated[Whole, Field(ge=1, le=4096)] | None = Field(None, description="Overrides the SKU API.")
    memory_gb: Amount | None = None
    gpus: Annotated[Whole, Field(ge=0, le=1024)] | None = None
    family: str | None = Field(None, max_length=80, description="Its quota family, as standardDSv5Family.")
    architecture: Literal["x64", "arm64"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_id(cls, value: object) -> object:
        return {"id": value} if isinstance(value, str) else value

    @field_validator("id")
    @classmethod
    def _scale_set_id(cls, value: str) -> str:
        return parse_set_id(value).id

    @property
    def ref(self) -> SetRef:
        return parse_any_set_id(self.id)

    @property
    def label(self) -> str:
        return self.name or self.ref.name


class MachinesSet(SetConfig):
    """A pool's `machines` in the form of its only set. No file lists one."""

    machines: Machines
    """The pool's section, with the deployment's group and subnet filled in where those are known."""
    boots_for: str = ""
    """The pool's demand and way of reporting, which decide what a VM installs as it boots."""

    @classmethod
    def of(cls, pool_name: str, machines: Machines, boots_for: str = "") -> "MachinesSet":
        set_id = machines_id(machines.resource_group, pool_name)
        return cls.model_construct(id=set_id, name="machines", machines=machines, boots_for=boots_for)


def unconfigured_set(set_id: str) -> SetConfig:
    """Return a set that has left the configuration, so that an operation on it can still be followed."""
    ref = parse_any_set_id(set_id)
    if ref.is_machines:
        return MachinesSet.of(ref.name, Machines(resource_group=ref.group_id))
    return SetConfig(id=set_id)
