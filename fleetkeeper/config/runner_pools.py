"""The runner pools that `fleetkeeper github connect` sets up, and that `replay --github` tries out."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from fleetkeeper.config.share import RECOMMENDED_WARM_BUDGET

_MEMORY_GB_PER_CPU = 4
"""GitHub's own Linux runners have the same ratio."""


class RunnerSize(NamedTuple):
    cpus: int
    architecture: Literal["x64", "arm64"]

    @property
    def memory_gb(self) -> int:
        return self.cpus * _MEMORY_GB_PER_CPU

    @property
    def label(self) -> str:
        suffix = "-arm64" if self.architecture == "arm64" else ""
        return f"fleetkeeper-{self.cpus}cpu{suffix}"


SIZES = (
    *(RunnerSize(cpus, "x64") for cpus in (2, 4, 8, 16)),
    *(RunnerSize(cpus, "arm64") for cpus in (2, 4, 8, 16)),
)


def runner_pool(size: RunnerSize, max_nodes: int, demand: Mapping[str, Any]) -> dict[str, Any]:
    """Return one pool as a user would write it. `demand` says whose jobs it runs, and how it signs in.

    The runners have one label only. With `self-hosted` or `linux` too, GitHub would give a job that asks for
    no more than those to whichever runner is idle, however large.
    """
    return {
        "mode": "manage",
        "machines": {"cpus": size.cpus, "memory_gb": size.memory_gb, "architecture": size.architecture},
        "max_nodes": max_nodes,
        "warm_budget": RECOMMENDED_WARM_BUDGET,
        "demand": {
            "type": "github",
            "labels": [size.label],
            "public_repositories": False,
            "rerun_evicted": True,
            **demand,
        },
    }
