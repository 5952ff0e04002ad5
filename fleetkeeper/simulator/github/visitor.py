"""A person who confirms every page, for runs that have no browser."""

from html.parser import HTMLParser

import aiohttp
from yarl import URL


class _Form(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.action: str | None = None
        self.fields: dict[str, str] = {}
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag == "form":
            self.action = given["action"]
        elif tag == "input":
            self.fields[given["name"]] = given["value"]


async def click_through(url: str, clicks: int = 3) -> str:
    """Submit the form of each page as it is, and return the last page.

    From the command's first page, the clicks go on to GitHub, create the App, and install it.
    """
    async with aiohttp.ClientSession() as session:
        reply = await session.get(url)
        for _ in range(clicks):
            form = _Form(await reply.text())
            if form.action is None:
                break
            reply = await session.post(reply.url.join(URL(form.action)), data=form.fields)
        return await reply.text()
