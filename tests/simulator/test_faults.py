import pytest

from benchmarks.faults import FIRST_AKS_SEED, FIRST_MACHINES_SEED, run_seed

MOVES_THAT_INVITE_OVERBUYING = [272, 413, 464, 563, 872, 1221, 1322, 149217, 2_000_062]
ON_AKS = range(FIRST_AKS_SEED, FIRST_AKS_SEED + 10)
ON_MACHINES = range(FIRST_MACHINES_SEED, FIRST_MACHINES_SEED + 3)


@pytest.mark.parametrize("seed", [*range(50), *MOVES_THAT_INVITE_OVERBUYING, *ON_AKS, *ON_MACHINES])
def test_the_invariants_hold_under_faults_and_the_fleet_settles(seed):
    problems = run_seed(seed)
    assert not problems, "\n".join([f"Replay with: python -m benchmarks.faults {seed} 1", *problems[:5]])
