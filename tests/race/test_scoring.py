from benchmarks.race import ROWS, charts, results
from benchmarks.race.results import at_most, p95
from benchmarks.race.rows.week import rival
from benchmarks.race.running import run_fleetkeeper, run_fleetkeeper_unprompted
from benchmarks.race.track import Course, SetPlan


def test_a_miss_by_a_hair_is_a_miss():
    assert at_most("{}", 90, 100, 0.9).met
    assert not at_most("{}", 90.01, 100, 0.9).met


def test_p95_is_the_nearest_rank():
    assert p95(range(100, 0, -1)) == 95


def test_the_rival_is_never_a_setting_that_another_beats_on_cost_and_wait():
    tuned = {"quick": [100, 30], "wasteful": [120, 45], "fair": [80, 50], "thrifty": [60, 90]}
    assert [rival(tuned, wait) for wait in (20, 40, 50, 51)] == ["quick", "fair", "fair", "thrifty"]


def test_the_real_product_runs_a_course_and_its_waits_are_timed():
    async def story(track):
        await track.until(5)
        track.cis["ci"].submit(2, 60)
        await track.until(300)

    waits = run_fleetkeeper(Course({"ci": [SetPlan("regular")]}, story)).waits
    assert len(waits) == 2
    assert all(120 < wait < 138 for wait in waits)


def test_work_that_prompts_no_pass_waits_for_the_tick():
    async def story(track):
        await track.until(65)
        track.cis["ci"].submit(1, 60)
        await track.until(300)

    (wait,) = run_fleetkeeper_unprompted(Course({"ci": [SetPlan("regular")]}, story)).waits
    assert 25 + 120 < wait < 25 + 125


def test_the_charts_show_the_saved_results(tmp_path):
    saved = results.load()
    assert list(saved) == list(ROWS)
    charts.draw(saved, tmp_path)
    for chart in tmp_path.iterdir():
        assert chart.read_text() == (charts.FOLDER / chart.name).read_text()
    assert len(list(tmp_path.iterdir())) == 4


def test_publishing_replaces_the_earlier_tables(tmp_path):
    page = tmp_path / "page.md"
    results.publish({"row": results.Result("Old", ["cost"], {"one": [1]}, [])}, page)
    results.publish({"row": results.Result("New", ["cost"], {"one": [1234]}, [at_most("{}", 2, 1, 1)])}, page)
    text = page.read_text()
    assert "## New" in text and "Old" not in text
    assert "| one | 1,234 |" in text and "**Missed**" in text
