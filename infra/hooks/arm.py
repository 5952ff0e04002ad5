"""Calls Resource Manager through `az rest`, whose API version does not depend on the release of `az`."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from fleetkeeper.cli.azd import ask
from fleetkeeper.common.errors import Refused


def call(method: str, path: str, api_version: str) -> Any:
    return _send(method, path, {"api-version": api_version})


def exists(resource_id: str, api_version: str) -> bool:
    try:
        call("get", resource_id, api_version)
    except Refused as error:
        if "ResourceNotFound" in str(error):
            return False
        raise
    return True


def list_all(path: str, api_version: str) -> Iterator[dict[str, Any]]:
    """Yield the items of every page."""
    page = call("get", path, api_version)
    yield from page["value"]
    while page.get("nextLink"):
        link = urlsplit(page["nextLink"])
        page = _send("get", link.path, dict(parse_qsl(link.query)))
        yield from page["value"]


def _send(method: str, path: str, query: Mapping[str, str]) -> Any:
    # The query goes as separate words, because on Windows `az` is a batch file, and `&` ends its command.
    parameters = [f"{name}={value}" for name, value in query.items()]
    return ask("az", "rest", "--method", method, "--url", path, "--url-parameters", *parameters)
