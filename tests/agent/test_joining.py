"""The agent's side of joining once."""

import asyncio

import pytest
from aiohttp import web

from fleetkeeper.agent.link import Link
from fleetkeeper.agent.state import State
from fleetkeeper.agent.web import CallFailed
from fleetkeeper.simulator.github.site import serving


async def test_an_agent_whose_reply_was_lost_proposes_the_same_token_even_after_a_restart(tmp_path):
    proposed = []

    async def app(request):
        if not request.path.endswith("/join"):
            return web.json_response({"shown": request.headers["Authorization"]})
        proposed.append((await request.json())["token"])
        return web.Response(status=502) if len(proposed) == 1 else web.json_response({"token": proposed[0]})

    def start_and_call(url):
        state = State(tmp_path)
        try:
            return Link(url, "ci", "vm", "join-token", state).call("POST", "/heartbeat", {})
        finally:
            state.close()

    async with serving(app) as url:
        with pytest.raises(CallFailed):
            await asyncio.to_thread(start_and_call, url)
        assert await asyncio.to_thread(start_and_call, url) == {"shown": f"Bearer {proposed[0]}"}
    assert proposed[1:] == proposed[:1]
