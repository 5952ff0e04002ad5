"""What `init`, `doctor` and `selftest` share: they talk to Azure itself, with the Azure CLI's login."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from fleetkeeper.cli.azd import ask, deployment
from fleetkeeper.cli.errors import Failed
from fleetkeeper.common.errors import Refused

if TYPE_CHECKING:
    from fleetkeeper.adoption.targets import Target
    from fleetkeeper.compute.scale_set.terminal import TerminalCompute

T = TypeVar("T")

Subscription = Annotated[
    str | None,
    typer.Option("--subscription", "-s", metavar="ID", help="By default, the Azure CLI's current one."),
]


def read_targets(texts: Sequence[str], subscription: str | None) -> list["Target"]:
    from fleetkeeper.adoption.targets import parse_target

    default = cache(lambda: subscription or _current_subscription())
    return [parse_target(text, default) for text in texts]


def machine_defaults() -> tuple[str | None, str | None]:
    """Return the group and the subnet for machines, from this shell or else from the azd environment here."""
    from fleetkeeper import settings

    in_shell = settings.machine_defaults(os.environ)
    return in_shell if all(in_shell) else settings.machine_defaults(deployment() or os.environ)


def with_azure(work: Callable[["TerminalCompute"], Awaitable[T]]) -> T:
    from fleetkeeper.adoption.targets import Unreadable
    from fleetkeeper.compute.scale_set.terminal import connect

    async def run() -> T:
        async with connect(os.environ) as azure:
            return await work(azure)

    try:
        return asyncio.run(run())
    except Unreadable as error:
        raise Failed(str(error)) from None


def _current_subscription() -> str:
    try:
        return str((ask("az", "account", "show") or {}).get("id", ""))
    except Refused as error:
        raise Refused(f"{error} Sign in with `az login`, or give --subscription.") from None
