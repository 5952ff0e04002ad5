"""The reader's words: for each kind of demand's work, for what is done to nodes, and for quotas."""

import re
from typing import NamedTuple

from fleetkeeper.core.quota import ADDRESSES, REGIONAL, SPOT, key_of
from fleetkeeper.core.reasons import Action


class Nouns(NamedTuple):
    work: str
    """The word for one piece of work. Its plural ends in s."""
    serves: str
    source: str = "the source of the pool's work"
    """What Fleetkeeper asks for the waiting work."""


NOUNS: dict[str, Nouns] = {
    "github": Nouns("job", "GitHub Actions jobs", "GitHub"),
    "azure-pipelines": Nouns("job", "Azure Pipelines jobs", "Azure DevOps"),
    "jenkins": Nouns("job", "Jenkins jobs", "Jenkins"),
    "kubernetes": Nouns("pod", "Kubernetes pods", "the cluster's API server"),
    "nomad": Nouns("task", "Nomad tasks", "Nomad"),
    "jobs": Nouns("task", "batch tasks"),
    "queue": Nouns("job", "a Storage queue", "the queue's storage account"),
    "push": Nouns("job", "jobs that your program reports"),
    "target": Nouns("job", "a fixed size"),
    "external": Nouns("job", "a size set elsewhere"),
}
"""There is a row for each type of demand."""

DONE: dict[Action, str] = {"reimage": "reimaged", "remove": "deleted", "park": "parked", "start": "started"}
"""Each action as the end of "The node is ..."."""

_QUOTA_TITLES = {REGIONAL: "Total Regional vCPUs", SPOT: "Spot vCPUs", ADDRESSES: "Public IP Addresses"}
_FAMILY = re.compile(r"standard ?(.+?) ?family", re.IGNORECASE)


def quota_title(name: str) -> str:
    """Return the name under which Azure's portal lists a quota, followed by the name that its API uses."""
    if family := _FAMILY.fullmatch(name):
        return f"Standard {family[1]} Family vCPUs ({name})"
    title = next((title for known, title in _QUOTA_TITLES.items() if key_of(known) == key_of(name)), None)
    return f"{title} ({name})" if title else name


def work_phrase(demand_type: str, rest: str) -> str:
    """Return a phrase for `counted` whose subject is the work, such as `pod[s] [is|are] waiting`."""
    return f"{NOUNS[demand_type].work}[s] {rest}"
