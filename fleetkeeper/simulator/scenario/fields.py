"""Field types of a scenario file."""

from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema, create_model

from fleetkeeper.common.durations import parse_duration
from fleetkeeper.config.fields import Section, Whole
from fleetkeeper.simulator.cloud import Faults, Switches, Timings, errors, quotas
from fleetkeeper.simulator.cloud.sizes import MORE_SIZES, SIZES
from fleetkeeper.simulator.cloud.standalone import MachineSwitches
from fleetkeeper.simulator.instance import HostFaults


def _seconds(value: object) -> float:
    if not isinstance(value, str):
        raise ValueError("a time needs a unit; write it like 0s, 5m or 1h30m")
    return parse_duration(value)


def _number_or_seconds(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number or a duration, not true or false")
    return parse_duration(value) if isinstance(value, str) else value


Seconds = Annotated[float, BeforeValidator(_seconds), WithJsonSchema({"type": "string"})]
"""A duration that may be `0s`."""
Bound = Annotated[float, BeforeValidator(_number_or_seconds)]
Chance = Annotated[float, Field(ge=0, le=1)]
VmCount = Annotated[Whole, Field(ge=0, le=1000)]
Cpus = Annotated[Whole, Field(ge=0, le=quotas.AMPLE)]


def choice_of(*words: str) -> Any:
    return Literal[words]


SizeName = choice_of(*SIZES)
MachineSizeName = choice_of(*SIZES, *MORE_SIZES)
QuotaName = choice_of(*quotas.NAMES, *(size.family for size in MORE_SIZES.values()))
ErrorCode = choice_of(*errors.CODES)


def _section(name: str, kinds: dict[str, Any]) -> type[Section]:
    """A section whose keys may each be left out, which keeps the simulator's own default."""
    members: dict[str, Any] = {key: (kind, None) for key, kind in kinds.items()}
    return create_model(name, __base__=Section, **members)


def _switch(choices: tuple[Any, ...]) -> Any:
    if isinstance(choices[0], bool):
        return bool
    if isinstance(choices[0], str):
        return choice_of(*choices)
    return Seconds if isinstance(choices[0], float) else Annotated[Whole, Field(ge=1, le=1000)]


SwitchesSection: Any = _section(
    "Switches",
    {f.name: _switch(f.metadata["choices"]) for f in (*fields(Switches), *fields(MachineSwitches))},
)
TimingsSection: Any = _section("Timings", {f.name: Seconds for f in fields(Timings)})
FaultsSection: Any = _section("Faults", {f.name: Chance for f in (*fields(Faults), *fields(HostFaults))})


def given(section: Section | None) -> dict[str, Any]:
    """The keys that were written, with their values."""
    return section.model_dump(exclude_unset=True) if section else {}
