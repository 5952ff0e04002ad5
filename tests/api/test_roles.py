"""Every route in the table, with every role and with none."""

import pytest

from fleetkeeper.api.route import Routes
from fleetkeeper.api.table import ROUTES
from fleetkeeper.formats.access import ROLES
from tests.support.team import JOB, filled


async def test_every_route_admits_its_role_and_those_above_and_no_one_else(team):
    outcomes, expected = {}, {}
    for route in ROUTES:
        for who in (None, "fkk_admin_" + "0" * 64, team.api.key, *ROLES):
            status, _ = await team.send(who, route.method, filled(route, pool="ci"))
            case = (route.method, route.path, who)
            outcomes[case] = status if status in (401, 403, 405) or status >= 500 else "admitted"
            high_enough = who in ROLES[ROLES.index(route.role) :]
            expected[case] = "admitted" if high_enough else 403 if who in ROLES else 401
    assert outcomes == expected


async def test_under_api_every_route_takes_the_function_key_and_no_named_key(team):
    for route in ROUTES:
        path = filled(route, pool="ci")
        assert (await team.api.send(route.method, path)).status in (200, 202, 400, 404, 409), path
        for header in ("x-functions-key", "Authorization"):
            headers = {header: team.keys["admin"]}
            async with team.stage.session.request(
                route.method, f"{team.api.url}/api{path}", headers=headers
            ) as reply:
                assert reply.status == 401, path


def test_a_reader_changes_nothing():
    """Following a task only asks its node to upload the log sooner."""
    assert {r.handler.__name__ for r in ROUTES if r.role == "reader" and r.method != "GET"} == {"follow_task"}


@pytest.mark.parametrize("role", [(), (None,), ("anyone",)])
def test_a_route_without_a_role_cannot_be_added(role):
    with pytest.raises((TypeError, ValueError), match="role"):
        Routes().add("GET", "things", *role)


async def test_a_key_limited_to_one_pool_neither_sees_nor_touches_another(team):
    await team.add_key("ci-only", "admin", pools=["CI"])
    job = (await team.api.call("POST", "/jobs", JOB))["id"]
    await team.api.call("POST", "/pools/batch/override", {"duration": "1h", "nodes": 1})
    shown = {}
    for route in ROUTES:
        path = filled(route, pool="batch", node="workers_0", name="workers", job=job)
        body = (
            JOB
            if route.path == "jobs" and route.method == "POST"
            else {"rows": [["a"]]}
            if route.body
            else None
        )
        status, reply = await team.send("ci-only", route.method, path, None if route.body is bytes else body)
        if status != 403:
            shown[route.method, route.path] = status
            assert status == 404 or "batch" not in str(reply), path
    paths = ("status", "history", "overrides", "whoami", "jobs", "cost", "nodes")
    listings = {("GET", path): 200 for path in paths}
    assert shown == {**listings, ("GET", "nodes/{node}"): 404}
    assert (await team.send("ci-only", "GET", "/history?pool=batch"))[0] == 403
    assert (await team.send("ci-only", "PUT", "/pools/Ci/pause"))[0] == 200


async def test_a_submitter_cancels_only_their_own_jobs_and_a_reader_sees_no_environment(team):
    await team.add_key("colleague", "submitter")
    for canceller, status in [("colleague", 403), ("submitter", 200), ("operator", 200)]:
        _, job = await team.send("submitter", "POST", "/jobs", JOB)
        assert (await team.send(canceller, "POST", f"/jobs/{job['id']}/cancel"))[0] == status
    for route in ROUTES:
        if route.role == "reader":
            _, reply = await team.send("reader", "GET", filled(route, pool="batch", job=job["id"], index="0"))
            assert "hunter2" not in str(reply), route.path


async def test_a_query_that_a_route_does_not_know_is_refused_under_v1_alone(team):
    for route in ROUTES:
        status, problem = await team.send("admin", route.method, filled(route, pool="ci") + "?colour=red")
        assert (status, "'colour'" in problem["detail"]) == (400, True), route.path
    for query, cause in [("colour=", "'colour'"), ("limit=1&limit=2", "more than once"), ("limit=0", ">= 1")]:
        status, problem = await team.send("reader", "GET", f"/history?{query}")
        assert (status, cause in problem["detail"]) == (400, True)
    assert (await team.send("reader", "GET", "/jobs/1/tasks?state=null"))[0] == 400
    assert (await team.api.send("GET", "/history?colour=red")).status == 200
