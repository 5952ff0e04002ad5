"""A job says what is wrong with it: which tasks keep failing, why it waits, and that it was cancelled."""

import pytest

from fleetkeeper.control.operator import overrides
from fleetkeeper.jobs.rules.endings import exit_text, without_terminal_codes
from fleetkeeper.jobs.store import steer
from fleetkeeper.jobs.store.explaining import explained
from fleetkeeper.jobs.store.reading import get_job, list_jobs, list_tasks
from tests.support.batch import POOL, batch_pool
from tests.support.world import simulated


async def failing(world, job_id):
    return (await list_tasks(world.app, job_id, 0, 100, "failing")).tasks


async def why(world, job_id):
    (job,) = await explained(world.app, [await get_job(world.app, job_id)])
    return job.why


@simulated
async def test_a_task_is_failing_from_its_first_failure_until_it_succeeds_or_is_given_up(world):
    def exit_code(attempt):
        return int(attempt.task == 37 or (attempt.task == 2 and attempt.number == 1))

    batch, _ = await batch_pool(world)
    job_id = await batch.submit(40, 1, exit_code=exit_code, failed_retries=2, failed_delay=200)
    await world.run_for(150)
    assert [task.index for task in await failing(world, job_id)] == [2, 37]
    await world.run_for(200)
    (task,) = await failing(world, job_id)
    assert (task.index, task.why) == (37, "it has failed 2 times, and has 1 attempt left")
    job = await get_job(world.app, job_id)
    assert (job.failing, job.tasks.failed, await why(world, job_id)) == (1, 0, None)
    assert (job.notes[0].command, job.notes[0].needs_person) == (f"fleetkeeper jobs trace {job_id} 37", False)

    (job,) = await batch.finish(by=900)
    assert (job.failing, job.tasks.failed, await failing(world, job_id)) == (0, 1, [])
    assert [note.code for note in job.notes] == ["failed_tasks"]


@simulated
async def test_a_queued_job_gives_its_pools_reason(world):
    batch, workers = await batch_pool(world, vms=0, max_nodes=2)
    world.cloud.stock_out(workers)
    job_id = await batch.submit(2, 10)
    assert await why(world, job_id) == f"it waits for a node of pool {POOL}"
    await world.run_for(240)
    assert "capacity" in await why(world, job_id)
    await overrides.pause(world.app, POOL)
    await world.run_for(40)
    assert "paused" in (await why(world, job_id)).lower()


@simulated
async def test_a_cancelled_job_says_so_while_its_tasks_are_still_being_stopped(world):
    batch, _ = await batch_pool(world)
    job_id = await batch.submit(10, 600)
    await world.run_for(60)
    job = await steer.cancel(world.app, job_id)
    assert (job.state, job.finished_at) == ("cancelled", None)
    assert job.notes[0].text == "The job is cancelled. 4 tasks that were running are being stopped."
    (job,) = await batch.finish(by=200)
    assert (job.state, job.notes) == ("cancelled", ())


@simulated
async def test_a_search_finds_finished_and_unfinished_jobs_by_any_words_of_their_names(world):
    batch, _ = await batch_pool(world)
    await batch.submit(1, 1, name="Nightly render 7")
    await batch.finish(by=120)
    lint = await batch.submit(1, 1, name="nightly lint")
    for search, expected in {
        " NIGHT ": ["nightly lint", "Nightly render 7"],
        "render nightly": ["Nightly render 7"],
        lint: ["nightly lint"],
        "weekly": [],
    }.items():
        assert [job.name for job in (await list_jobs(world.app, search=search)).jobs] == expected


@pytest.mark.parametrize(
    ("exit_code", "text"),
    [
        (3, "exit code 3"),
        (-11, "killed by SIGSEGV (a segmentation fault)"),
        (137, "exit code 137, which a shell gives for SIGKILL (often a lack of memory)"),
        (-40, "killed by signal 40"),
        (255, "exit code 255"),
    ],
)
def test_a_signal_is_named(exit_code, text):
    assert exit_text(exit_code) == text


@pytest.mark.parametrize("escape", ["\x1b", "\ufffd"], ids=["in a log", "as the agent reports it"])
def test_colour_codes_are_removed_and_other_brackets_are_kept(escape):
    output = "^[1;38;5;196mFAILED^(B^[m ^[2K[red] a[0m".replace("^", escape)
    assert without_terminal_codes(output) == "FAILED [red] a[0m"
