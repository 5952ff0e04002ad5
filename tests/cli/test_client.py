"""The CLI against a server that answers as it is told to."""

import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest

from fleetkeeper.cli import client, watch
from fleetkeeper.core.status import Status
from tests.support.cli import run
from tests.support.shared import ROOT

KEY = "the-function-key"
AUDIENCE = "11111111-2222-3333-4444-555555555555"
EMPTY = json.loads(msgspec.json.encode(Status(now="2026-01-05T10:15:00Z", pools={}, quotas=[])))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["x-functions-key"]))
        status, body = self.server.replies.pop(0)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_PUT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.replies, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("FLEETKEEPER_URL", server.url)
        monkeypatch.setenv("FLEETKEEPER_KEY", KEY)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def assert_one_line(result, code, text):
    assert (result.code, result.out, result.err.count("\n")) == (code, "", 1)
    assert text in result.err
    assert KEY not in result.err


@pytest.mark.parametrize("suffix", ["", "/", "/api", "/api/ "])
def test_the_url_may_end_in_api_and_the_key_travels_only_in_its_header(server, monkeypatch, suffix):
    monkeypatch.setenv("FLEETKEEPER_URL", server.url + suffix)
    server.replies = [(200, EMPTY)]
    assert run("status", "--json").json() == EMPTY
    assert server.seen == [("/api/status", KEY)]


@pytest.mark.parametrize(
    ("status", "body", "code", "text"),
    [
        (401, b"", 1, "set FLEETKEEPER_KEY"),
        (302, b"", 1, "redirects elsewhere"),
        (404, b"<html>", 1, "check FLEETKEEPER_URL"),
        (200, b"<html>", 1, "did not answer in JSON"),
        (200, {"pools": 3}, 1, "unexpected reply"),
        (503, {"detail": "Storage is failing."}, 1, "Storage is failing."),
        (404, {"detail": "No such [red]pool\x1b[2J."}, 2, "No such [red]pool\\x1b[2J."),
    ],
)
def test_a_bad_answer_is_one_line_and_no_second_request(server, status, body, code, text):
    server.replies = [(status, body)]
    assert_one_line(run("status"), code, text)
    assert len(server.seen) == 1


def test_an_app_that_is_not_there_is_one_line(monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("FLEETKEEPER_URL", f"http://127.0.0.1:{unused.getsockname()[1]}")
        assert_one_line(run("why", "linux"), 1, "Cannot reach")


@pytest.mark.parametrize(
    ("url", "key", "text"),
    [
        ("", KEY, "set FLEETKEEPER_URL"),
        ("http://app.invalid", KEY, "must use https://"),
        (f"https://127.0.0.1/api?code={KEY}", "", "put the key in FLEETKEEPER_KEY"),
        ("http://127.0.0.1:port", KEY, "not an address"),
        ("file:///x", KEY, "not an address"),
        ("http://127.0.0.1", f"{KEY}\nx", "copy it again"),
    ],
)
def test_wrong_settings_are_refused_before_any_request(monkeypatch, tmp_path, url, key, text):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLEETKEEPER_URL", url)
    monkeypatch.setenv("FLEETKEEPER_KEY", key)
    assert_one_line(run("status"), 2, text)


@pytest.mark.parametrize(
    ("audience", "given", "route", "key"),
    [
        ("", {}, "/api/status", "fetched"),
        (AUDIENCE, {}, "/api/v1/status", None),
        (AUDIENCE, {"FLEETKEEPER_KEY": KEY}, "/api/status", KEY),
        ("", {"FLEETKEEPER_KEY": KEY, "FLEETKEEPER_TOKEN": "fkk_mine"}, "/api/v1/status", None),
    ],
)
def test_the_function_key_of_a_deployment_is_the_last_resort(
    server, monkeypatch, audience, given, route, key
):
    deployed = {"FLEETKEEPER_URL": server.url, "FLEETKEEPER_ENTRA_AUDIENCE": audience}
    monkeypatch.setattr(client, "deployment", lambda: deployed)
    monkeypatch.setattr(client, "function_key", lambda _: "fetched")
    monkeypatch.setattr("fleetkeeper.client.fleet.azure_cli_login", lambda _: lambda: "a-token")
    for name in ("FLEETKEEPER_URL", "FLEETKEEPER_KEY"):
        monkeypatch.delenv(name)
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    server.replies = [(200, EMPTY)]
    assert (run("status").code, server.seen) == (0, [(route, key)])


def test_a_typed_name_stays_one_segment_of_the_route(server):
    server.replies = [(200, {"message": "done"})]
    run("pause", "a/../b?c")
    assert server.seen[0][0] == "/api/pools/a%2F..%2Fb%3Fc/pause"


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ("pause", "Name one pool, or give --all"),
        ("pause linux --all", "Name one pool, or give --all"),
        ("pause ..", "cannot be empty or only dots"),
        ("override linux --nodes 3", "needs an expiry"),
        ("override linux --for 1h", "Give --nodes or --max-nodes"),
        ("override linux --clear --nodes 3", "takes no other options"),
        ("nodes --phase sleepy", "the phases are booting, ready"),
        ("models wait linux --timeout soon", "not a duration"),
        ("config check missing.yaml", "Cannot read missing.yaml"),
        ("config apply .", "Cannot read ."),
    ],
)
def test_wrong_usage_exits_2_and_sends_nothing(server, args, text):
    assert_one_line(run(*args.split()), 2, text)
    assert server.seen == []


def test_what_azure_and_nodes_said_is_shown_as_text(server):
    said = "[bold]x[/] :smile: \x1b]0;title\x07 \x9b31m \u202eevil\nnext"
    decision = {"at": EMPTY["now"], "pool": "p", "action": "failed", "reason": said}
    server.replies = [(200, {"decisions": [decision]})] * 2
    assert r"[bold]x[/] :smile: \x1b]0;title\x07 \x9b31m \u202eevil next" in run("history").out
    as_json = run("history", "--json")
    assert as_json.out.isascii()
    assert as_json.json()["decisions"][0]["reason"] == said


def test_a_watch_rides_out_an_outage_and_ends_on_ctrl_c(server, monkeypatch):
    def sleep(_):
        if not server.replies:
            raise KeyboardInterrupt

    monkeypatch.setattr(watch.time, "sleep", sleep)
    server.replies = [(200, EMPTY), (503, b""), (200, EMPTY)]
    result = run("status", "--watch", "--json")
    assert (result.code, [json.loads(line) for line in result.out.splitlines()]) == (0, [EMPTY, EMPTY])
    assert "What is shown is old" in result.err


def test_what_config_check_prints_checks_the_same(tmp_path):
    first = run("config", "check", ROOT / "examples/fleet.yaml")
    (tmp_path / "again.yaml").write_text(first.out)
    assert run("config", "check", tmp_path / "again.yaml") == first
    assert (first.code, "idle_timeout: 10m" in first.out) == (0, True)


def test_status_imports_neither_other_commands_nor_the_configuration():
    script = (
        "import sys; from fleetkeeper.cli.main import build_app; build_app('status'); print(*sys.modules)"
    )
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"pydantic", "fleetkeeper.cli.replay", "fleetkeeper.jobs"} & set(imported.stdout.split())


def test_help_imports_no_azure_sdk():
    script = (
        "import atexit, sys; from fleetkeeper.cli.main import main\n"
        "atexit.register(lambda: print([m for m in sys.modules if m.startswith(('azure', 'aiohttp'))]))\n"
        "main(['--help'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "status" in done.stdout
    assert done.stdout.splitlines()[-1] == "[]"


def test_status_runs_with_at_most_one_search_for_garbage(server):
    server.replies.append((200, EMPTY))
    script = (
        "import atexit, gc; from fleetkeeper.cli.main import main\n"
        "searches = []\n"
        "gc.callbacks.append(lambda phase, _: phase == 'start' and searches.append(phase))\n"
        "atexit.register(lambda: print(len(searches), gc.isenabled(), gc.get_freeze_count() > 0))\n"
        "main()"
    )
    command = [sys.executable, "-c", script, "status"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] in ("0 True True", "1 True True")
