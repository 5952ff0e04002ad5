"""What the command does around its steps: finding the vault, signing in to it, and opening a browser."""

import pytest

from fleetkeeper.cli import azd, github
from tests.support import cli


@pytest.fixture(autouse=True)
def bare_shell(monkeypatch):
    for name in ("FLEETKEEPER_URL", "FLEETKEEPER_VAULT_URL", "DISPLAY", "WAYLAND_DISPLAY", "BROWSER"):
        monkeypatch.delenv(name, raising=False)
    deployed = {"FLEETKEEPER_VAULT_URL": "https://fk-1.vault.azure.net/", "AZURE_SUBSCRIPTION_ID": "sub"}
    monkeypatch.setattr(azd, "deployment", lambda: deployed)


async def test_the_vault_is_azds_and_one_token_is_asked_for_in_its_subscription(monkeypatch):
    asked = []
    monkeypatch.setattr(azd, "ask", lambda *words: asked.append(" ".join(words)) or {"accessToken": "t"})
    vault = github._vault()
    assert [await vault.headers(None) for _ in range(2)] == [{"Authorization": "Bearer t"}] * 2
    assert asked == [
        "az account get-access-token --scope https://vault.azure.net/.default --subscription sub"
    ]


def test_another_apps_secrets_do_not_go_to_this_folders_vault(monkeypatch):
    monkeypatch.setenv("FLEETKEEPER_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("FLEETKEEPER_KEY", "key")
    result = cli.run("github", "connect", "my-org")
    assert (result.code, "set FLEETKEEPER_VAULT_URL" in result.err) == (2, True)


@pytest.mark.parametrize("wait", ["soon", "0s", "2h"])
def test_a_wait_that_github_would_not_allow_is_refused(wait):
    result = cli.run("github", "connect", "my-org", "--wait", wait)
    assert (result.code, result.err.startswith("--wait")) == (2, True)


def test_no_browser_is_started_on_linux_without_a_display(monkeypatch):
    monkeypatch.setattr(github.sys, "platform", "linux")
    assert not github._open_in_browser("http://127.0.0.1:9")
