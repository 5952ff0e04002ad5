"""Each flag of a format 2 node, and each stage of a format 2 intent, keeps its meaning."""

import json

import pytest

from fleetkeeper.control.store import storage
from fleetkeeper.control.store.sets import IntentRow
from fleetkeeper.core.intents import ActOnVms, Launch, Trim
from fleetkeeper.core.node import states as nodes
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.sets import SetState

NODE = {"vm": {"vm_id": "v", "instance_id": "0", "name": "a_0"}, "set_key": "a", "born_at": 5}
CLOSING = {"id": "c", "reason": "stale_model", "at": 6}
TAKEN = {"intent": "i", "kind": "reimage", "since": 7}
CLOSED = "c", "stale_model", 6
INTENT = {"id": "i", "set_key": "a", "subscription": "s", "created_at": 1}
SHARED = {"id": "i", "set_key": "a", "created_at": 1}
REIMAGE = {"kind": "reimage", "nodes": ["v", "w"], "upgrade": ["0"]}
SENT = {"committed": ["0", "1"], "instances": ["0", "1"], "model_key": "m"}


def opened(data, kind):
    return storage.decode(json.dumps({"v": 2, "data": data}), kind)


@pytest.mark.parametrize(
    ("flags", "part", "value"),
    [
        ({"gone_at": 9, "missed_by": 3}, "presence", nodes.Missing(9, 3)),
        ({"gone_at": 9, "surely_gone": True}, "presence", nodes.Gone(9)),
        ({}, "health", nodes.Unwatched()),
        ({"unheard": True}, "health", nodes.Unheard()),
        ({"awaited_since": 8}, "health", nodes.Booting(8)),
        ({"awaited_since": 8, "lost": True}, "health", nodes.BootFailed(8)),
        ({"lost": True}, "health", nodes.Unprovisioned()),
        ({"report": {"at": 8}}, "health", nodes.Reporting(nodes.Report(8))),
        ({"report": {"at": 8}, "lost": True}, "health", nodes.Lost(nodes.Report(8))),
        ({}, "service", nodes.Open()),
        ({"closing": CLOSING}, "service", nodes.Closing(*CLOSED)),
        ({"closing": CLOSING | {"confirmed": True}}, "service", nodes.Confirmed(*CLOSED)),
        ({"closing": CLOSING | {"parked_since": 8}}, "service", nodes.Parked(*CLOSED, 8)),
        (
            {"closing": CLOSING | {"parked_since": 8}, "commitment": TAKEN | {"kind": "start"}},
            "service",
            nodes.Committed(*CLOSED, False, "i", "start", 7, parked_since=8),
        ),
        (
            {
                "closing": CLOSING | {"confirmed": True},
                "commitment": TAKEN | {"ended": True, "succeeded": True},
            },
            "service",
            nodes.Committed(*CLOSED, True, "i", "reimage", 7, nodes.Result("reimage", "succeeded")),
        ),
        ({"closing": CLOSING, "commitment": TAKEN}, "needs_wipe", True),
        ({"half_done": True}, "needs_wipe", True),
        ({"was_parked": True}, "incarnation", nodes.Incarnation(5, disk="was_parked")),
        ({"model": 4}, "model", 4),
        ({"older_than": 4}, "models", nodes.ModelSpan(0, 3)),
        ({}, "models", nodes.ANY_MODEL),
        ({"due": "stale_model", "urgent": True}, "refresh", nodes.Due("stale_model", True)),
        ({"due": "max_age", "turn": True}, "refresh", nodes.InSlot("max_age")),
        ({"turn": True}, "refresh", nodes.Returning()),
    ],
)
def test_a_node_keeps_its_state(flags, part, value):
    assert getattr(opened(NODE | flags, Node), part) == value


@pytest.mark.parametrize(
    ("fields", "intent"),
    [
        (
            {"kind": "grow", "count": 2, "capacity": 5, "floor": 3, "etag": "e", "raised_by": 1}
            | {"probe": True, "nodes": ["v"]},
            Launch(
                **SHARED,
                count=2,
                notes={"capacity": 5, "floor": 3, "etag": "e"},
                sent_count=1,
                probe=True,
                counted_out=("v",),
            ),
        ),
        (
            {"kind": "trim", "count": 2, "capacity": 1, "nodes": ["v"]},
            Trim(**SHARED, count=2, notes={"capacity": 1}, nodes=("v",)),
        ),
        (
            {"kind": "remove", "nodes": ["v"], "committed": ["0"], "instances": ["0"]},
            ActOnVms(**SHARED, kind="remove", nodes=("v",), instances=("0",)),
        ),
        (REIMAGE, ActOnVms(**SHARED, kind="upgrade", nodes=("v", "w"))),
        (
            REIMAGE | SENT | {"upgrading": True},
            ActOnVms(**SHARED, kind="upgrade", nodes=("v", "w"), instances=("0",), model_key="m"),
        ),
        (
            REIMAGE | SENT | {"upgraded": True},
            ActOnVms(**SHARED, kind="reimage", nodes=("v", "w"), instances=("0", "1"), model_key="m"),
        ),
    ],
)
def test_an_intent_becomes_the_call_that_it_had_reached(fields, intent):
    assert opened(INTENT | fields, IntentRow).intent == intent
    assert opened({"log": [INTENT | fields]}, SetState).log == (intent,)
