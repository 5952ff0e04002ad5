"""What differs between two configurations, as lines for people."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from fleetkeeper.config.parse import normalised
from fleetkeeper.config.pools import Config, Pool


class Change(NamedTuple):
    pool: str | None
    """None for a setting of the whole fleet."""
    text: str
    """Starts with `+` for added, `-` for removed and `~` for changed."""


def differences(old: Config, new: Config) -> list[Change]:
    before, after = normalised(old), normalised(new)
    pools_before, pools_after = before.pop("pools"), after.pop("pools")
    changes = [Change(None, text) for text in _compare("", before, after)]
    old_names = {name.lower(): name for name in old.pools}
    for key, name in (old_names | {name.lower(): name for name in new.pools}).items():
        old_name = old_names.get(key)
        if name not in new.pools:
            texts = [f"- pools.{name}: no longer managed; any VMs in it are left running"]
        elif old_name is None:
            pool = new.pools[name]
            sets = ", ".join(entry.label for entry in pool.scale_sets)
            texts = [f"+ pools.{name}: mode {pool.mode}, demand {pool.demand.type}, on {sets}"]
        else:
            was, now = pools_before[old_name], pools_after[name]
            sets_was = _by_label(old.pools[old_name], was.pop("scale_sets", []))
            sets_now = _by_label(new.pools[name], now.pop("scale_sets", []))
            texts = [
                *([f"~ pools.{name}: was written {old_name}"] if old_name != name else []),
                *_compare(f"pools.{name}.", was, now),
                *_compare_sets(f"pools.{name}.scale_sets", sets_was, sets_now),
            ]
        changes += [Change(name, text) for text in texts]
    return changes


def _by_label(pool: Pool, documents: list[Any]) -> dict[str, Any]:
    return {entry.label: document for entry, document in zip(pool.scale_sets, documents, strict=False)}


def _compare_sets(path: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for label in old | new:
        if label not in new:
            yield f"- {path}.{label}: no longer managed; any VMs in it are left running"
        elif label not in old:
            yield f"+ {path}.{label}: {_shown(new[label])}"
        else:
            yield from _compare(f"{path}.{label}.", old[label], new[label])
    if list(new) != [label for label in old | new if label in new]:
        yield f"~ {path}: in order of preference, now {', '.join(new)}"


def _compare(prefix: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for key in old | new:
        if key not in new:
            yield f"- {prefix}{key}: {_shown(old[key])}"
        elif key not in old:
            yield f"+ {prefix}{key}: {_shown(new[key])}"
        elif isinstance(old[key], dict) and isinstance(new[key], dict):
            yield from _compare(f"{prefix}{key}.", old[key], new[key])
        elif old[key] != new[key]:
            yield f"~ {prefix}{key}: {_shown(old[key])} -> {_shown(new[key])}"


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
