import asyncio
import re
from functools import partial

import aiohttp
import pytest
from aiohttp import web

from fleetkeeper.common.errors import Refused
from fleetkeeper.config.runner_pools import SIZES
from fleetkeeper.control.ports import SourceError
from fleetkeeper.github_connect import check, creation, steps
from fleetkeeper.github_connect.github import SetupApi
from fleetkeeper.github_connect.summary import summarise
from fleetkeeper.github_connect.target import parse_target
from fleetkeeper.simulator.cloud.quotas import REGIONAL
from fleetkeeper.simulator.github.visitor import click_through
from fleetkeeper.sources import vault
from fleetkeeper.sources.http import Reply
from tests.support.connecting import Deployment

LABELS = [size.label for size in SIZES]
BRIEF = 0.01


@pytest.fixture
async def site(monkeypatch):
    monkeypatch.setattr(steps, "INSTALLATION_POLL_INTERVAL", 0.02)
    monkeypatch.setattr(creation, "WAITS_FOR_VAULT", (0, 0))
    monkeypatch.setattr(vault, "RETRY_AFTER", 0)
    monkeypatch.setattr(check, "WAITS_FOR_APP", ())
    async with Deployment().running() as deployment:
        yield deployment


@pytest.fixture
def one_size(monkeypatch):
    """Each pool that is applied brings a pass, so tests that are not about sizes make do with one."""
    monkeypatch.setattr(steps, "SIZES", SIZES[1:2])


async def test_a_run_that_is_cut_short_at_each_step_ends_with_one_app_and_working_pools(site, one_size):
    with pytest.raises(SourceError, match=r"No browser opened the address .* nothing was made"):
        await site.connect(visit=None, patience=BRIEF)
    assert "ssh -N -L" in site.told[-1]

    # The person creates the App after the command has gone, so the tab fails to load.
    tabs = []

    async def as_far_as_github(url):
        tabs.append(await click_through(url, clicks=1))

    with pytest.raises(SourceError, match=r"closed, or GitHub refused the App\. You must be an owner of"):
        await site.connect(visit=as_far_as_github, patience=1)
    async with aiohttp.ClientSession() as session:
        draft = tabs[0].split('action="')[1].split('"')[0]
        name = tabs[0].split('value="')[1].split('"')[0]
        async with session.post(site.github_url + draft, data={"name": name}, allow_redirects=False) as reply:
            failed_tab = reply.headers["Location"]

    async def try_again_then_reload(url):
        assert "Name is already taken" in await click_through(url)
        await click_through(failed_tab, clicks=0)

    async def stop_at_the_webhook(request, answer=site.github.answer):
        return web.Response(status=502) if request.method == "PATCH" else await answer(request)

    site.github.answer = stop_at_the_webhook
    with pytest.raises(SourceError, match="502"):
        await site.connect(visit=try_again_then_reload)
    assert any("reload the tab" in line for line in site.told)
    del site.github.answer

    with pytest.raises(SourceError, match=r"not installed on octo-org .*/installations/new"):
        await site.connect(visit=None, patience=BRIEF)
    assert await site.pools() == {}

    del site.stage.settings["FLEETKEEPER_VAULT_URL"]
    with pytest.raises(SourceError, match=r"did not accept a test webhook.*FLEETKEEPER_VAULT_URL must be"):
        await site.connect()
    site.stage.settings["FLEETKEEPER_VAULT_URL"] = site.vault_url

    await site.connect()
    assert list(await site.pools()) == ["fleetkeeper-4cpu"]
    assert await site.site.announce(site.github.add_job(site.github.add_run("app"), ["gpu"])) == [202]
    assert site.app.slug == name
    assert failed_tab.split("code=")[1][:40] not in "".join(site.told)


async def test_later_runs_keep_the_users_pools_and_edits_and_follow_quotas_only_when_asked(site):
    site.cloud.standalone.limit_like_a_new_subscription()
    own = {"machines": {}, "max_nodes": 1, "demand": {"type": "jobs"}}
    await site.api.call("PUT", "/config", {"pools": {"Fleetkeeper-2cpu": own}})
    first = summarise(await site.connect())
    pools = await site.pools()
    assert list(pools)[2:] == LABELS[1:]
    assert pools["Fleetkeeper-2cpu"]["demand"]["type"] == "jobs"
    x64 = ["fleetkeeper-2cpu-octo-org", *LABELS[1:4]]
    assert [pools[name]["max_nodes"] for name in x64] == [3, 2, 1, 1]
    assert [row[:3] for row in first.rows[:4]] == list(
        zip(LABELS[:4], (3, 2, 1, 0), (1, 0, 0, 0), strict=True)
    )
    assert [row[-1] for row in first.rows[1::4]] == ["$0.0120", "$0.0080"]
    assert all(row[4].startswith("$0.0") for row in first.rows)
    assert re.search(
        r"on 4cpu, .* raise the quota Total Regional vCPUs \(cores\), now 10", "\n".join(first.notes)
    )

    pools["fleetkeeper-4cpu"]["machines"]["disk_gb"] = 200
    pools["fleetkeeper-16cpu"] |= {"max_nodes": 5, "schedules": [{"min_nodes": 5}]}
    await site.api.call("PUT", "/config", {"pools": pools})
    pools = await site.pools()
    site.cloud.standalone.address_limit = 100
    for quota in (REGIONAL, "standardDSv3Family"):
        site.cloud.quotas.set(quota, 40)
    site.opened.clear()
    second = summarise(await site.connect())
    assert (await site.pools(), site.opened) == (pools, [])
    assert any("already allow more" in note for note in second.notes)

    await site.connect(fit_quotas=True)
    refitted = (await site.pools())["fleetkeeper-4cpu"]
    assert (refitted["max_nodes"], refitted["machines"]["disk_gb"]) == (10, 200)
    assert (await site.pools())["fleetkeeper-16cpu"]["max_nodes"] == 5, "a schedule's floor is kept"

    site.github.apps.by_slug.clear()
    await site.connect()
    apps = [pool["demand"]["app"] for pool in (await site.pools()).values() if "app" in pool["demand"]]
    assert {(app["id"], app["installation_id"]) for app in apps} == {(site.app.id, site.app.installation.id)}


async def test_an_organization_connects_when_githubs_limit_on_visitors_is_spent(site, one_size, monkeypatch):
    exchange = SetupApi._exchange

    async def refuse_visitors(api, method, route, *request):
        if route.startswith("/users/"):
            return Reply(403, {"X-RateLimit-Remaining": "0"}, b"", "GitHub answered")
        return await exchange(api, method, route, *request)

    monkeypatch.setattr(SetupApi, "_exchange", refuse_visitors)
    assert (await site.connect("octo-org")).added


async def test_a_persons_repositories_share_one_app_and_a_public_one_has_to_be_asked_for(site, one_size):
    site.github.owner.type, site.site.pages.person = "User", site.github.owner
    site.github.add_repository("blog").private = False
    for target, refusal in [
        ("octo-org", "Name it, as octo-org/REPO"),
        ("octo-orc/app", "no account called octo-orc"),
        ("octo-org/blog", "is public.*--public-repositories"),
    ]:
        with pytest.raises(Refused, match=refusal):
            await site.connect(target)
    assert (site.opened, site.vault.secrets) == ([], {})

    await site.connect("Octo-Org/App")
    await site.connect("octo-org/blog", public=True)
    assert site.app.permissions == {"administration": "write", "actions": "write", "metadata": "read"}
    pools = await site.pools()
    demands = [pools[name]["demand"] for name in ("fleetkeeper-4cpu", "fleetkeeper-4cpu-blog")]
    assert [(each["scope"], each["repositories"], each["public_repositories"]) for each in demands] == [
        ("repository", ["app"], False),
        ("repository", ["blog"], True),
    ]


async def test_runners_join_a_group_that_admits_public_repositories_only_when_asked(site, one_size):
    async def access():
        demands = [pool["demand"] for pool in (await site.pools()).values()]
        [(public, group)] = {(each["public_repositories"], each["runner_group_id"]) for each in demands}
        return public, site.github.groups[group]["allows_public_repositories"]

    site.github.groups[1]["allows_public_repositories"] = True
    site.github.allows_more_groups = False
    with pytest.raises(SourceError, match='turn off "Allow public repositories" in the group Default'):
        await site.connect()
    site.github.allows_more_groups = True
    await site.connect()
    assert await access() == (False, False)
    await site.connect(public=True)
    await site.connect()
    assert await access() == (True, True)
    assert [group["allows_public_repositories"] for group in site.github.groups.values()] == [True, False]


async def test_whatever_can_refuse_does_so_before_an_app_is_made(site):
    async def identity(scope):
        return "deployer"

    connect = partial(site.connect, identity=identity)
    site.vault.roles = {"deployer": "user"}
    with pytest.raises(SourceError, match="needs the role Key Vault Secrets Officer"):
        await connect()
    site.vault.has_firewall = True
    with pytest.raises(SourceError, match=r"firewall .* FLEETKEEPER_ALLOWED_RANGES"):
        await connect()
    del site.stage.settings["FLEETKEEPER_MACHINES_GROUP"]
    with pytest.raises(Refused, match="no resource group and network for machines"):
        await connect()
    assert site.opened == []


async def test_an_app_that_cannot_be_used_is_named_for_deletion_and_no_key_is_kept(site):
    site.github.owner.type = "User"
    with pytest.raises(Refused, match=r"made under octocat.*Delete it at .*/settings/apps"):
        await site.connect("octo-org/app")
    site.github.owner.type = "Organization"

    async def forged_answer_then_vault_outage(url):
        assert "was ignored" in await click_through(f"{url}/created?code=abc&state=guess")
        site.vault.deleted.add(parse_target("octo-org", site.github_url).secret_name("key"))
        return await click_through(url)

    with pytest.raises(
        SourceError, match=r"could not be stored.*secret recover.*Delete fleetkeeper-octo-org"
    ):
        await site.connect(visit=forged_answer_then_vault_outage)
    assert "could not be stored" in (await asyncio.gather(*site.visits))[-1]
    assert all(name.endswith("-setup") for name in site.vault.secrets)
    assert await site.pools() == {}


@pytest.mark.parametrize(
    "text", ["My-Org/App", " my-org/app/ ", "https://github.com/my-org/app.git", "github.com/my-org/app"]
)
def test_a_target_may_be_typed_or_pasted(text):
    target = parse_target(text)
    assert (str(target), target.api) == ("my-org/app", "https://api.github.com")


@pytest.mark.parametrize("text", ["", "a/b/c", "my org", "org/..", "x" * 40, "<b>", "https://gitlab.com/a"])
def test_a_target_that_is_no_name_is_refused(text):
    with pytest.raises(Refused, match="Name an organization"):
        parse_target(text)


@pytest.mark.parametrize("url", ["github.example", "http://github.example", "https://a/b", "https://a:99999"])
def test_an_unusable_address_of_github_is_refused(url):
    with pytest.raises(Refused, match="https://"):
        parse_target("my-org", url)
