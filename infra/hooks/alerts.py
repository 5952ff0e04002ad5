"""Tells the user when alerts would reach nobody, and deletes the rules that earlier releases made.

Azure mails a new address a code, and sends no alert to that address until the code has been entered.
"""

from fleetkeeper.common.errors import Refused
from infra.hooks import arm, options
from infra.hooks.options import Values, required
from infra.hooks.retries import warn

_API_VERSION = "2026-03-01-preview"
"""Earlier versions, and so `az monitor`, show an unverified address as enabled."""
_RULES_API_VERSION = "2022-06-15"
_FORMER_RULES = ("stalled", "poison", "models", "short", "halted", "unmatched", "stuck")
"""Earlier releases made one rule for each of these conditions."""


def delete_former_rules(values: Values) -> None:
    """A deployment leaves behind what its template no longer has, so each alert would come twice."""
    group = required(values, "FLEETKEEPER_ACTION_GROUP_ID").partition("/providers/")[0]
    former_names = {f"{required(values, 'FLEETKEEPER_APP_NAME')}-{rule}" for rule in _FORMER_RULES}
    try:
        rules = arm.list_all(f"{group}/providers/Microsoft.Insights/scheduledQueryRules", _RULES_API_VERSION)
        for rule in list(rules):
            if rule["name"] in former_names:
                arm.call("delete", rule["id"], _RULES_API_VERSION)
    except Refused as error:
        warn(f"An earlier release's alert rules may be left. The next azd up tries to delete them. {error}")


def check_addresses(values: Values) -> None:
    addresses = options.entries(values, "FLEETKEEPER_ALERT_EMAILS")
    if not addresses:
        print("Alerts are mailed to nobody. To get them: azd env set FLEETKEEPER_ALERT_EMAILS ADDRESS")
        return
    verified = _verified_addresses(values)
    unverified = [address for address in addresses if address.lower() not in verified]
    if unverified:
        warn(
            "Azure mails no alert to an unverified address, and does not show these as verified: "
            f"{', '.join(unverified)}. Each new address gets a code, which lasts 30 minutes. "
            f"For a new code, open the action group {required(values, 'FLEETKEEPER_APP_NAME')} "
            "in the portal and select Resend."
        )


def _verified_addresses(values: Values) -> set[str]:
    """In lower case. If Azure withdraws the preview API, no address counts as verified."""
    try:
        action_group = arm.call("get", required(values, "FLEETKEEPER_ACTION_GROUP_ID"), _API_VERSION)
    except Refused:
        return set()
    return {
        receiver["emailAddress"].lower()
        for receiver in action_group["properties"]["emailReceivers"]
        if receiver.get("verificationStatus") == "Verified"
    }
