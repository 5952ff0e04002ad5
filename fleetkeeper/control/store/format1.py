"""Upgrades a pool's rows from format 1 to format 2. `format2` then takes them further."""

from typing import Any

from fleetkeeper.control.store import storage
from fleetkeeper.control.store.sets import IntentRow
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.sets import SetState

Data = dict[str, Any]

_LONGEST_CALL = 30.0
_READ_LAG = 60.0


@storage.upgrades(Node, from_format=1)
def _node(data: Data) -> Data:
    if load := (data.get("report") or {}).get("load"):
        used = {"cpus": load.get("used_cpus"), "memory_gb": load.get("used_memory_gb") or 0}
        load["used"] = None if used["cpus"] is None else used
    if commitment := data.get("commitment"):
        commitment["since"] = (data.get("closing") or {}).get("at", data["born_at"])
        commitment["ended"] = commitment.get("settles_at") is not None
        if commitment["ended"]:
            commitment["since"] = commitment["settles_at"] - _READ_LAG
    return data


@storage.upgrades(IntentRow, from_format=1)
def _intent(data: Data) -> Data:
    """Format 1 did not note when a call was answered, so it is taken to be as late as it can have been."""
    answered = data.get("sent_at") is not None and data.get("state") in ("running", "ended")
    return data | {"answered_at": data["sent_at"] + _LONGEST_CALL if answered else None}


@storage.upgrades(SetState, from_format=1)
def _set(data: Data) -> Data:
    """What format 1 doubted in fields of its own becomes writes in the log, which reads then confirm."""
    write = {"set_key": "", "subscription": "", "state": "ended", "outcome": "unknown"}
    log = []
    if data.get("owed") and data.get("owed_until", 0) > data.get("grown_at", 0):
        times = {"created_at": data.get("owed_since", 0), "answered_at": data["owed_until"] - _READ_LAG / 4}
        sent_at = max(data.get("asked_at") or [times["created_at"]])
        log.append(write | times | {"id": "owed", "kind": "grow", "count": data["owed"], "sent_at": sent_at})
    if data.get("unsure_until", 0) > (data.get("listed_at") or 0) - 15 * _READ_LAG:
        sent_at = data.get("unsure_until", 0) - _READ_LAG
        times = {"created_at": sent_at, "answered_at": sent_at + _LONGEST_CALL}
        if data.get("unsure_until"):
            log.append(write | times | {"id": "unanswered", "kind": "reimage"})
    size = data.get("size") or {}
    return data | {
        "log": log,
        "models": data.get("ledger", {}),
        "backoffs": data.get("setbacks", {}),
        # Format 1 knew neither GPUs nor each VM's own size, so the next listing asks for both.
        "sizes": {size["name"].lower(): size} if size.get("name") else {},
        "relist": True,
    }
