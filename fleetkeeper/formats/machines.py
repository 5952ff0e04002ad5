"""What the API says about the VMs that a `machines` section would get."""

from msgspec import Struct


class MachineOffering(Struct, frozen=True):
    size: str
    cpus: int
    memory_gb: float
    spot: bool
    hourly_price: float | None
    """Azure's list price for the VM alone, without its disk and address."""


class QuotaToRaise(Struct, frozen=True):
    name: str
    limit: int
    unit: str


class MachinesReport(Struct, frozen=True):
    region: str
    currency: str
    at_once: int | None
    """How many such VMs the quotas allow, or null if the quotas cannot be read."""
    spot_at_once: int | None
    limited_by: QuotaToRaise | None
    offerings: list[MachineOffering]
    """The kinds of VM, in the order in which they are asked for."""
    problem: str | None
    """Why no size fits, if none does."""
