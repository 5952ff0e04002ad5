"""How simulated workers reach Fleetkeeper. In a simulation, they call its use cases."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

import msgspec

from fleetkeeper.common.errors import Refused
from fleetkeeper.control.app import App
from fleetkeeper.control.checkin import tokens
from fleetkeeper.control.checkin.check_in import check_in
from fleetkeeper.core.node.handshake import Answer, CheckIn
from fleetkeeper.simulator.host import Host
from fleetkeeper.simulator.instance import NameRefused, Unreachable
from fleetkeeper.sources.push import Pushed, put_demand

T = TypeVar("T")


class Link(Protocol):
    """Each method raises `Unreachable` unless it got a good answer."""

    async def join(self, pool: str, vm_id: str, join_token: str, proposed: str) -> None: ...

    async def check_in(self, pool: str, node: str, call: CheckIn) -> Answer: ...

    async def put_demand(self, pool: str, body: dict[str, Any]) -> None: ...


class HostLink:
    def __init__(self, host: Host) -> None:
        self._host = host

    async def join(self, pool: str, vm_id: str, join_token: str, proposed: str) -> None:
        await self._call("agent_join", lambda app: tokens.join(app, pool, vm_id, join_token, proposed))

    async def check_in(self, pool: str, node: str, call: CheckIn) -> Answer:
        return await self._call("check_in", lambda app: check_in(app, pool, node, call))

    async def put_demand(self, pool: str, body: dict[str, Any]) -> None:
        pushed = msgspec.convert(body, Pushed)
        await self._call("put_demand", lambda app: put_demand(app, pool, pushed))

    async def _call(self, function: str, use_case: Callable[[App], Awaitable[T]]) -> T:
        try:
            return await self._host.invoke(function, use_case)
        except Refused as error:
            raise (NameRefused if error.status == 409 else Unreachable)(str(error)) from None
