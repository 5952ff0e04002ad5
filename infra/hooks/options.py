"""Reads what the user set with `azd env set`. A bad value is refused by name, before anything is deployed."""

import ipaddress
import re
from collections.abc import Mapping
from typing import NamedTuple

from fleetkeeper.cli.azd import run
from fleetkeeper.common.errors import Refused

Values = Mapping[str, str]

MAX_ENTRIES = 100
DEFAULT_NETWORK_RANGE = "10.213.0.0/24"
ACCESS_OPTIONS = {
    "FLEETKEEPER_OBSERVED_GROUPS": "observe",
    "FLEETKEEPER_MANAGED_GROUPS": "manage",
    "FLEETKEEPER_FLEXIBLE_GROUPS": "flexible",
}
CLUSTER_OPTIONS = {
    "FLEETKEEPER_OBSERVED_CLUSTERS": "observe",
    "FLEETKEEPER_MANAGED_CLUSTERS": "manage",
}
NOTIFICATION_OPTIONS = {
    "FLEETKEEPER_HEALTH_EVENTS": "health",
    "FLEETKEEPER_MAINTENANCE_EVENTS": "maintenance",
}
OUTBOUND_CHOICES = ("address", "nat", "default")
SAMPLE_GROUP = "FLEETKEEPER_FOUND_SAMPLE_GROUP"
"""A hook's note of the group that holds an earlier release's sample scale sets."""

_PRIVATE_RANGES = [ipaddress.IPv4Network(each) for each in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")]
_GUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_GROUP_PATTERN = rf"(?:/subscriptions/({_GUID})/resourcegroups/)?([-\w.()]{{0,89}}[-\w()])"
_GROUP = re.compile(rf"{_GROUP_PATTERN}/?", re.IGNORECASE)
_CLUSTER = re.compile(
    rf"{_GROUP_PATTERN}/(?:providers/Microsoft\.ContainerService/managedClusters/)?(\w[\w-]{{0,62}})/?",
    re.IGNORECASE,
)


class Group(NamedTuple):
    subscription: str
    name: str
    access: str

    @property
    def id(self) -> str:
        return f"/subscriptions/{self.subscription}/resourceGroups/{self.name}"


class Cluster(NamedTuple):
    subscription: str
    group: str
    name: str
    access: str


def required(values: Values, name: str) -> str:
    if not values.get(name):
        raise Refused(f"{name} is not set in the azd environment; run `azd provision` first.")
    return values[name]


def home_subscription(values: Values) -> str:
    """The app's own subscription."""
    return required(values, "AZURE_SUBSCRIPTION_ID").lower()


def remember(values: Values, name: str, value: str) -> None:
    """Keep a value in the azd environment, for the template and for later hooks."""
    if values.get(name, "") != value:
        run("azd", "env", "set", name, value, "--environment", required(values, "AZURE_ENV_NAME"))


def remember_flag(values: Values, name: str, value: bool) -> None:
    remember(values, name, "true" if value else "false")


def flag(values: Values, name: str, default: bool = False) -> bool:
    text = values.get(name, "").strip().lower()
    if text not in ("", "true", "false"):
        raise Refused(f"{name} must be true or false, not {text[:40]!r}.")
    return text == "true" if text else default


def entries(values: Values, name: str) -> list[str]:
    found = [entry.strip() for entry in values.get(name, "").split(",") if entry.strip()]
    if len(found) > MAX_ENTRIES:
        raise Refused(f"{name} has {len(found)} entries; the limit is {MAX_ENTRIES}.")
    return found


def groups(values: Values) -> list[Group]:
    """The groups to watch. A group named under several options gets the widest access."""
    default = values.get("AZURE_SUBSCRIPTION_ID", "")
    found: dict[str, Group] = {}
    for name, access in ACCESS_OPTIONS.items():
        for entry in entries(values, name):
            match = _GROUP.fullmatch(entry)
            if not match:
                raise Refused(
                    f"{name}: {entry[:200]!r} is not a resource group's name or id. Separate with commas."
                )
            group = Group((match[1] or default).lower(), match[2], access)
            found[group.id.lower()] = group
    if len(found) > MAX_ENTRIES:
        raise Refused(f"{len(found)} resource groups are named; the limit is {MAX_ENTRIES}.")
    return list(found.values())


def clusters(values: Values) -> list[Cluster]:
    """The AKS clusters to watch. A cluster named under both options is managed."""
    default = values.get("AZURE_SUBSCRIPTION_ID", "")
    found: dict[str, Cluster] = {}
    for name, access in CLUSTER_OPTIONS.items():
        for entry in entries(values, name):
            match = _CLUSTER.fullmatch(entry)
            if not match:
                raise Refused(f"{name}: {entry[:200]!r} is not GROUP/CLUSTER or a cluster's id.")
            cluster = Cluster((match[1] or default).lower(), match[2], match[3], access)
            found["/".join(cluster[:3]).lower()] = cluster
    if len(groups(values)) + len(found) > MAX_ENTRIES:
        raise Refused(f"More than {MAX_ENTRIES} resource groups and clusters are named, which is the limit.")
    return list(found.values())


def watched(values: Values) -> dict[str, list[Group]]:
    """By subscription, the named groups, the sample's and the one for machines."""
    found = {group.id.lower(): group for group in groups(values)}
    own_groups = {
        "manage": values.get(SAMPLE_GROUP, ""),
        "machines": values.get("FLEETKEEPER_MACHINES_GROUP", "").rpartition("/")[2],
    }
    for access, name in own_groups.items():
        if name:
            own = Group(home_subscription(values), name, access)
            found[own.id.lower()] = own
    by_subscription: dict[str, list[Group]] = {}
    for group in found.values():
        by_subscription.setdefault(group.subscription, []).append(group)
    return by_subscription


def notifications(values: Values) -> list[str]:
    return [kind for name, kind in NOTIFICATION_OPTIONS.items() if flag(values, name)]


def read_quotas(values: Values) -> bool:
    return flag(values, "FLEETKEEPER_READ_QUOTAS", default=True)


def machines_outbound(values: Values) -> str | None:
    choice = values.get("FLEETKEEPER_MACHINES_OUTBOUND", "").strip().lower()
    if choice and choice not in OUTBOUND_CHOICES:
        choices = ", ".join(OUTBOUND_CHOICES)
        raise Refused(f"FLEETKEEPER_MACHINES_OUTBOUND must be one of {choices}, not {choice[:40]!r}.")
    return choice or None


def check(values: Values) -> None:
    """Refuse the bad values that the templates' own bounds cannot catch."""
    groups(values)
    clusters(values)
    notifications(values)
    read_quotas(values)
    flag(values, "FLEETKEEPER_MACHINES")
    flag(values, "FLEETKEEPER_SAMPLE_FLEET")
    machines_outbound(values)
    _check_entries(values, "FLEETKEEPER_SECRETS", r"[A-Za-z0-9_]{1,64}", "a name of letters, digits and _")
    _check_entries(values, "FLEETKEEPER_ALERT_EMAILS", r"[^@\s;]+@[^@\s;]+\.[^@\s;]+", "a mail address")
    names = [name.upper() for name in entries(values, "FLEETKEEPER_SECRETS")]
    if len(set(names)) < len(names):
        raise Refused("FLEETKEEPER_SECRETS names one secret twice.")
    for entry in entries(values, "FLEETKEEPER_ALLOWED_RANGES"):
        _check_range("FLEETKEEPER_ALLOWED_RANGES", entry, longest_prefix=32)
        if any(ipaddress.IPv4Network(entry).subnet_of(private) for private in _PRIVATE_RANGES):
            raise Refused(
                f"FLEETKEEPER_ALLOWED_RANGES: {entry} is private; callers arrive from public addresses."
            )
    if network := values.get("FLEETKEEPER_NETWORK_RANGE"):
        _check_range("FLEETKEEPER_NETWORK_RANGE", network, longest_prefix=24)
    if not re.fullmatch(f"({_GUID})?", values.get("FLEETKEEPER_ENTRA_AUDIENCE", ""), re.IGNORECASE):
        raise Refused("FLEETKEEPER_ENTRA_AUDIENCE must be an app registration's client id, which is a GUID.")
    schedule = values.get("FLEETKEEPER_SCHEDULE")
    if schedule and not re.fullmatch(r"[\w*/,-]+( +[\w*/,-]+){4,5}", schedule.strip()):
        raise Refused("FLEETKEEPER_SCHEDULE must be an NCRONTAB schedule, such as */30 * * * * *.")


def _check_entries(values: Values, name: str, pattern: str, meaning: str) -> None:
    for position, entry in enumerate(entries(values, name), 1):
        if not re.fullmatch(pattern, entry):
            # The entry is not shown, because it may be a secret's value given in place of its name.
            raise Refused(f"{name}: entry {position} is not {meaning}. Separate entries with commas.")


def _check_range(name: str, text: str, longest_prefix: int) -> None:
    try:
        usable = "/" in text and ipaddress.IPv4Network(text).prefixlen <= longest_prefix
    except ValueError:
        usable = False
    if not usable:
        raise Refused(
            f"{name}: {text[:40]!r} is not an IPv4 range, /{longest_prefix} or larger, like 10.1.2.0/24."
        )
