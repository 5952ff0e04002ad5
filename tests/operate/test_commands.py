"""Each operator's command, through the CLI and the real routes, with storage in memory."""

import base64
import json

import pytest

from fleetkeeper.cli import models
from fleetkeeper.control.store import storage
from tests.support.served import in_process
from tests.support.terminal import Terminal
from tests.support.waiting import eventually
from tests.support.world import pool

RARELY = {"FLEETKEEPER_SCHEDULE": "0 0 0 1 1 *"}


@pytest.fixture
async def hosted(cloud):
    async with in_process(cloud, **RARELY) as stage_and_api:
        yield stage_and_api


@pytest.fixture
async def bare(hosted, tmp_path, monkeypatch):
    return Terminal(*hosted, tmp_path, monkeypatch)


@pytest.fixture
async def terminal(cloud, bare):
    """Pool ci has an old node and a new one, which never check in. Pool fuzz is sized by someone else."""
    linux, fuzz = cloud.add_set("linux", [1, 1]), cloud.add_set("fuzz", 1)
    await bare.apply(ci=pool(linux, demand=2, max_nodes=5), fuzz=pool(fuzz, demand="external", busy="always"))
    await bare.until("nodes ci", "linux_1")
    await bare.until("nodes fuzz", "fuzz_0")
    return bare


async def actions(terminal, name):
    return [entry["action"] for entry in (await terminal.json(f"history {name}"))["decisions"]]


async def test_an_app_without_pools_says_what_to_do_next(bare):
    for line, text in {
        "status": "fleetkeeper github connect",
        "why": "fleetkeeper config apply",
        "nodes": "No nodes.",
        "history": "Nothing has been decided",
        "quota": "No quota is known",
        "poison list": "no poisoned messages",
        "poison replay --all": "no poisoned messages",
        "config history": "No configuration",
    }.items():
        assert text in await bare.out(line)
    assert "no earlier configuration" in (await bare.run("config rollback")).err


async def test_an_unknown_name_or_a_wrong_request_gets_one_line_and_changes_nothing(terminal):
    before = await terminal.json("history")
    for line, text in {
        "status nope": "the pools are ci, fuzz",
        "nodes nope": "the pools are ci, fuzz",
        "history nope": "ci, fuzz",
        "pause nope": "ci, fuzz",
        "why nope": "no pool or node 'nope'",
        "why fuzz/linux_0": "no pool or node",
        "node drain nope": "`fleetkeeper nodes` lists them",
        "node remove fuzz_0": "demand is external",
        "node reimage fuzz_0": "busy: always",
        "models nope": "the configuration has linux, fuzz",
        "models check linux --timeout soon": "not a duration",
        "override ci --nodes 6 --for 1h": "above max_nodes (5)",
        "override ci --nodes 1 --for 31d": "change the file",
        "override ci --nodes 1 --for 1": "not a duration",
        "override ci --scale-set nope --max-nodes 1 --for 1h": "it has linux",
        "override fuzz --nodes 1 --for 1h": "external demand",
        "quota reset cores": "knows none",
        "poison replay nope": "`fleetkeeper poison list` has ids",
        "poison replay --all --queue nope": "the queues are",
        "config show 9": "no revision 9",
        "config rollback 9": "no revision 9",
    }.items():
        result = await terminal.run(line)
        assert (result.code, result.out, result.err.count("\n"), text in result.err) == (2, "", 1, True), line
    assert await terminal.json("history") == before


async def test_a_wrong_key_gets_one_line(bare, monkeypatch):
    monkeypatch.setenv("FLEETKEEPER_KEY", "wrong")
    result = await bare.run("status")
    assert (result.code, result.err.count("\n"), "set FLEETKEEPER_KEY" in result.err) == (1, 1, True)


async def test_views_come_as_text_and_as_json_and_call_azure_for_nothing(cloud, terminal):
    calls = len(cloud.calls)
    assert list((await terminal.json("status CI"))["pools"]) == ["ci"]
    assert "ci/linux" in await terminal.out("status")
    assert [node["name"] for node in (await terminal.json("nodes --stale"))["ci"]] == ["linux_0"]
    assert await terminal.json("nodes fuzz --phase lost") == {"fuzz": []}
    assert "presumed busy" in await terminal.out("why LINUX_0")
    assert (await terminal.json("why ci/linux_0"))["node"]["stale"]
    assert "on an old image" in await terminal.out("why ci")
    assert "Already on an old image when first seen: 1 node" in await terminal.out(
        f"models {cloud.sets[0].id}"
    )
    assert (await terminal.json("models ci/linux"))["in_use"] == {"at_least": 2, "at_most": 2}
    assert len((await terminal.json("history -n 1"))["decisions"]) == 1
    assert await terminal.json("quota") == {"quotas": []}
    assert len(cloud.calls) == calls


async def test_a_pause_by_name_outlasts_a_pause_of_everything(terminal):
    async def paused():
        return [name for name, entry in (await terminal.json("status"))["pools"].items() if entry["paused"]]

    await terminal.out("pause ci")
    await terminal.out("pause --all")
    assert await paused() == ["ci", "fuzz"]
    assert "resume --all" in (await terminal.run("resume fuzz")).err
    assert "ci was paused by name" in (await terminal.run("resume --all")).err
    assert await paused() == ["ci"]
    await terminal.out("resume ci")
    assert await paused() == []
    assert (await actions(terminal, "ci"))[:3] == ["resume", "pause", "pause"]


async def test_overrides_add_up_show_in_status_and_are_cleared(terminal):
    await terminal.out("override ci --max-nodes 9 --for 1h")
    await terminal.out("override ci --scale-set LINUX --max-nodes 2 --for 2h")
    assert "Override: max_nodes 9, max_nodes of linux 2; lapses in" in await terminal.out("status")
    await terminal.out("override ci --clear")
    assert "Override" not in await terminal.out("status")
    assert (await actions(terminal, "ci")).count("override") == 3


async def test_each_order_is_noted_on_its_node_recorded_and_withdrawn(terminal):
    await terminal.out("pause ci")
    for order in ("drain", "hold", "reimage", "remove"):
        assert "paused" in (await terminal.run(f"node {order} linux_1")).err
        assert (await terminal.json("why linux_1"))["node"]["order"] == order
    assert "is released" in await terminal.out("node release linux_1")
    assert "no order to withdraw" in await terminal.out("node release linux_1")
    recorded = await actions(terminal, "ci")
    assert (recorded.count("order"), recorded.count("release")) == (4, 1)


async def test_revisions_are_compared_listed_shown_and_rolled_back(cloud, bare):
    linux = cloud.add_set("linux")
    for most in (1, 2, 3):
        await bare.apply(ci=pool(linux, max_nodes=most))
    assert "Revision 3 is in force, with no changes" in await bare.out("config apply fleet.yaml")
    assert await bare.out("config diff fleet.yaml --exit-code") == "No changes.\n"
    assert "max_nodes: 3 -> 1" in await bare.out("config rollback 1")
    assert (await bare.run("config diff fleet.yaml --exit-code")).code == 1
    assert (await bare.json("config show 2"))["pools"]["ci"]["max_nodes"] == 2

    bare.file.write_text("pools: {ci: {}}")
    assert (await bare.run("config apply fleet.yaml")).code == 2
    revisions = (await bare.json("config history"))["revisions"]
    assert [entry["revision"] for entry in revisions] == [4, 3, 2, 1]


async def test_a_gate_passes_only_on_a_fresh_listing(cloud, terminal, monkeypatch):
    monkeypatch.setattr(models, "POLL_INTERVAL", 0.1)
    linux = cloud.sets[0]
    assert (await terminal.json("models check linux --changes 7"))["free"] == 8
    waited = await terminal.run("models wait linux --changes 8 --timeout 14s")
    assert (waited.code, "8 slots surely free, 9 needed" in waited.err) == (1, True)
    cloud.deny("*/read", linux)
    blind = await terminal.run("models check linux --timeout 2s")
    assert (blind.code, "was not listed in time" in blind.err) == (1, True)


async def test_poisoned_messages_are_listed_without_their_bodies_and_replayed(hosted, terminal):
    queues = hosted[0].app.queues
    event = {"eventType": "Some.Event", "subject": "/a/b", "data": {"claims": "s3cret"}}
    await queues.send("events-poison", base64.b64encode(json.dumps(event).encode()).decode())
    await queues.send("events-poison", "\x1b[31m not base64")
    await storage.post(queues, "reconcile-poison", {"pool": "ci"})
    listed = await terminal.out("poison list")
    assert all(text in listed for text in ("event Some.Event about /a/b", "not base64 JSON", "pool ci"))
    assert "s3cret" not in listed

    first = (await terminal.json("poison list"))["messages"][0]["id"]
    assert "Replayed 1 poisoned message." in await terminal.out(f"poison replay {first}")
    await terminal.out("poison replay --all --queue reconcile")
    assert (await terminal.json("poison list"))["counts"] == {
        "events": 1,
        "evictions": 0,
        "reconcile": 0,
        "actions": 0,
    }
    assert (await actions(terminal, "ci")).count("replay") == 2


async def test_routes_answer_bad_bodies_with_problem_documents(hosted, terminal):
    api = hosted[1]
    for method, route, body, status in [
        ("PUT", "/config", b"", 400),
        ("PUT", "/config", b"pools: {}\n" + b"#" * 2**21, 413),
        ("GET", "/config/revisions/x", None, 404),
        ("POST", "/config/rollback", {"revision": "1"}, 400),
        ("GET", "/history?limit=1001", None, 400),
        ("GET", "/pools/nope/samples", None, 404),
        ("GET", "/pools/ci/scale-sets/nope/models", None, 404),
        ("POST", "/pools/ci/scale-sets/nope/refresh", None, 404),
        ("GET", "/nodes/a'%23%3F%5C%01", None, 404),
        ("PUT", "/pools/ci/nodes/linux_0/order", {"order": "reboot"}, 400),
        ("PUT", "/pools/ci/nodes/fuzz_0/order", {"order": "drain"}, 404),
        ("POST", "/pools/ci/override", {"duration": "1h"}, 400),
        ("POST", "/pools/ci/override", {"duration": "1h", "nodes": -1}, 400),
        ("POST", "/quotas/reset", {"nmae": "cores"}, 400),
        ("POST", "/poison/replay", b"[", 400),
    ]:
        reply = await api.send(method, route, body)
        assert (reply.status, reply.json["status"], bool(reply.json["detail"])) == (status, status, True), (
            route
        )
    assert list((await api.call("GET", "/config"))["pools"]) == ["ci", "fuzz"]

    async def samples():
        return (await api.call("GET", "/pools/ci/samples"))["samples"]

    assert (await eventually(samples))[0][1:] == [
        2,
        0,
        0,
        0,
    ]  # Its nodes have not reported, so none is ready.
