"""The command runs on a person's machine, which may reach the internet only through a proxy."""

from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from fleetkeeper.sources.http import Api


def use_proxy(api: Api) -> None:
    """Follow HTTPS_PROXY and NO_PROXY. aiohttp's own way would also send the passwords in ~/.netrc."""
    address = urlsplit(api.address)
    if address.scheme == "https" and not proxy_bypass(address.netloc):
        proxy = getproxies().get("https")
        api.proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
