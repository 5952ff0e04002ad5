"""What recent stock-outs say about which kinds of VM are worth asking for."""

from collections.abc import Iterable, Sequence

from fleetkeeper.core.backoff import Backoff, scope_of
from fleetkeeper.core.cloud import Choice
from fleetkeeper.core.intents import Notes
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.sets import SetState

_OUT_OF_STOCK = ("capacity", "sku_unavailable")
_AVOIDED_FOR = 1800.0
"""A size that was out of stock is asked after the others for this long, so that work seldom waits on it."""
_SCARCE_FOR = 600.0
_SIZES_WORTH_WAITING_FOR = 3
_LONGEST_SEARCH = 50.0
"""This is under a stock-out's first back-off, whose end would start the search again from the top."""
_GRANTED_NOTE = "spot_granted_at"


def was_out_of_stock(state: SetState, choice: Choice) -> bool:
    return _stock_out(state, choice, within=_AVOIDED_FOR) is not None


def spot_is_scarce(state: SetState, choices: Sequence[Choice]) -> bool:
    """Whether work has waited long enough for spot sizes that Azure accepted and then could not allocate.

    A refusal that comes at once costs no time, so it never keeps a spot size from being asked for.
    """
    spot = [choice for choice in choices if choice.spot and choice.withdrawn_at is None]
    granted_at = float(state.notes.get(_GRANTED_NOTE, 0))
    recent = (_stock_out(state, choice, within=_SCARCE_FOR) for choice in spot)
    in_a_row = [each for each in recent if each is not None and each.at > granted_at]
    if len(in_a_row) < min(_SIZES_WORTH_WAITING_FOR, len(spot)):
        return False
    return sum(each.took for each in in_a_row) >= _LONGEST_SEARCH


def note_grants(notes: Notes, nodes: Iterable[Node]) -> Notes:
    """Return the notes with the time at which Azure last created a spot VM that then ran."""
    granted = [node.created_at for node in nodes if node.vm.spot and node.incarnation.has_run]
    return notes | {_GRANTED_NOTE: max([float(notes.get(_GRANTED_NOTE, 0)), *granted])}


def _stock_out(state: SetState, choice: Choice, within: float) -> Backoff | None:
    backoff = state.backoffs.get(scope_of("grow", choice.name))
    if backoff is None or backoff.failure.kind not in _OUT_OF_STOCK:
        return None
    return backoff if (state.listed_at or 0) - backoff.at < within else None
