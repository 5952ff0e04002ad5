"""Upgrades a pool's rows from format 2 to format 3. A row is stored anew only when it next changes."""

from typing import Any

from fleetkeeper.control.store import storage
from fleetkeeper.control.store.sets import IntentRow
from fleetkeeper.core.node.node import Node
from fleetkeeper.core.node.states import ANY_MODEL
from fleetkeeper.core.sets import PoolState, SetState

Data = dict[str, Any]

UPGRADE_GRACE = 600.0
"""How long after an upgrade calls may still reach old instances, which cannot store them."""


@storage.upgrades(Node, from_format=2)
def _node(old: Data) -> Data:
    """Format 2 had a flat list of flags where a node now has tagged states and an incarnation."""
    return old | {
        "presence": _presence(old),
        "service": _service(old.get("closing"), old.get("commitment")),
        "incarnation": _incarnation(old),
        "models": _models(old),
        "refresh": _refresh(old),
        "cordoned": old.get("shut", False),
    }


def _presence(old: Data) -> Data:
    if old.get("gone_at") is None:
        return {"is": "present"}
    if old.get("surely_gone"):
        return {"is": "gone", "since": old["gone_at"]}
    return {"is": "missing", "since": old["gone_at"], "listings": old.get("missed_by", 1)}


def _service(closing: Data | None, commitment: Data | None) -> Data:
    if closing is None:
        return {"is": "open"}
    confirmed, parked_since = closing.get("confirmed", False), closing.get("parked_since")
    if commitment is not None:
        verdict = "succeeded" if commitment.get("succeeded") else "failed"
        result = {"call": commitment["kind"], "verdict": verdict} if commitment.get("ended") else None
        return closing | commitment | {"is": "committed", "was_confirmed": confirmed, "result": result}
    if parked_since is not None:
        return closing | {"is": "parked", "since": parked_since}
    return closing | {"is": "confirmed" if confirmed else "closing"}


def _incarnation(old: Data) -> Data:
    created_at = old["vm"].get("created_at") or old["born_at"]
    kept = {key: old[key] for key in ("has_run", "evicted_at", "maintenance", "former_boots") if key in old}
    return kept | {
        "born_at": old["born_at"],
        "generation": int(old["born_at"] > created_at),
        "health": _health(old),
        "disk": _disk(old),
    }


def _health(old: Data) -> Data:
    lost = old.get("lost", False)
    if old.get("report"):
        return {"is": "lost" if lost else "reporting", "report": old["report"]}
    if old.get("awaited_since") is not None:
        return {"is": "boot_failed" if lost else "booting", "since": old["awaited_since"]}
    if lost:
        return {"is": "unprovisioned"}
    return {"is": "unheard" if old.get("unheard") else "unwatched"}


def _disk(old: Data) -> str:
    # A node's row did not say whether its reimage had sent the upgrade yet, so it is taken to have.
    in_mid_reimage = (old.get("commitment") or {}).get("kind") == "reimage"
    if old.get("half_done") or in_mid_reimage:
        return "needs_wipe"
    return "was_parked" if old.get("was_parked") else "sound"


def _models(old: Data) -> list[int]:
    if old.get("model") is not None:
        return [old["model"], old["model"]]
    return [0, old["older_than"] - 1 if old.get("older_than") else ANY_MODEL.newest]


def _refresh(old: Data) -> Data | None:
    has_slot = old.get("turn", False)
    if old.get("due") is None:
        return {"is": "returning"} if has_slot else None
    return {"is": "in_slot" if has_slot else "due", "reason": old["due"], "urgent": old.get("urgent", False)}


@storage.upgrades(IntentRow, from_format=2)
def _intent_row(old: Data) -> Data:
    return {"intent": _intent(old)}


def _intent(old: Data) -> Data:
    """Format 2 had one shape for all intents, with the scale-set driver's figures among its fields."""
    notes = {key: old[key] for key in ("capacity", "floor", "etag") if old.get(key) is not None}
    count = old.get("count", 0)
    if old["kind"] == "grow":
        launch = {"count": count, "counted_out": old.get("nodes", []), "sent_count": old.get("raised_by", 0)}
        return old | launch | {"type": "launch", "notes": notes}
    if old["kind"] == "trim":
        return old | {"type": "trim", "count": count, "notes": notes}
    return old | {"type": "act"} | (_upgrade_call(old) if _is_at_its_upgrade(old) else {})


def _is_at_its_upgrade(old: Data) -> bool:
    """A reimage of format 2 made two calls. It becomes the call that it had reached."""
    has_not_begun = not old.get("committed") and not old.get("upgraded")
    return bool(old.get("upgrading") or (old.get("upgrade") and has_not_begun))


def _upgrade_call(old: Data) -> Data:
    upgraded = [instance for instance in old.get("instances", []) if instance in old.get("upgrade", [])]
    return {"kind": "upgrade", "instances": upgraded}


@storage.upgrades(SetState, from_format=2)
def _set(old: Data) -> Data:
    notes = {} if old.get("gap_since") is None else {"gap_since": old["gap_since"]}
    return old | {"log": [_intent(write) for write in old.get("log", [])], "notes": notes}


@storage.upgrades(PoolState, from_format=2)
def _pool(old: Data) -> Data:
    """For some minutes a node's calls may reach an old instance and fail, so its silence means nothing."""
    return old | {"hearing_since": old.get("passed_at", 0) + UPGRADE_GRACE}
