"""The traces, which the project does not ship, and the pool that they are played on.

docs/benchmarks.md names their sources. In bitcoin-gha, all the jobs of a run arrive when the run is created.
travis-oss has whole builds of 138 projects, timed by their start. The dates of firefox-build are only
offsets.
"""

import os
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

from fleetkeeper.config import Pool
from fleetkeeper.replay.sorted_jobs import Arrival, SortedJobs, opened
from fleetkeeper.replay.trace import read_jobs

DAY = 86400
FOLDER = Path(os.environ.get("FLEETKEEPER_TRACES") or Path(__file__).parents[3] / "shared" / "traces")
TRAINING_DAYS = {"bitcoin-gha": 14, "travis-oss": 14, "firefox-build": 2}
SET = {
    "id": "/subscriptions/s/resourceGroups/ci/providers/Microsoft.Compute/virtualMachineScaleSets/ci",
    "hourly_price": 1,
    "parked_hourly_price": 0.075,
}
"""A cost is thus in hours of a running VM."""


def pool_section(**settings: object) -> dict[str, Any]:
    common = {"mode": "manage", "demand": {"type": "push"}, "busy": "check-in", "max_nodes": 1000}
    return {**common, "scale_sets": [SET], **settings}


def pool(**settings: object) -> Pool:
    return Pool.model_validate(pool_section(**settings))


def file_of(name: str) -> Path:
    return FOLDER / f"{name}.csv"


@cache
def arrivals(file: Path) -> list[Arrival]:
    with opened(file) as stream, closing(SortedJobs(read_jobs(stream, file.name))) as jobs:
        return list(jobs.arrivals())
