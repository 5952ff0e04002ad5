"""How simulated workers reach a Fleetkeeper that runs in real time."""

from typing import Any

import aiohttp
import msgspec

from fleetkeeper.core.node.handshake import Answer, CheckIn
from fleetkeeper.simulator.instance import Unreachable


class HttpLink:
    def __init__(self, session: aiohttp.ClientSession, url: str, key: str = "") -> None:
        """`url` is the app's, without `/api`."""
        self._session, self._url, self._headers = session, url, {"x-functions-key": key}

    async def join(self, pool: str, vm_id: str, join_token: str, proposed: str) -> None:
        bearer = {"Authorization": f"Bearer {join_token}"}
        await self._send("POST", f"agent/{pool}/{vm_id}/join", {"token": proposed}, bearer)

    async def check_in(self, pool: str, node: str, call: CheckIn) -> Answer:
        reply = await self._send("POST", f"pools/{pool}/nodes/{node}/check-in", msgspec.to_builtins(call))
        return msgspec.json.decode(reply, type=Answer)

    async def put_demand(self, pool: str, body: dict[str, Any]) -> None:
        await self._send("PUT", f"pools/{pool}/demand", body)

    async def _send(
        self, method: str, route: str, body: object, headers: dict[str, str] | None = None
    ) -> bytes:
        url, headers = f"{self._url}/api/{route}", headers or self._headers
        try:
            async with self._session.request(method, url, json=body, headers=headers) as response:
                response.raise_for_status()
                return await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(str(error)) from None
