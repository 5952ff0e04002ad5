"""App settings. A missing or malformed one fails with its name, and never shows its value."""

import ipaddress
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from fleetkeeper.common.errors import Refused

STORAGE = "AzureWebJobsStorage"
ARM_ENDPOINT = "FLEETKEEPER_ARM_ENDPOINT"
PRICES_ENDPOINT = "FLEETKEEPER_PRICES_ENDPOINT"
MACHINES_GROUP = "FLEETKEEPER_MACHINES_GROUP"
MACHINES_SUBNET = "FLEETKEEPER_MACHINES_SUBNET"
VAULT_URL = "FLEETKEEPER_VAULT_URL"
SCHEDULE = "FLEETKEEPER_SCHEDULE"
KEY = "FLEETKEEPER_KEY"
URL = "FLEETKEEPER_URL"
TOKEN = "FLEETKEEPER_TOKEN"
RUNNER_RELEASES = "FLEETKEEPER_RUNNER_RELEASES"
CLIENT_ID = "AZURE_CLIENT_ID"
ENTRA_TENANT = "FLEETKEEPER_ENTRA_TENANT"
ENTRA_AUDIENCE = "FLEETKEEPER_ENTRA_AUDIENCE"
ENTRA_AUTHORITY = "FLEETKEEPER_ENTRA_AUTHORITY"

PUBLIC_AUTHORITY = "https://login.microsoftonline.com"
PUBLIC_ARM = "https://management.azure.com"
PUBLIC_PRICES = "https://prices.azure.com"
DEFAULT_SCHEDULE = "*/30 * * * * *"
_LOCAL_FUNCTIONS_HOST = "localhost:7071"

EMULATOR_ACCOUNT = "devstoreaccount1"
EMULATOR_KEY = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
"""Azurite's built-in account, which Microsoft publishes."""

Service = Literal["blob", "queue", "table"]
EMULATOR_PORTS: Mapping[Service, int] = {"blob": 10000, "queue": 10001, "table": 10002}


class BadSetting(Refused):
    """To an HTTP caller this is the server's fault."""

    status = 500


@dataclass(frozen=True)
class StorageAccount:
    """With neither a key nor a signature, the app's identity is used."""

    endpoints: Mapping[Service, str]
    name: str = ""
    key: str = field(default="", repr=False)
    signature: str = field(default="", repr=False)

    def endpoint(self, service: Service) -> str:
        if service not in self.endpoints:
            raise BadSetting(
                f"{STORAGE} names no {service} service. Add {service.title()}Endpoint to the connection "
                f"string, or set {STORAGE}__{service}ServiceUri."
            )
        return self.endpoints[service]


class Entra(NamedTuple):
    authority: str
    tenant: str
    audience: str


def text(settings: Mapping[str, str], name: str) -> str:
    """A setting's value, or "". Names match in any letter case, as they do for the Functions host."""
    value = settings.get(name) or next((v for k, v in settings.items() if k.lower() == name.lower()), "")
    return value.strip()


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def arm_endpoint(settings: Mapping[str, str]) -> str:
    return _base_url(ARM_ENDPOINT, text(settings, ARM_ENDPOINT) or PUBLIC_ARM)


def prices_endpoint(settings: Mapping[str, str], arm: str) -> str | None:
    """None where no price is to be asked for. Only the public cloud's prices are published there."""
    if given := text(settings, PRICES_ENDPOINT):
        return _base_url(PRICES_ENDPOINT, given)
    return PUBLIC_PRICES if arm == PUBLIC_ARM else None


def deployment_name(settings: Mapping[str, str]) -> str:
    """All of a deployment's state is in one storage account, so that account's name tells it from others."""
    if not _has_storage(settings):
        return "local"
    account = storage_account(settings)
    # Settings may give only the account's endpoints, whose host names begin with its name.
    return account.name or (urlsplit(account.endpoint("table")).hostname or "").partition(".")[0]


def _has_storage(settings: Mapping[str, str]) -> bool:
    return any(name.lower().startswith(STORAGE.lower()) for name in settings)


def machine_defaults(settings: Mapping[str, str]) -> tuple[str | None, str | None]:
    """The ids of the resource group and of the subnet that the deployment made for machines, if it did."""
    return text(settings, MACHINES_GROUP) or None, text(settings, MACHINES_SUBNET) or None


def own_url(settings: Mapping[str, str]) -> str:
    """The address at which VMs reach the app, without /api. Only a stand-in's VMs can reach loopback."""
    given = text(settings, URL)
    url = _base_url(URL, given).removesuffix("/api") if given else _functions_host_url(settings)
    if _is_on_loopback(url) and not _is_on_loopback(arm_endpoint(settings)):
        raise BadSetting(f"{URL} is not set to an address that VMs on Azure can reach, so none could join.")
    return url


def _functions_host_url(settings: Mapping[str, str]) -> str:
    """The Functions host gives its own name. On a developer's machine it serves plain HTTP."""
    host = text(settings, "WEBSITE_HOSTNAME") or _LOCAL_FUNCTIONS_HOST
    url = _base_url("WEBSITE_HOSTNAME", f"https://{host}")
    return f"http://{host}" if _is_on_loopback(url) else url


def _is_on_loopback(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname)


def runner_releases(settings: Mapping[str, str]) -> str | None:
    """The address of a mirror of the GitHub runner's releases, if there is one."""
    url = text(settings, RUNNER_RELEASES)
    return _base_url(RUNNER_RELEASES, url) if url else None


def vault_url(settings: Mapping[str, str]) -> str | None:
    """The address of the deployment's Key Vault, or None if it is not set."""
    given = text(settings, VAULT_URL)
    return _base_url(VAULT_URL, given) if given else None


def entra(settings: Mapping[str, str]) -> Entra | None:
    """None where Entra ID callers are not turned on."""
    if not text(settings, ENTRA_AUDIENCE):
        return None
    authority = _base_url(ENTRA_AUTHORITY, text(settings, ENTRA_AUTHORITY) or PUBLIC_AUTHORITY)
    return Entra(authority, guid(settings, ENTRA_TENANT), guid(settings, ENTRA_AUDIENCE))


def guid(settings: Mapping[str, str], name: str) -> str:
    """In the spelling that tokens use."""
    try:
        return str(uuid.UUID(text(settings, name).removeprefix("api://")))
    except ValueError:
        raise BadSetting(f"{name} must be an id such as 00000000-0000-0000-0000-000000000000.") from None


def client_id(settings: Mapping[str, str]) -> str | None:
    return text(settings, CLIENT_ID) or text(settings, f"{STORAGE}__clientId") or None


def storage_account(settings: Mapping[str, str]) -> StorageAccount:
    """The app's own account. Only batch jobs need blobs, so that service may be missing until then."""
    connection = text(settings, STORAGE)
    account = _from_connection_string(connection) if connection else _from_identity_form(settings)
    account.endpoint("queue")
    account.endpoint("table")
    return account


def _from_identity_form(settings: Mapping[str, str]) -> StorageAccount:
    name = text(settings, f"{STORAGE}__accountName")
    endpoints = _hosted(f"{STORAGE}__accountName", name, "core.windows.net") if name else {}
    for service in EMULATOR_PORTS:
        setting = f"{STORAGE}__{service}ServiceUri"
        if url := text(settings, setting):
            endpoints[service] = _base_url(setting, url)
    if not endpoints:
        raise BadSetting(
            f"{STORAGE} is not set. Give it a connection string (UseDevelopmentStorage=true for Azurite), "
            f"or set {STORAGE}__accountName to sign in by identity."
        )
    return StorageAccount(endpoints, name)


def _from_connection_string(connection: str) -> StorageAccount:
    pairs = [part.partition("=") for part in connection.split(";") if part.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise BadSetting(f"{STORAGE} is not a connection string: it must read Name=value;Name=value.")
    parts = {name.strip().lower(): value.strip() for name, _, value in pairs}
    if parts.get("usedevelopmentstorage", "").lower() == "true":
        local = {
            service: f"http://127.0.0.1:{port}/{EMULATOR_ACCOUNT}" for service, port in EMULATOR_PORTS.items()
        }
        return StorageAccount(local, EMULATOR_ACCOUNT, EMULATOR_KEY)
    name, key, signature = (parts.get(p, "") for p in ("accountname", "accountkey", "sharedaccesssignature"))
    if not (name and key) and not signature:
        raise BadSetting(f"{STORAGE} needs AccountName and AccountKey, or SharedAccessSignature.")
    if not re.fullmatch(r"([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?", key):
        raise BadSetting(f"{STORAGE} has an AccountKey that is not base64; it may be cut short.")
    given = {
        service: _base_url(f"{service.title()}Endpoint in {STORAGE}", url, http_anywhere=True)
        for service in EMULATOR_PORTS
        if (url := parts.get(f"{service}endpoint"))
    }
    # An emulator's missing service must never be looked for on Azure.
    if not name or name == EMULATOR_ACCOUNT or any(url.startswith("http:") for url in given.values()):
        return StorageAccount(given, name, key, signature)
    hosted = _hosted(f"AccountName in {STORAGE}", name, parts.get("endpointsuffix", "core.windows.net"))
    return StorageAccount(hosted | given, name, key, signature)


def _hosted(setting: str, account: str, suffix: str) -> dict[Service, str]:
    if not re.fullmatch("[a-z0-9]{3,24}", account):
        raise BadSetting(f"{setting} must be 3 to 24 lower-case letters and digits.")
    return {service: f"https://{account}.{service}.{suffix}" for service in EMULATOR_PORTS}


def _base_url(setting: str, url: str, http_anywhere: bool = False) -> str:
    """Tokens never travel in the clear. A key only signs, so an emulator may be on another host."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\s?#@]", url):
        raise BadSetting(f"{setting} must be a base URL, such as https://host, with no query or user name.")
    if parts.scheme == "http" and not (http_anywhere or is_loopback(parts.hostname)):
        raise BadSetting(f"{setting} must use https://; http:// is allowed for loopback only.")
    return parts.geturl().rstrip("/")
