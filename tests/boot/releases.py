"""The GitHub runner's releases, with a stand-in runner in the archive."""

import io
import platform
import tarfile
from pathlib import Path

from aiohttp import web

from fleetkeeper.simulator.github.broker import LISTENER
from tests.support.waiting import eventually

VERSION = "2.336.0"
PROCESSOR = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
ARCHIVE = f"/download/v{VERSION}/actions-runner-linux-{PROCESSOR}-{VERSION}.tar.gz"


def releases(broker_url, before_download=lambda: True):
    """Return a handler for `serving`. A download waits until `before_download` is true."""

    async def answer(request):
        if request.path == "/latest":
            return web.Response(status=302, headers={"Location": f"/tag/v{VERSION}"})
        if request.path == f"/tag/v{VERSION}":
            return web.Response(text="Release notes")
        if request.path == ARCHIVE:
            return web.Response(status=302, headers={"Location": "/asset"})
        if request.path == "/asset":
            await eventually(before_download)
            return web.Response(body=_archive(broker_url.encode()))
        return web.Response(status=404)

    return answer


def _archive(broker_url):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(Path(__file__).with_name("runner"), ".")
        archive.add(LISTENER, "bin/listener.py")
        broker = tarfile.TarInfo("broker")
        broker.size = len(broker_url)
        archive.addfile(broker, io.BytesIO(broker_url))
    return packed.getvalue()
