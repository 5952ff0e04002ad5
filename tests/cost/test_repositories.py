"""Cost by repository, against the played GitHub's own record of its jobs."""

from datetime import date

from pytest import approx

from fleetkeeper.control import cost
from fleetkeeper.core.demand import JobRun
from fleetkeeper.cost.records import RepositoryUse, Tally
from fleetkeeper.cost.report import report
from fleetkeeper.cost.repositories import MOST_REPOSITORIES, OTHERS, with_runs
from tests.support.past_cost import used
from tests.support.played import SETTINGS, Played
from tests.support.world import simulated


@simulated(settings=SETTINGS)
async def test_a_github_pools_cost_is_shared_by_how_long_each_repositorys_jobs_ran(world, monkeypatch):
    linux = world.add_set("linux", hourly_price=1)
    played = Played(world, "github", linux, monkeypatch, job_seconds=200)
    played.rig.github.add_repository("docs")
    demand = played.rig.config() | {"repositories": ["octo-repo", "docs"]}
    monkeypatch.setattr(played.rig, "config", lambda: demand)
    await played.configure(scale_sets=[{"id": linux.id, "hourly_price": 1}], idle_timeout="2m")
    await played.rig.submit(3)
    await played.rig.submit(1, repository="docs")
    await world.run_for(900)
    assert played.finished == 4

    found = await cost.read(world.app, by="repository")
    rows = {row.group["repository"]: (row.cost, row.jobs) for row in found.rows}
    assert rows == {
        "octo-org/docs": (approx(linux.cost * 0.25, rel=0.06), 1),
        "octo-org/octo-repo": (approx(linux.cost * 0.75, rel=0.06), 3),
    }
    assert found.total == (await cost.read(world.app)).total


def test_a_run_counts_once_however_many_passes_see_it():
    uses = {}
    for start in range(0, 300, 30):
        ended_at = 130 if start >= 120 else None
        uses = with_runs(uses, [JobRun("o/web", 40, ended_at, waited=7)], start, start + 30)
    assert uses == {"o/web": RepositoryUse(busy=90, jobs=1, waited=7)}


def test_repositories_beyond_the_limit_are_summed_and_not_lost():
    runs = [JobRun(f"o/r{number}", 0, None, 0) for number in range(MOST_REPOSITORIES + 5)]
    uses = with_runs({}, runs, 0, 10)
    assert (len(uses), uses[OTHERS].busy) == (MOST_REPOSITORIES + 1, 50)


def test_use_without_a_repository_has_a_row_of_its_own_so_that_rows_add_up():
    repositories = {"o/web": RepositoryUse(300, 1, 0), "o/api": RepositoryUse(100, 3, 60)}
    tallies = [
        Tally(pool="runners", began_at=0, used=used(8), repositories=repositories),
        Tally(pool="batch", began_at=0, used=used(2)),
    ]
    found = report(tallies, date.min, date.max, "repository", None, (), "USD")
    rows = [(row.group["repository"], row.cost, row.jobs) for row in found.rows]
    assert rows == [("o/api", 1, 24), ("o/web", 3, 8), (None, 1, 8)]
    assert found.costs == {"USD": 5}
