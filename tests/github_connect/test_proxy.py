"""The command's calls follow HTTPS_PROXY."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from fleetkeeper.control.ports import SourceError
from fleetkeeper.github_connect.github import SetupApi
from fleetkeeper.github_connect.target import parse_target


@pytest.mark.parametrize(("no_proxy", "expected"), [("", ["CONNECT"]), ("localhost", [])])
async def test_github_is_reached_through_the_proxy_unless_it_is_exempt(monkeypatch, no_proxy, expected):
    methods = []

    async def refuse(request):
        methods.append(request.method)
        return web.Response(status=407)

    async with RawTestServer(refuse) as proxy:
        monkeypatch.setenv("https_proxy", f"me:s3cret@127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", no_proxy)
        with pytest.raises(SourceError) as raised:
            await SetupApi(parse_target("octo-org", "https://localhost:9")).owner()
    assert methods == expected
    assert ("proxy" in str(raised.value), "s3cret" in str(raised.value)) == (bool(expected), False)
