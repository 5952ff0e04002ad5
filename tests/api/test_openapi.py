"""Schemathesis against `fleetkeeper serve` on Azurite. SCHEMATHESIS_EXAMPLES=100 makes it search harder."""

import asyncio
import json
import os
import sys

from fleetkeeper.api.table import ROUTES
from tests.support.served import NO_TICK, on_azurite
from tests.support.team import JOB, two_pools
from tests.support.waiting import eventually

BEYOND_SCHEMA = [
    "status",
    "history",
    "pool_samples",
    "put_config",
    "restore_backup",
    "override",
    "create_key",
    "new_join_token",
    "submit_job",
    "put_job_parameters",
    "put_job_workdir",
]
"""These have rules beyond their schemas, such as a checksum, so a body that fits may still get 400."""


async def test_the_document_has_every_route_with_its_role_and_needs_no_credential(team):
    _, document = await team.send(None, "GET", "/openapi.json")
    described = {
        (method.upper(), path, operation["x-role"])
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }
    assert described == {(route.method, f"/{route.path}", route.role) for route in ROUTES}
    assert all(route.handler.__doc__ for route in ROUTES)


async def test_schemathesis_finds_no_fault(tmp_path):
    cloud, config = two_pools()
    async with on_azurite(cloud, tmp_path, FLEETKEEPER_SCHEDULE=NO_TICK) as site:
        api = (await site.serve()).api
        await api.call("PUT", "/config", config)
        key = (await api.call("POST", "/keys", {"name": "schemathesis", "role": "admin"}))["key"]

        async def listed():
            return (await api.send("GET", "/nodes/linux_0")).status == 200

        await eventually(listed)
        job = (await api.call("POST", "/jobs", JOB))["id"]
        (tmp_path / "schemathesis.toml").write_text(_settings(job))
        examples = os.environ.get("SCHEMATHESIS_EXAMPLES")
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/api/v1/openapi.json"),
            *("--header", f"Authorization: Bearer {key}", "--seed", "1", "--no-color"),
            *(
                "--max-examples",
                examples or "3",
                "--phases",
                "coverage,fuzzing,stateful" if examples else "fuzzing",
            ),
            cwd=tmp_path,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        report = (await process.communicate())[0].decode()
    print(report)
    assert process.returncode == 0
    assert f"Tested: {len(ROUTES)}" in report


def _settings(job):
    """Names that exist, so that requests get past 404."""
    return f"""
        [checks.negative_data_rejection]
        expected-statuses = ["400", "401", "403", "404", "405", "409", "414", "5xx"]

        [parameters]
        "path.pool" = "ci"
        "path.node" = "linux_0"
        "path.job" = "{job}"
        "path.name" = "linux"
        "path.number" = "1"

        [[operations]]
        include-operation-id = {json.dumps(BEYOND_SCHEMA)}
        checks.positive_data_acceptance.expected-statuses = ["2xx", "400", "404", "409", "413"]
    """
