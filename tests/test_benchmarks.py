"""Benchmarks that drive the product's insides, at a small size, so that they keep up with it."""

from benchmarks import github, jobs
from fleetkeeper.simulator.clock import run_virtual


def test_the_github_benchmark_finds_lost_jobs_and_no_pass_fails(monkeypatch, capsys, caplog):
    small = {"REPOSITORIES": 5, "ACTIVE_RUNS": 5, "WARM_UP": 0, "MEASURED": 900, "OUTAGE": (0, 300)}
    for name, value in small.items():
        monkeypatch.setattr(github, name, value)
    run_virtual(github.measure(github.Workload("small", job_seconds=60, skew=0)))
    assert "5 minutes is met" in capsys.readouterr().out
    assert not [record.message for record in caplog.records if record.exc_info]


def test_the_jobs_benchmark_measures_the_memory_of_each_invocation():
    peaks = run_virtual(jobs.peaks(tasks=1000))
    assert len(peaks) == 5
    assert min(peaks.values()) > 0
