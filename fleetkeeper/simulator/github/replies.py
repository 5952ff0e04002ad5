"""What the parts of the stand-in GitHub share."""

from datetime import UTC, datetime
from typing import Any

from aiohttp import web

Json = dict[str, Any]


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def error(status: int, message: str, **headers: str) -> web.Response:
    return web.json_response({"message": message}, status=status, headers=headers)


async def body_of(request: Any) -> Json:
    """A request in virtual time has only `json`, which gives None if there is no body."""
    return (await request.json() if getattr(request, "can_read_body", True) else None) or {}
