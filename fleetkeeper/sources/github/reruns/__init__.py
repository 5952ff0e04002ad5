"""Runs a job that an eviction killed again, once, on a regular VM.

`records` stores the workflow runs that evictions have hit, `victims` finds the jobs that they killed, and
`follow` takes each run from its eviction to its re-run.
"""

from fleetkeeper.sources.github.reruns.follow import Reruns

__all__ = ["Reruns"]
