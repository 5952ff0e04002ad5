"""What a function sees of a request under `serve`, and what its caller sees, against Microsoft's host."""

import asyncio
import gzip
import json
from collections import namedtuple

import azure.functions as func
import pytest

from fleetkeeper.local import triggers, web
from fleetkeeper.local.host import hosting, listening
from fleetkeeper.simulator.storage import MemoryQueues
from tests.support.shared import ROOT

HOST = json.loads((ROOT / "host.json").read_text())
KEY = "x-functions-key: sesame"
Reply = namedtuple("Reply", "status head body")


def app_with(code, *routes):
    app = func.FunctionApp()
    for number, (route, methods, level) in enumerate(routes):
        app.function_name(f"f{number}")(app.route(route, methods=methods, auth_level=level)(code))
    return triggers.read(app.get_functions(), HOST, {})


class Served:
    """Speaks HTTP by hand, because a client library would tidy up what these tests send."""

    def __init__(self):
        self.seen = []
        self.reply = func.HttpResponse("fine")
        self.may_end, self.ended = asyncio.Event(), asyncio.Event()
        self.may_end.set()

    def hosting(self, **options):
        async def code(req):
            self.seen.append(req)
            await self.may_end.wait()
            self.ended.set()
            return self.reply or 1 / 0

        routes = ("things/{name}", ["GET", "PUT"], "function"), ("open", ["GET"], "anonymous")
        return hosting(app_with(code, *routes), MemoryQueues(), listening(), "sesame", **options)

    async def send(self, line, *headers, body=b"", host="127.0.0.1"):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.url.rpartition(":")[2])
        lines = [f"{line} HTTP/1.1", f"Host: {host}", "Connection: close", *headers, "", ""]
        writer.write("\r\n".join(lines).encode(errors="surrogateescape") + body)
        head, _, content = (await reader.read()).decode().rpartition("\r\n\r\n")
        writer.close()
        return Reply(int(head.rpartition("HTTP/1.1 ")[2][:3]), head.lower(), content)


@pytest.fixture
async def served():
    served = Served()
    async with served.hosting() as served.url:
        yield served


async def test_a_chunked_body_is_lost_and_its_headers_are_not(served):
    await served.send("PUT /api/things/a", KEY, "Transfer-Encoding: chunked", body=b"2\r\n{}\r\n0\r\n\r\n")
    (seen,) = served.seen
    assert (seen.get_body(), seen.headers["transfer-encoding"]) == (b"", "chunked")
    assert "content-length" not in seen.headers


async def test_a_body_with_a_length_arrives_as_it_was_sent_even_if_compressed(served):
    body = gzip.compress(b"{}")
    headers = f"Content-Length: {len(body)}", "Content-Encoding: gzip", "Expect: 100-continue"
    reply = await served.send("PUT /api/things/a", KEY, *headers, body=body)
    assert served.seen[0].get_body() == body
    assert reply.status == 200 and "100 continue" in reply.head


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/API/Things/A%20%C3%A9/", "A é"),
        ("/api/things/a+b%3F%23", "a+b?#"),
        ("/api/things/a%252Fb", "a%2Fb"),
        ("/api/things%2Fa", "a"),
        ("/api/other/../things/./a", "a"),
        ("/api/things/a%2Fb", None),
        ("/api/things/%2E%2E", None),
        ("/api/things/a//", None),
        ("/api//things/a", None),
        ("/api/things/", None),
    ],
)
async def test_a_path_is_decoded_once_and_then_routed(served, path, name):
    reply = await served.send(f"GET {path}", KEY)
    assert [seen.route_params["name"] for seen in served.seen] == ([name] if name else [])
    assert reply.status == (200 if name else 404)


async def test_repeated_names_are_joined_and_empty_query_values_dropped(served):
    query = "a=1&A=2&empty=&bare&text=x+y%2B"
    await served.send(f"GET /api/things/a?{query}", KEY, "X-Tag: 1", "x-tag: 2", "X-Empty:")
    (seen,) = served.seen
    assert dict(seen.params) == {"a": "1,2", "text": "x y+"}
    assert (seen.headers["x-tag"], seen.headers["x-empty"]) == ("1,2", "")
    assert seen.url == f"http://127.0.0.1/api/things/a?{query}"


@pytest.mark.parametrize(
    ("line", "headers", "status"),
    [
        ("GET /api/open", ["x-functions-key: wrong"], 200),
        ("GET /api/things/a?Code=sesame", [], 200),
        ("GET /api/things/a?code=sesame", ["x-functions-key: wrong"], 401),
        ("GET /api/things/a", ["x-functions-key: sésame"], 401),
        ("GET /api/things/a", [], 401),
        ("POST /api/things/a", [KEY], 404),
        ("HEAD /api/things/a", [KEY], 404),
        ("GET /things/a", [KEY], 404),
        ("GET /api/things/a%00", [KEY], 400),
        ("GET /api/open", ["X-Name: caf\udce9"], 400),
        ("GET /api/open?".ljust(8181, "x"), [], 200),
        ("GET /api/open?".ljust(8182, "x"), [], 414),
        ("GET /api/open", ["X-Long: " + "x" * 32_000], 200),
        ("GET /api/open", ["X-Long: " + "x" * 17_000] * 2, 431),
        ("GET /api/open", ["X-Many: x"] * 98, 200),
        ("GET /api/open", ["X-Many: x"] * 99, 431),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_the_hosts_own_refusals_have_no_body_and_are_logged(served, caplog, line, headers, status):
    reply = await served.send(line, *headers)
    assert (reply.status, reply.body) == (status, "fine" if status == 200 else "")
    assert (f'"status": {status}' in caplog.text) == (status != 200)
    assert "sesame" not in caplog.text


async def test_a_body_past_the_limit_is_refused(served, monkeypatch):
    monkeypatch.setattr(web, "MAX_BODY", 10)
    for size, status in ((10, 200), (11, 413)):
        reply = await served.send("PUT /api/things/a", KEY, f"Content-Length: {size}", body=b"x" * size)
        assert reply.status == status


@pytest.mark.parametrize("reply", [None, func.HttpResponse("x", headers={"X-Name": "café"})])
async def test_a_failure_or_a_header_that_is_not_ascii_is_a_bare_500(served, reply):
    served.reply = reply
    assert (await served.send("GET /api/open"))[::2] == (500, "")


@pytest.mark.parametrize(("kind", "sent"), [("text/csv", "text/csv; charset=utf-8"), ("a/b", "a/b")])
async def test_only_text_is_given_a_charset(served, kind, sent):
    served.reply = func.HttpResponse("x", mimetype=kind)
    assert f"content-type: {sent}" in (await served.send("GET /api/open")).head.splitlines()


async def test_a_slow_function_runs_on_after_its_caller_got_502(served, monkeypatch):
    monkeypatch.setattr(web, "REPLY_WITHIN", 0.01)
    served.may_end.clear()
    assert (await served.send("GET /api/open")).status == 502
    served.may_end.set()
    await asyncio.wait_for(served.ended.wait(), 30)


async def test_open_reads_open_nothing_else():
    served = Served()
    async with served.hosting(open_reads=True) as served.url:
        assert (await served.send("GET /api/things/a")).status == 200
        assert (await served.send("PUT /api/things/a")).status == 401
        assert (await served.send("GET /api/things/a", host="pages.example")).status == 401


def test_two_routes_that_fit_one_request_are_refused():
    async def code(req): ...

    general = "things/{name}", ["GET"], "function"
    assert len(app_with(code, general, ("things/all", ["PUT"], "function")).routes) == 2
    with pytest.raises(ValueError, match="f0 and f1"):
        app_with(code, general, ("Things/all", None, "function"))


def test_a_catch_all_must_come_last_by_name_and_by_registration():
    async def code(req): ...

    def read(*named_routes):
        app = func.FunctionApp()
        for name, route in named_routes:
            app.function_name(name)(app.route(route)(code))
        return triggers.read(app.get_functions(), HOST, {})

    assert len(read(("a", "v1/things"), ("b", "v1/{*rest}"), ("c", "{*rest}")).routes) == 3
    for wrong in (
        [("b", "v1/things"), ("a", "{*rest}")],
        [("b", "{*rest}"), ("a", "v1/things")],
        [("a", "{*rest}"), ("b", "v1/{*rest}")],
    ):
        with pytest.raises(ValueError, match="must come last"):
            read(*wrong)
