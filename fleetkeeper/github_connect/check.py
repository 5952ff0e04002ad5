"""Shows that the running app can use the secrets, by sending it a signed ping as GitHub would."""

import asyncio

from fleetkeeper import settings
from fleetkeeper.config.schedulers.base import SchedulerDemand
from fleetkeeper.control.ports import SourceError
from fleetkeeper.github_connect.manifest import WEBHOOK_ROUTE
from fleetkeeper.github_connect.proxy import use_proxy
from fleetkeeper.sources.github.webhook import signature_of
from fleetkeeper.sources.http import Api

WAITS_FOR_APP = (2.0, 5.0, 15.0)
"""An instance of the app takes a few seconds to see a new configuration, and longer to start."""


class _App(Api):
    service = "The app"


async def check_app_reads_vault(app_url: str, vault_url: str, webhook_secret: str) -> None:
    app = _App(SchedulerDemand(address=app_url), {}, None)
    use_proxy(app)
    signature = signature_of(b"{}", webhook_secret)
    headers = {"X-GitHub-Event": "ping", "X-Hub-Signature-256": signature}
    for wait in (0, *WAITS_FOR_APP):
        await asyncio.sleep(wait)
        try:
            await app.call("POST", WEBHOOK_ROUTE, body={}, headers=headers)
        except SourceError as error:
            failure = error
        else:
            return
    raise SourceError(
        f"The pools were added, but the app did not accept a test webhook. {failure} Its setting "
        f"{settings.VAULT_URL} must be {vault_url}, and its identity must be able to read that vault. "
        "Run `azd up`, which sees to both, and then run this again."
    )
