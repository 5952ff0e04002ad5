"""Takes `workflow_job` deliveries. One address serves every pool, since a GitHub App has only one."""

import asyncio
import hashlib
import hmac
from collections.abc import Collection
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from fleetkeeper.common.errors import Refused, Unauthorized
from fleetkeeper.config.schedulers.github import GitHubDemand
from fleetkeeper.control.app import App
from fleetkeeper.control.drive import reconcile_now
from fleetkeeper.control.ports import SourceError
from fleetkeeper.control.wake import wake
from fleetkeeper.sources.github.jobs import Job, JobRows
from fleetkeeper.sources.github.keys import Keys
from fleetkeeper.sources.github.organization import Organization, shared_partition
from fleetkeeper.sources.github.poll.state import note_activity
from fleetkeeper.sources.github.waiting import takes
from fleetkeeper.sources.github.wire import REPOSITORY_NAME, WorkflowJob
from fleetkeeper.sources.secrets import MissingSetting

MAX_BYTES = 1024 * 1024
_CONFIG_MAX_AGE = 5.0
"""Anyone may call, so a wrong signature should not cost a read each time."""


class _Repository(Struct):
    full_name: Annotated[str, Meta(pattern=f"^[^/]+/{REPOSITORY_NAME}")]
    private: bool = True


class _Delivery(Struct):
    action: str
    workflow_job: WorkflowJob
    repository: _Repository


async def receive(app: App, event: str, signature: str, body: bytes) -> list[str]:
    """Note the job for each pool whose secret signed it and that could run it, and return those pools."""
    pools = (await app.fleet.read(_CONFIG_MAX_AGE)).pools
    github_pools = {name: p.demand for name, p in pools.items() if isinstance(p.demand, GitHubDemand)}
    secret_names = {config.webhook_secret for config in github_pools.values() if config.webhook_secret}
    signers = await _secrets_that_signed(Keys.of(app), secret_names, signature, body)
    signed = {name: config for name, config in github_pools.items() if config.webhook_secret in signers}
    if event != "workflow_job":
        return []
    delivery = _parse(body)
    owner, _, repository = delivery.repository.full_name.partition("/")
    # A job held for approval needs no runner yet, whether the action or the status says so.
    status = "waiting" if delivery.workflow_job.status == "waiting" else delivery.action
    reported = msgspec.structs.replace(delivery.workflow_job, status=status)
    job = Job.of(repository, reported, app.now(), public=not delivery.repository.private)
    owners = {name: config for name, config in signed.items() if config.owner.lower() == owner.lower()}
    noted = []
    for name, config in owners.items():
        organization = Organization(config, github_pools)
        if name in organization.recorders(job.repository, job.labels):
            await JobRows(app, name, organization).record(job)
        if takes(name, organization, job):
            noted.append(name)
    for partition in sorted({shared_partition(c) for c in owners.values() if c.repositories is None}):
        await note_activity(app, partition, job.repository)
    await asyncio.gather(*((reconcile_now if status == "queued" else wake)(app, name) for name in noted))
    return noted


def signature_of(body: bytes, secret: str) -> str:
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


async def _secrets_that_signed(keys: Keys, names: Collection[str], signature: str, body: bytes) -> set[str]:
    """Return the names of the secrets that fit the signature, or refuse. Pools often share one secret."""
    signers, vault_failed = set(), False
    for name in sorted(names):
        try:
            key = await keys.webhook_secret(name)
        except MissingSetting:
            continue
        except SourceError:
            vault_failed = True
            continue
        if signature.isascii() and hmac.compare_digest(signature_of(body, key), signature):
            signers.add(name)
    if signers:
        return signers
    if vault_failed:
        # The caller may be anyone, so the cause is not given here.
        raise SourceError("The signature cannot be checked now. `fleetkeeper why` gives the cause.")
    raise Unauthorized("X-Hub-Signature-256 does not match the webhook_secret of any pool.")


def _parse(body: bytes) -> _Delivery:
    if body.startswith(b"payload="):
        raise Refused("The delivery is a form; set the webhook's content type to application/json.")
    try:
        return msgspec.json.decode(body, type=_Delivery)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refused(f"The body is not a workflow_job event: {str(error)[:200]}.") from None
