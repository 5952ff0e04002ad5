"""`fleetkeeper github`."""

import asyncio
import os
import sys
import threading
import webbrowser
from functools import cache
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from fleetkeeper import settings
from fleetkeeper.cli import azd, client
from fleetkeeper.cli.errors import Failed
from fleetkeeper.cli.output import note, say, table
from fleetkeeper.common.durations import parse_duration
from fleetkeeper.common.errors import Refused

if TYPE_CHECKING:
    from fleetkeeper.sources.vault import Vault

app = typer.Typer(help="Run GitHub Actions jobs on this deployment.", no_args_is_help=True)

_LONGEST_WAIT = 3600
"""GitHub allows its manifest flow an hour."""


@app.command()
def connect(
    owner: Annotated[str, typer.Argument(metavar="OWNER[/REPO]", help="An organization, or one repository.")],
    public: Annotated[
        bool | None,
        typer.Option(
            "--public-repositories/--no-public-repositories",
            help="Also run the jobs of public repositories, which anyone's pull request can start.",
            show_default=False,
        ),
    ] = None,
    fit_quotas: Annotated[
        bool, typer.Option("--fit-quotas", help="Set each pool's max_nodes to what the quotas allow now.")
    ] = False,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the addresses to open.")
    ] = False,
    wait: Annotated[str, typer.Option(help="How long to wait for each step in the browser.")] = "15m",
    github_url: Annotated[
        str, typer.Option(metavar="URL", help="For GitHub Enterprise, its address.")
    ] = "https://github.com",
) -> None:
    """Make and install a GitHub App, and add runner pools. It is safe to run again."""
    from fleetkeeper.control.ports import SourceError
    from fleetkeeper.github_connect import steps
    from fleetkeeper.github_connect.person import Person
    from fleetkeeper.github_connect.summary import COLUMNS, summarise
    from fleetkeeper.github_connect.target import parse_target

    async def open_page(url: str) -> bool:
        return not no_browser and _open_in_browser(url)

    target, person = parse_target(owner, github_url), Person(note, open_page, _patience(wait))
    try:
        with client.connect() as fleet:
            connecting = steps.connect(target, fleet, _vault(), person, public=public, fit_quotas=fit_quotas)
            summary = summarise(asyncio.run(connecting))
    except SourceError as error:
        raise Failed(str(error)) from None
    except KeyboardInterrupt:
        raise Failed("Interrupted. Run the same command again to go on from here.") from None
    say(summary.heading, style="green")
    say()
    table(COLUMNS, summary.rows)
    say()
    for line in summary.notes:
        say(line)


def _patience(wait: str) -> float:
    try:
        seconds = parse_duration(wait)
    except ValueError as error:
        raise Refused(f"--wait: {error}.") from None
    if not 1 <= seconds <= _LONGEST_WAIT:
        raise Refused("--wait must be from 1s to 1h.")
    return seconds


def _vault() -> "Vault":
    """Return the vault that FLEETKEEPER_VAULT_URL names, or else that of the deployment in this folder."""
    from fleetkeeper.sources.vault import Vault

    # The folder's deployment may be another than the app that FLEETKEEPER_URL names.
    deployed = {} if settings.text(os.environ, settings.URL) else azd.deployment() or {}
    url = settings.vault_url({**deployed, **os.environ})
    if url is None:
        raise Refused(
            f"The app's vault is not known. Run `azd up`, or set {settings.VAULT_URL} to the vault's address."
        )
    subscription = ("--subscription", deployed["AZURE_SUBSCRIPTION_ID"]) if deployed else ()

    @cache
    def token(scope: str) -> str:
        return str(
            azd.ask("az", "account", "get-access-token", "--scope", scope, *subscription)["accessToken"]
        )

    async def identity(scope: str) -> str:
        return await asyncio.to_thread(token, scope)

    return Vault(url, None if settings.is_loopback(urlsplit(url).hostname) else identity)


def _open_in_browser(url: str) -> bool:
    """Without a display, Python would start a text browser here, which cannot sign in to GitHub."""
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        return False
    try:
        browser = webbrowser.get()
    except webbrowser.Error:
        return False
    # Some browsers return only when they are closed.
    threading.Thread(target=browser.open, args=(url,), daemon=True).start()
    return True
