"""Learns from a pool's own past how many spare nodes to hold.

`history` records how far demand rose in the time that a node takes to come up, and `lead_times` measures that
time. `budget` keeps the account of a pool's `warm_budget`. `learning` adds each pass to all of these, and
`outlook` turns them into a number of spares.
"""

from fleetkeeper.core.forecast.history import DemandHistory, observed
from fleetkeeper.core.forecast.lead_times import LeadTimes
from fleetkeeper.core.forecast.learning import Reading, learn
from fleetkeeper.core.forecast.outlook import explain, next_look, spares, wanted_spares

__all__ = [
    "DemandHistory",
    "LeadTimes",
    "Reading",
    "explain",
    "learn",
    "next_look",
    "observed",
    "spares",
    "wanted_spares",
]
