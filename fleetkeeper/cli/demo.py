"""`fleetkeeper demo`: the real function app against a simulated Azure, told as it happens."""

import threading
import webbrowser
from typing import Annotated

import typer

from fleetkeeper.cli.errors import Failed
from fleetkeeper.cli.output import note, say, styled
from fleetkeeper.cli.signals import run_until_signalled

_STYLES = {
    "azure": "yellow",
    "github": "magenta",
    "fleetkeeper": "cyan",
    "ok": "bold green",
    "warning": "red",
}


def demo(
    keep_open: Annotated[
        bool, typer.Option("--open", help="Open the dashboard, and keep the fleet running until Ctrl-C.")
    ] = False,
) -> None:
    """Watch Fleetkeeper manage a simulated fleet. Needs no Azure account, and takes about two minutes."""
    if not run_until_signalled(_demo(keep_open)) and not keep_open:
        raise Failed("The demo was stopped before its end.")


async def _demo(keep_open: bool) -> None:
    from fleetkeeper.demo.chapters import CHAPTERS, carry_on
    from fleetkeeper.demo.first_job import first_job
    from fleetkeeper.demo.narrator import Narrator, OutcomeMissed
    from fleetkeeper.demo.show import showing
    from fleetkeeper.demo.stage import ApiError

    story = Narrator(_tell)
    story.say("chapter", "The real function app, against a simulated Azure where minutes take seconds.")
    try:
        with story.listening():
            await first_job(story)
            async with showing(story, open_reads=keep_open) as fleet:
                if keep_open:
                    _open_dashboard(fleet.api.url, fleet.api.key)
                for chapter in CHAPTERS:
                    await chapter(fleet, story)
                story.say("chapter", "Every outcome held.")
                if keep_open:
                    note("The fleet runs on. Ctrl-C ends it.")
                    await carry_on(fleet, story)
    except (OutcomeMissed, ApiError) as error:
        raise Failed(f"This did not hold: {error}") from None


def _open_dashboard(url: str, key: str) -> None:
    page = f"{url}/api/dashboard"
    note(f"The dashboard is at {page}. For the CLI, in another terminal:")
    note(f"  export FLEETKEEPER_URL={url} FLEETKEEPER_KEY={key}")
    # Some browsers do not return until they are closed.
    threading.Thread(target=webbrowser.open, args=(page,), daemon=True).start()


def _tell(seconds: float, voice: str, text: str) -> None:
    if voice == "chapter":
        say()
        say(text, style="bold")
    else:
        say(styled(f"{seconds:5.1f}s ", "dim"), styled(f"{voice:<12}", _STYLES[voice]), text)
