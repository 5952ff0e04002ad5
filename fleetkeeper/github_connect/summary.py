"""The command's last words: how many jobs can run at once, what they cost, and which quota to raise."""

from typing import NamedTuple

from fleetkeeper.config.runner_pools import RunnerSize
from fleetkeeper.core.nouns import quota_title
from fleetkeeper.formats.machines import MachinesReport, QuotaToRaise
from fleetkeeper.github_connect.pools import ceiling, pool_of
from fleetkeeper.github_connect.steps import Connected
from fleetkeeper.replay.github.runners import runner_of

COLUMNS = ("runs-on", ">jobs at once", ">on spot", ">spot", ">regular", ">GitHub")
_QUOTAS_PAGE = "https://portal.azure.com/#view/Microsoft_Azure_Capacity/QuotaMenuBlade/~/myQuotas"


class Summary(NamedTuple):
    heading: str
    rows: list[tuple[object, ...]]
    """By `COLUMNS`. None stands for a figure that is not known, or a kind of VM that is not on offer."""
    notes: list[str]


def summarise(connected: Connected) -> Summary:
    pools = {size: pool_of(connected.config, connected.target, size) for size in connected.machines}
    ceilings = {size: connected.config["pools"][name]["max_nodes"] for size, name in pools.items() if name}
    kept = len(connected.config["pools"]) - len(connected.added)
    return Summary(
        f"{connected.target} is connected. Pools added: {len(connected.added)}; kept: {kept}.",
        [_row(size, connected.machines[size], max_nodes) for size, max_nodes in ceilings.items()],
        [
            "Prices are per minute. Azure's are for the VM alone, and are also paid while it boots or waits.",
            *(
                f"{size.label} has no pool. {connected.machines[size].problem}"
                for size in pools
                if not pools[size]
            ),
            *_about_quotas(connected, ceilings),
            *_about_repositories(connected),
            f"Next, in a workflow: runs-on: {_suggested(connected, ceilings).label}",
        ],
    )


def _row(size: RunnerSize, machines: MachinesReport, max_nodes: int) -> tuple[object, ...]:
    at_once = max_nodes if machines.at_once is None else min(max_nodes, machines.at_once)
    on_spot = None if machines.spot_at_once is None else min(at_once, machines.spot_at_once)
    hosted = runner_of(f"linux-{size.architecture}-{size.cpus}-cores")
    return (
        size.label,
        at_once,
        on_spot,
        _minute_price(machines, spot=True) if on_spot != 0 else None,
        _minute_price(machines, spot=False),
        _money(hosted.minute_price, "USD") if hosted else None,
    )


def _minute_price(machines: MachinesReport, *, spot: bool) -> str | None:
    """The price of the kind of VM that is asked for first."""
    hourly = next((each.hourly_price for each in machines.offerings if each.spot == spot), None)
    return None if hourly is None else _money(hourly / 60, machines.currency)


def _money(amount: float, currency: str) -> str:
    return f"${amount:.4f}" if currency == "USD" else f"{amount:.4f} {currency}"


def _about_quotas(connected: Connected, ceilings: dict[RunnerSize, int]) -> list[str]:
    reports = {size: connected.machines[size] for size in ceilings}
    refit = f"`fleetkeeper github connect {connected.target} --fit-quotas`"
    if all(report.at_once is None for report in reports.values()):
        return ["Azure's quotas could not be read, so the number of jobs is only each pool's max_nodes."]
    region = next(iter(reports.values())).region
    labels_by_quota: dict[QuotaToRaise, list[str]] = {}
    for size, report in reports.items():
        if report.limited_by:
            labels_by_quota.setdefault(report.limited_by, []).append(size.label.removeprefix("fleetkeeper-"))
    notes = [f"Each number is for that label alone, because they all share the quotas of {region}."]
    for quota, labels in labels_by_quota.items():
        which = "" if len(labels) == len(reports) else f" on {', '.join(labels)}"
        notes.append(f"For more jobs{which}, raise the quota {quota_title(quota.name)}, now {quota.limit:,}.")
    notes += [f"Quotas are raised at {_QUOTAS_PAGE}", f"After raising one, run {refit}."]
    if any(report.spot_at_once == 0 and report.at_once for report in reports.values()):
        notes.append(
            "Where no job fits on spot, jobs run on regular VMs. Raise the spot vCPU quota to pay less."
        )
    if any(report.at_once and ceiling(report) > ceilings[size] for size, report in reports.items()):
        notes.append(f"The quotas already allow more than some pools' max_nodes. To use that, run {refit}.")
    return notes


def _about_repositories(connected: Connected) -> list[str]:
    notes = []
    if connected.target.repository is None and connected.installation.repository_selection == "selected":
        notes.append(
            "VMs are started only for the repositories that the App is installed on: "
            f"{connected.installation.html_url}"
        )
    if connected.public:
        notes.append(
            "Public repositories are served. Have GitHub require approval for outside pull requests."
        )
    elif connected.target.repository is None:
        notes.append("Public repositories are not served. To serve them, add --public-repositories.")
    return notes


def _suggested(connected: Connected, ceilings: dict[RunnerSize, int]) -> RunnerSize:
    """The 4-CPU size, unless the quotas leave no room for it."""
    return min(ceilings, key=lambda size: (connected.machines[size].at_once == 0, size.cpus != 4))
