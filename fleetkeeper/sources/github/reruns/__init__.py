"""Runs a job that an eviction killed again, once, on a regular VM.

`records` stores the workflow runs that evictions have hit, and `victims` finds their jobs. `verdict` asks
GitHub how a run has ended, and `follow` takes each run from its eviction to its re-run.
"""

from fleetkeeper.sources.github.reruns.follow import Reruns

__all__ = ["Reruns"]
