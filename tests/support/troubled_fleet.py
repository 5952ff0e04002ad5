"""An hour of a fleet with every kind of trouble, played in virtual time and served by the real routes."""

import contextlib
import dataclasses

from fleetkeeper import assembly, settings, wiring
from fleetkeeper.control.checkin import tokens
from fleetkeeper.control.operator import orders, overrides
from fleetkeeper.formats.views import OverrideRequest
from fleetkeeper.jobs.rules.protocol import Result
from fleetkeeper.jobs.rules.spec import Submission
from fleetkeeper.jobs.store import steer
from fleetkeeper.jobs.store.submit import submit
from fleetkeeper.local import host, triggers
from fleetkeeper.simulator.storage import MemoryBlobs, MemoryQueues, MemoryTables
from tests.support.batch import Puppet
from tests.support.served import NO_TICK
from tests.support.world import pool

FUNCTION_KEY = "s3cret/key=="
OUTPUT = 'Traceback (most recent call last):\n  File "render.py", line 12, in <module>\nKeyError: <img src=x>'


@dataclasses.dataclass
class Snapshot:
    """Storage as the story left it."""

    tables: MemoryTables
    blobs: MemoryBlobs
    now: float
    jobs: dict[str, str]
    """Ids by name."""

    @contextlib.asynccontextmanager
    async def served(self, port=0):
        """The app's routes, with its clock stopped and no timer, so that nothing changes. Gives the URL."""
        app = assembly.assemble(
            tables=self.tables,
            queues=MemoryQueues(),
            blobs=self.blobs,
            arm_endpoint="http://127.0.0.1:9",
            now=lambda: self.now,
        )
        routes = dataclasses.replace(triggers.load({settings.SCHEDULE: NO_TICK}), timers=[], queues={})
        wiring.install(app)
        try:
            async with host.hosting(routes, app.queues, host.listening(port), FUNCTION_KEY) as url:
                yield url
        finally:
            wiring.install(None)
            await assembly.close(app)


async def story(world):
    """By its end:

    - `docs` is paused, and `steady` has only an old error;
    - `linux` has an override and a held node, had a new model and evictions long ago, and has a live error;
    - `arm` has work that fits no size, and 8 of the 10 first nodes of `windows` are cut off;
    - `batch` has had 11 jobs, of which one failed and one was cancelled.
    """
    app, cloud = world.app, world.cloud
    sets = {
        "steady": world.add_set("steady", 1, spot=True),
        "docs": world.add_set("docs", [2, 0]),
        "linux": world.add_set("linux-spot", 8, spot=True),
        "arm": world.add_set("arm", 1, size="Standard_D2s_v5"),
        "windows": world.add_set("windows", 10),
    }
    regular, workers = world.add_set("linux-regular"), world.add_set("workers", 1)
    cis = {name: world.add_ci(name, each, *[regular] * (name == "linux")) for name, each in sets.items()}

    def priced(*scale_sets):
        return [{"id": each.id, "hourly_price": round(each.hourly_price, 2)} for each in scale_sets]

    await world.configure(
        steady=pool(*priced(sets["steady"]), min_nodes=1),
        docs=pool(*priced(sets["docs"]), demand=2),
        linux=pool(*priced(sets["linux"], regular), max_jobs=1, max_unavailable="50%", max_nodes=12),
        arm=pool(*priced(sets["arm"]), min_nodes=1),
        windows=pool(*priced(sets["windows"]), demand=10),
        batch=pool(*priced(workers), demand="jobs", min_nodes=1, max_nodes=1),
    )
    await overrides.pause(app, "docs")
    cis["linux"].sustain(8, lambda: world.rng.uniform(60, 300))
    cloud.stock_out(sets["steady"])
    rush = cis["steady"].submit(2, 60)

    await world.run_until(120)
    await overrides.override(app, "linux", OverrideRequest(duration="2h", max_nodes=20))
    await world.run_until(240)
    cloud.change_model(sets["linux"])
    await world.run_until(480)
    for vm in sets["linux"].running[:3]:
        cloud.evict(vm)
    await world.run_until(2900)
    assert all(job.finished_at for job in rush)
    for vm in sets["windows"].vms[:8]:
        cis["windows"].workers[vm].cut_off = True
    await world.run_until(3200)  # Late, so that the error is still live at the end.
    cloud.stock_out(sets["linux"])
    cis["linux"].sustain(6, lambda: 1200)
    await world.run_until(3300)
    await orders.give(app, "linux", regular.vms[0].name, "hold")
    cis["linux"].sustain(4, lambda: 1200)
    cis["arm"].submit(3, cpus=64)
    jobs = await _run_jobs(world, workers.vms[0])
    return Snapshot(world.tables, world.blobs, app.now(), jobs)


async def _run_jobs(world, vm):
    """The node is played by hand, so that its tasks print something. Of `render`, odd tasks fail."""
    app, jobs = world.app, {}
    node = Puppet(
        world, vm, await tokens.join(app, "batch", vm.vm_id, await tokens.new_join_token(app, "batch"))
    )
    for name, count in [*((f"lint-{n}", 1) for n in range(9)), ("sweep", 5), ("render", 6)]:
        submission = Submission(
            pool="batch", name=name, count=count, command=["x"], failed_retries=1, failed_delay=1
        )
        jobs[name] = await submit(app, submission)
        await world.run_for(1)
    await steer.cancel(app, jobs["sweep"])

    def result(attempt):
        job, index, _ = attempt.rsplit(".", 2)
        fails = job == jobs["render"] and int(index) % 2
        return Result(attempt, "exited", 3, OUTPUT) if fails else Result(attempt, "exited", 0)

    claimed = []
    for _ in range(20):
        claimed = await node.claim(done=[result(attempt) for attempt in claimed])
        await world.run_for(3)
    return jobs
