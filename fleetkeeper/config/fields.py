"""Field types shared by the configuration's models."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema

from fleetkeeper.common.durations import format_duration, parse_duration
from fleetkeeper.common.limits import MAX_NODES

UNLIMITED = "unlimited"
_MOST_JOBS = 1_000_000


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _seconds(value: object) -> float:
    if not isinstance(value, str):
        raise ValueError("a duration needs a unit; write it like 90s, 5m or 1h30m")
    seconds = parse_duration(value)
    if seconds < 1:
        raise ValueError("a duration must be at least 1s")
    return seconds


def _seconds_or_never(value: object) -> float | None:
    return None if value is None or str(value).strip().lower() == "never" else _seconds(value)


def _none_if_unlimited(value: object) -> object:
    return None if str(value).strip().lower() == UNLIMITED else value


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


_DURATION_PATTERN = r"(\d+d)?(\d+h)?(\d+m)?(\d+s)?"

Duration = Annotated[
    float,
    BeforeValidator(_seconds),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "pattern": f"^{_DURATION_PATTERN}$"}),
]
DurationOrNever = Annotated[
    float | None,
    BeforeValidator(_seconds_or_never),
    PlainSerializer(lambda seconds: "never" if seconds is None else format_duration(seconds)),
    WithJsonSchema({"type": "string", "pattern": f"^(never|{_DURATION_PATTERN})$"}),
]
Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Count = Annotated[int, Field(ge=0, le=MAX_NODES), BeforeValidator(_not_a_flag)]
JobsOrUnlimited = Annotated[
    Annotated[Whole, Field(ge=1, le=_MOST_JOBS)] | None,
    BeforeValidator(_none_if_unlimited),
    WithJsonSchema(
        {"anyOf": [{"type": "integer", "minimum": 1, "maximum": _MOST_JOBS}, {"const": UNLIMITED}]}
    ),
]
Amount = Annotated[float, Field(ge=0, le=1_000_000), BeforeValidator(_not_a_flag)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
SettingName = Annotated[str, Field(pattern=r"^FLEETKEEPER_SECRET_[A-Z0-9_]{1,64}$")]
"""Names the app setting that holds a secret. The prefix keeps the app's own settings out of reach."""
