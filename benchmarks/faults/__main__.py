"""`python -m benchmarks.faults [FIRST [COUNT]]`: runs seeds on every core, and names those that fail."""

import argparse
import gc
import math
import sys
import time
import traceback
from multiprocessing import get_context

from benchmarks.faults import FIRST_AKS_SEED, FIRST_MACHINES_SEED, run_seed

_WARM_UP_SEED = 0
_SHARES = {0: 0.6, FIRST_AKS_SEED: 0.2, FIRST_MACHINES_SEED: 0.2}
"""How the seeds are shared among the ranges when no first seed is given."""


def _problems(seed: int) -> list[str]:
    """A crash comes back as text, because an exception that cannot be unpickled would hang the pool."""
    try:
        return run_seed(seed)
    except Exception:
        return [traceback.format_exc()]


def _seeds(first: int | None, count: int) -> list[int]:
    if first is not None:
        return list(range(first, first + count))
    seeds = [start + n for start, share in _SHARES.items() for n in range(math.ceil(count * share))]
    return seeds[:count]


def main(first: int | None = None, count: int = 2500, processes: int | None = None) -> None:
    began, failed, seeds = time.monotonic(), 0, _seeds(first, count)
    # Each seed gets a process, forked from this one, so that a replay starts from just the same state.
    # One seed is run here first, or each process would repeat the late imports and refill the caches.
    run_seed(_WARM_UP_SEED)
    gc.freeze()
    with get_context("fork").Pool(processes, maxtasksperchild=1) as workers:
        outcomes = zip(seeds, workers.imap(_problems, seeds), strict=True)
        for done, (seed, problems) in enumerate(outcomes, 1):
            failed += bool(problems)
            for line in problems[:3]:
                print(f"Seed {seed}: {line}", flush=True)
            if done % 100 == 0:
                print(f"{done} run, {failed} failed.", flush=True)
    print(f"{count - failed} of {count} seeds from {seeds[0]} passed, in {time.monotonic() - began:.0f} s.")
    if failed:
        sys.exit("Replay one with: python -m benchmarks.faults SEED 1")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, nargs="?")
    parser.add_argument("count", type=int, nargs="?", default=2500)
    parser.add_argument("--processes", type=int)
    main(**vars(parser.parse_args()))
