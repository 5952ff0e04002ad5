"""Whatever arrives, a parser gives a value that can be stored, or raises the one error that it declares."""

import json
from contextlib import suppress
from functools import partial

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetkeeper.adapters.events import EVENT_TYPES, parse_signals
from fleetkeeper.adapters.moments import parse_moment
from fleetkeeper.common.errors import Refused
from fleetkeeper.compute.arm.classify import MAX_MESSAGE, classify
from fleetkeeper.compute.scale_set import bodies
from fleetkeeper.compute.scale_set import vms as compute_vms
from fleetkeeper.compute.scale_set.skus import parse_skus
from tests.support.canned_arm import REF, listed_vm

TIME = "2026-01-05T10:00:00Z"
ERROR = {
    "code": "A",
    "message": "Exceeds quota. Current Limit: 1",
    "details": [{"code": "B", "message": "{}"}],
}
PROFILE = {
    "timeCreated": TIME,
    "priority": "Spot",
    "a": [{"name": "a", "properties": {"settings": {"k": 1}}}],
}
SET = {
    "id": REF.id,
    "location": "a",
    "sku": {"capacity": 1},
    "properties": {"virtualMachineProfile": PROFILE},
}
VMS = {"value": [listed_vm(0, "PowerState/running", timeCreated=TIME, virtualMachineScaleSet={"id": REF.id})]}
USAGES = {"value": [{"name": {"value": "cores"}, "limit": 1, "currentValue": 0}]}
SKU = {"resourceType": "virtualMachines", "name": "a", "capabilities": [{"name": "vCPUs", "value": "2"}]}
NOTICE = {"EventType": "Preempt", "Resources": ["a"], "occurredTime": TIME, "targetResourceId": REF.id}
DATA = {"resourceInfo": {"properties": NOTICE}, "claims": {"appid": "a"}, "operationName": "a"}
EVENTS = [{"type": kind, "subject": REF.id, "time": TIME, "data": DATA} for kind in EVENT_TYPES[-3::2]]

PARSERS = {
    "scale set": (bodies.parse_scale_set, SET, ValueError),
    "uniform VMs": (compute_vms.parse_uniform, VMS, ValueError),
    "flexible VMs": (partial(compute_vms.parse_flexible, REF.id), VMS, ValueError),
    "operation": (bodies.parse_operation, {"status": "Failed", "error": ERROR}, ValueError),
    "usages": (bodies.parse_usages, USAGES, ValueError),
    "sizes": (parse_skus, {"value": [SKU]}, ValueError),
    "events": (parse_signals, [*EVENTS, EVENTS[0] | {"type": EVENT_TYPES[0]}], Refused),
}

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=20)
odd_texts = st.sampled_from(["inf", "nan", "1e999", "\ud800", "\x00", "²", "9999-12-31T23:59:59-23:59"])
junk = st.recursive(
    scalars | odd_texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=5), inner, max_size=2),
    max_leaves=3,
)


def damaged(value):
    """The value with one part, at any depth, replaced by junk."""
    if isinstance(value, dict):
        parts = [damaged(item).map(lambda new, key=key: value | {key: new}) for key, item in value.items()]
    elif isinstance(value, list):
        parts = [damaged(item).map(lambda new: [new]) for item in value]
    else:
        parts = []
    return st.sampled_from([junk, *parts * 3]).flatmap(lambda strategy: strategy)


def messages(good):
    return damaged(good).map(lambda value: json.dumps(value).encode()) | st.binary(max_size=20)


@pytest.mark.parametrize(("parse", "good", "declared"), PARSERS.values(), ids=PARSERS)
def test_a_parser_raises_only_what_it_declares(parse, good, declared):
    assert parse(json.dumps(good).encode())

    @given(messages(good))
    @settings(max_examples=120)
    def check(body):
        value = None
        with suppress(declared):
            value = parse(body)
        assert msgspec.json.encode(value)

    check()


@given(st.none() | st.integers(100, 599), messages({"error": ERROR}))
def test_any_error_is_classified_into_something_safe_to_show(status, body):
    failure = classify(status, body)
    assert 0 < len(failure.message) <= MAX_MESSAGE
    assert failure.code
    assert (failure.code + failure.message).isprintable()


@given(odd_texts | st.text("0123456789-+:/ ,TZAPMJanMonGT", max_size=40) | st.datetimes().map(str))
def test_a_time_is_plausible_or_unknown(text):
    moment = parse_moment(text)
    assert moment is None or 0 <= moment < 2**35
