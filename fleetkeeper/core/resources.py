"""The one measure of what work needs, what a node uses and what a VM offers."""

import math
from collections.abc import Mapping

from msgspec import Struct

_ROUNDING = 1e-6
_UNSTATED_OFFER = 1.0
"""A node has one of any named thing that its offer leaves out, such as the port 8080."""
_PORT = "port:"
_BOOKKEEPING = ("x ", "anti-affinity:", "distinct:", "node")
"""How the names begin of the counts that stand for a share of a node's pods, or for keeping work apart."""


class Resources(Struct, frozen=True, omit_defaults=True, gc=False):
    cpus: float = 0
    memory_gb: float = 0
    gpus: float = 0
    counts: tuple[tuple[str, float], ...] = ()
    """Anything else that a scheduler counts, such as `port:8080` or `disk_mb`, sorted by name."""

    def with_counts(self, counts: Mapping[str, float]) -> "Resources":
        merged = tuple(sorted({**dict(self.counts), **counts}.items()))
        return Resources(self.cpus, self.memory_gb, self.gpus, merged)

    def less(self, need: "Resources", times: float = 1) -> "Resources":
        """Return what is left of these resources after the need has been met this many times."""
        left = Resources(
            self.cpus - times * need.cpus,
            self.memory_gb - times * need.memory_gb,
            self.gpus - times * need.gpus,
            self.counts,
        )
        if not need.counts:
            return left
        own = dict(self.counts)
        return left.with_counts({name: own.get(name, _UNSTATED_OFFER) - times * n for name, n in need.counts})

    def holds(self, need: "Resources") -> float:
        """Return how many times the need fits: a whole number, or infinity for an empty need."""
        most = self.cpus / need.cpus if need.cpus else math.inf
        if need.memory_gb:
            most = min(most, self.memory_gb / need.memory_gb)
        if need.gpus:
            most = min(most, self.gpus / need.gpus)
        for name, amount in need.counts:
            if amount:
                most = min(most, dict(self.counts).get(name, _UNSTATED_OFFER) / amount)
        return most if most == math.inf else max(0, int(most + _ROUNDING))

    def in_words(self) -> list[str]:
        """Return a phrase for each thing that a person asked for, without the planner's own bookkeeping."""
        amounts = {"CPUs": self.cpus, "GB of memory": self.memory_gb, "GPUs": self.gpus}
        phrases = [f"{_figure(amount)} {unit}" for unit, amount in amounts.items() if amount]
        for name, amount in self.counts:
            if name.startswith(_PORT):
                phrases.append(f"port {name.removeprefix(_PORT)}")
            elif not name.startswith(_BOOKKEEPING):
                phrases.append(f"{_figure(amount)} of {name}")
        return phrases


def _figure(amount: float) -> str:
    return f"{amount:,.3f}".rstrip("0").rstrip(".")
