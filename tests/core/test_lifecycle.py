"""The table of moves is the only way to change a node's state."""

import re
from pathlib import Path

import pytest

import fleetkeeper
from fleetkeeper.core.cloud import Vm
from fleetkeeper.core.node import lifecycle as life
from fleetkeeper.core.node import states as nodes
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import Incarnation

NEW = Node(vm=Vm(vm_id="a", instance_id="0", name="linux_0"), set_key="linux", incarnation=Incarnation(0))
EVENTS = (
    *(life.Listed(), life.Unlisted(1), life.ProvedGone()),
    *(life.Reported(nodes.Report(1)), life.FellSilent(), life.Booted(1), life.BootTimedOut()),
    *(life.MayBeOpen(), life.Unwatch(), life.CreationFailed(), life.CreationEnded()),
    life.BootScriptFailed(1),
    *(life.Close("c", "scale_in", 1), life.Confirm(), life.Unconfirm(), life.Reopen()),
    *(life.Commit("i", "remove", 1), life.CallEnded(nodes.Result("remove", "succeeded"))),
    *(life.NextCall("j"), life.VmIdChanged("d")),
    *(life.Release(), life.Park(1), life.Unpark()),
)


def _reachable(state):
    """One node for each value of the state that events can lead to, and every move tried from it."""
    events = [event for event in EVENTS if any(move.event is type(event) for move in life.MOVES[state])]
    found, waiting, made = {type(getattr(NEW, state))}, [NEW], set()
    while waiting:
        node = waiting.pop()
        for event in events:
            try:
                moved = life.apply(node, event)
            except life.IllegalMove:
                continue
            target = type(getattr(moved, state))
            made.add((type(getattr(node, state)), type(event), target))
            waiting += [] if target in found else [moved]
            found.add(target)
    return made


@pytest.mark.parametrize("state", life.MOVES)
def test_every_move_of_the_table_can_be_made_and_no_other(state):
    table = {(source, move.event, move.target) for move in life.MOVES[state] for source in move.sources}
    assert _reachable(state) == table


def test_a_committed_node_cannot_be_reopened():
    committed = life.apply(NEW, life.Close("c", "scale_in", 1), life.Commit("i", "remove", 1))
    with pytest.raises(life.IllegalMove, match="linux_0 is Committed"):
        life.apply(committed, life.Reopen())


def test_nothing_else_sets_a_state():
    root = Path(fleetkeeper.__file__).parent
    sources = (path for part in ("core", "control", "sources") for path in root.glob(f"{part}/**/*.py"))
    setters = {path.name for path in sources if re.search(r"\b(presence|health|service)=", path.read_text())}
    assert setters <= {"lifecycle.py", "merging.py"}
