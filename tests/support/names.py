"""Every table, container and app setting that the app uses."""

from fleetkeeper import settings
from fleetkeeper.control.store import storage

TABLES = (
    storage.FLEET,
    storage.POOLS,
    storage.NAMES,
    storage.HEARTBEATS,
    storage.JOBS,
    storage.TOKENS,
    storage.SOURCES,
)
CONTAINERS = (storage.JOB_BLOBS,)

_BY_IDENTITY = ("blobServiceUri", "queueServiceUri", "tableServiceUri", "credential", "clientId")
DEPLOYED_SETTINGS = {settings.SCHEDULE, *(f"{settings.STORAGE}__{part}" for part in _BY_IDENTITY)}
"""A deployment on Azure must set these."""
OPTIONAL_SETTINGS = {
    settings.STORAGE,
    f"{settings.STORAGE}__accountName",
    settings.CLIENT_ID,
    settings.ARM_ENDPOINT,
    settings.KEY,
    settings.ENTRA_TENANT,
    settings.ENTRA_AUDIENCE,
    settings.ENTRA_AUTHORITY,
}
