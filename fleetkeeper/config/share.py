"""A share such as `80%`, or `off`. Inside the app it is a fraction, or None."""

import re
from functools import partial
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

RECOMMENDED_WARM_BUDGET = "80%"
"""The `warm_budget` of the pools that `fleetkeeper github connect` writes."""

_SHARE = re.compile(r"(\d{1,4}(?:\.\d)?) *%", re.ASCII)


def format_share(share: float | None) -> str:
    return "off" if share is None else f"{share * 100:g}%"


def is_set(value: object) -> bool:
    """Whether a share, as it was written, is anything but off. Some YAML writers turn `off` into false."""
    return value is not None and value is not False and str(value).strip().lower() != "off"


def _share_or_off(value: object, largest_percent: float) -> float | None:
    if not is_set(value):
        return None
    match = _SHARE.fullmatch(str(value).strip())
    if not match or not 1 <= float(match[1]) <= largest_percent:
        raise ValueError(f"expected off, or a share from 1% to {largest_percent:g}%, such as 80%")
    return round(float(match[1]) / 100, 3)


ShareOrOff = Annotated[
    float | None,
    BeforeValidator(partial(_share_or_off, largest_percent=99.9)),
    PlainSerializer(format_share),
    WithJsonSchema({"type": "string", "pattern": r"^(off|\d{1,2}(\.\d)?%)$"}),
]
BudgetOrOff = Annotated[
    float | None,
    BeforeValidator(partial(_share_or_off, largest_percent=1000)),
    PlainSerializer(format_share),
    WithJsonSchema({"type": "string", "pattern": r"^(off|\d{1,4}(\.\d)?%)$"}),
]
