"""Pools as `github connect` writes them: keys from the vault, one poll, and no public repositories."""

import json

import pytest

from fleetkeeper import settings
from fleetkeeper.common.errors import Refused, StateConflict, Unauthorized
from fleetkeeper.config import Config
from fleetkeeper.config.parse import parse_config
from fleetkeeper.config.runner_pools import SIZES
from fleetkeeper.control.operator.configure import apply_config
from fleetkeeper.control.ports import SourceError
from fleetkeeper.simulator.github.site import serving
from fleetkeeper.simulator.github.vault import VaultServer
from fleetkeeper.sources import vault
from fleetkeeper.sources.github import webhook
from fleetkeeper.sources.github.assignments import is_handed_out
from fleetkeeper.sources.probe import AppOnly, probe
from tests.support.github import WEBHOOK_SECRET, GitHubRig, event, sign
from tests.support.rig import SET_ID

FROM_THE_VAULT = {
    "token": None,
    "app": {"id": 42, "installation_id": 7, "private_key": "vault:github-key"},
    "webhook_secret": "vault:github-webhook",
}


@pytest.fixture
async def rig():
    server = VaultServer()
    async with GitHubRig().running() as rig, serving(server.answer) as url:
        rig.vault, rig.settings[settings.VAULT_URL] = server, url
        server.secrets["github-key"] = {"value": rig.github.apps.add_installed().pem}
        server.secrets["github-webhook"] = {"value": WEBHOOK_SECRET}
        await configure(rig)
        yield rig


async def configure(rig, **demand):
    rig.configure(**FROM_THE_VAULT, **demand)
    await apply_config(rig.app, Config(pools={"ci": rig.pool}))


async def deliver(rig, body, secret=WEBHOOK_SECRET):
    return await webhook.receive(rig.app, "workflow_job", sign(body, secret), body)


async def test_eight_pools_share_one_poll_and_one_read_of_each_secret(rig):
    pools = {}
    for size in SIZES:
        rig.configure({"scale_sets": [SET_ID + size.label]}, labels=[size.label], **FROM_THE_VAULT)
        pools[size.label] = rig.pool
    await apply_config(rig.app, Config(pools=pools))
    await rig.submit(1, labels=["fleetkeeper-4cpu"])
    await rig.submit(1, labels=["self-hosted"])
    waiting = {}
    for name, pool in pools.items():
        waiting[name] = (await rig.app.schedulers["github"](rig.app, name, pool).demand([])).waiting
    assert [name for name, work in waiting.items() if work] == ["fleetkeeper-4cpu"]
    assert sum(call.path.endswith("/runs") for call in rig.front.calls) == 1
    for job_id in range(100, 105):
        assert await deliver(rig, event("completed", job_id, labels=["fleetkeeper-8cpu"])) == [
            "fleetkeeper-8cpu"
        ]
    assert rig.vault.reads == 2


async def test_a_new_secret_takes_effect_and_the_old_one_outlasts_a_failing_vault(rig):
    body = event("completed")
    assert await deliver(rig, body) == ["ci"]
    rig.vault.has_firewall, rig.skew = True, rig.skew + vault.KEPT_FOR
    assert await deliver(rig, body) == ["ci"]
    rig.vault.has_firewall, rig.skew = False, rig.skew + vault.RETRY_AFTER
    rig.vault.secrets["github-webhook"] = {"value": "rotated"}
    assert await deliver(rig, body, "rotated") == ["ci"]
    with pytest.raises(Unauthorized):
        await deliver(rig, body)


async def test_a_missing_secret_is_named_to_the_operator_only_and_is_not_asked_for_at_each_webhook(rig):
    rig.vault.secrets.clear()
    for _ in range(3):
        with pytest.raises(SourceError, match=r"^The signature cannot be checked now"):
            await deliver(rig, event("queued"))
    assert rig.vault.reads == 1
    with pytest.raises(SourceError, match="no secret called github-key"):
        await rig.demand()
    with pytest.raises(AppOnly):
        await probe(rig.pool, {})


async def test_the_vault_is_called_with_a_token_for_its_own_cloud():
    async def identity(scope):
        return f"for {scope}"

    headers = await vault.Vault("https://fk-1.vault.usgovcloudapi.net/", identity).headers(None)
    assert headers == {"Authorization": "Bearer for https://vault.usgovcloudapi.net/.default"}


@pytest.mark.parametrize("keys", [{"token": "vault:github-key"}, {"webhook_secret": "vault:nomad-token"}])
def test_only_githubs_signing_keys_can_be_named_in_the_vault(keys):
    demand = {"type": "github", "owner": "o", "labels": ["x"], "token": "FLEETKEEPER_SECRET_T", **keys}
    with pytest.raises(Refused, match=next(iter(keys))):
        parse_config(
            json.dumps({"pools": {"ci": {"scale_sets": [SET_ID], "max_nodes": 1, "demand": demand}}})
        )


async def test_a_public_repositorys_job_gets_no_vm_and_why_names_the_case(rig):
    await configure(rig, public_repositories=False, poll_interval="1h")
    await rig.demand()
    body = json.loads(event("queued"))
    body["repository"]["private"] = False
    assert await deliver(rig, json.dumps(body).encode()) == []
    demand = await rig.demand()
    assert (demand.waiting, [each.count for each in demand.unmatched]) == ((), [1])
    assert "public repository (octo-repo)" in demand.unmatched[0].text
    await configure(rig, public_repositories=True, poll_interval="1h")
    assert await rig.waiting() == 1


async def test_a_repository_that_turns_public_loses_its_runners_until_it_is_private_again(rig):
    await configure(rig, public_repositories=False, scope="repository")
    node = await rig.worker()
    repository = rig.github.repositories["octo-repo"]
    repository.private = False
    rig.github.add_job(rig.github.add_run("octo-repo"), ["fleet"])
    assert (await rig.waiting(), rig.runners) == (0, {})
    with pytest.raises(StateConflict, match="no runner for now"):
        await rig.join(node)
    repository.private = True
    await rig.demand()
    await rig.join(node)
    assert rig.jobs[0]["status"] == "in_progress"


async def test_a_group_that_lets_a_public_job_in_is_named(rig):
    await configure(rig, public_repositories=False)
    rig.github.repositories["octo-repo"].private = False
    rig.github.groups[1]["allows_public_repositories"] = True
    await rig.worker()
    await rig.submit(1)
    assert "runner group 1, turn off" in (await rig.demand()).remarks[0]


def test_a_machines_runner_is_not_taken_for_one_that_registered_by_itself():
    assert is_handed_out("fk-0123456789abcdef-3-0123456789ab")
    assert not is_handed_out("docker-0123456789ab")
