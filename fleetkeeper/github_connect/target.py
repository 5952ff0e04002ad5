"""What is being connected: an organization, or one repository."""

import re
import zlib
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from fleetkeeper import settings
from fleetkeeper.common.errors import Refused

GITHUB = "https://github.com"
_HIGHEST_PORT = 65_535
_TARGET = re.compile(r"@?([A-Za-z0-9][A-Za-z0-9_-]{0,38})(?:/((?!\.\.?$)[A-Za-z0-9_.-]{1,100}))?")


class Target(NamedTuple):
    site: str
    """The address of GitHub's pages."""
    owner: str
    repository: str | None

    def __str__(self) -> str:
        return f"{self.owner}/{self.repository}" if self.repository else self.owner

    @property
    def scope(self) -> Literal["organization", "repository"]:
        return "repository" if self.repository else "organization"

    @property
    def api(self) -> str:
        host = urlsplit(self.site).netloc
        if self.site == GITHUB or host.endswith(".ghe.com"):
            return f"https://api.{host}"
        return f"{self.site}/api/v3"

    def secret_name(self, part: str) -> str:
        """One App serves an organization, and another serves all the single repositories of an owner."""
        kind = "repo" if self.repository else "org"
        site = "" if self.site == GITHUB else f"-{zlib.crc32(self.site.encode()):08x}"
        return f"github-{kind}-{self.owner.replace('_', '--')}{site}-{part}"


def parse_target(text: str, site: str = GITHUB) -> Target:
    """Read OWNER or OWNER/REPO, which may also be pasted as the address of its page."""
    site = _site(site)
    page = rf"(https?://)?(www\.)?{re.escape(urlsplit(site).netloc)}/(orgs/)?"
    name = re.sub(f"^{page}", "", text.strip().lower()).rstrip("/").removesuffix(".git")
    match = _TARGET.fullmatch(name)
    if match is None:
        raise Refused("Name an organization, as my-org, or one repository, as OWNER/REPO.")
    return Target(site, match[1], match[2])


def _site(url: str) -> str:
    match = re.fullmatch(r"(https?)://([a-z0-9.-]{1,253})(?::([1-9][0-9]{0,4}))?/?", url.strip().lower())
    if match is None or int(match[3] or 0) > _HIGHEST_PORT:
        raise Refused("Give GitHub's address as https://HOST, with no path.")
    if match[1] == "http" and not settings.is_loopback(match[2]):
        raise Refused("GitHub's address must use https://, so that the App's key is not sent in the clear.")
    return match[0].rstrip("/")
