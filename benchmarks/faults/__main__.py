"""`python -m benchmarks.faults [FIRST [COUNT]]`: runs seeds on every core, and names those that fail."""

import argparse
import gc
import sys
import time
import traceback
from multiprocessing import get_context

from benchmarks.faults import run_seed

_WARM_UP_SEED = 0


def _problems(seed: int) -> list[str]:
    """A crash comes back as text, because an exception that cannot be unpickled would hang the pool."""
    try:
        return run_seed(seed)
    except Exception:
        return [traceback.format_exc()]


def main(first: int = 0, count: int = 2000, processes: int | None = None) -> None:
    began, failed, seeds = time.monotonic(), 0, range(first, first + count)
    # Each seed gets a process, forked from this one, so that a replay starts from just the same state.
    # One seed is run here first, or each process would repeat the late imports and refill the caches.
    run_seed(_WARM_UP_SEED)
    gc.freeze()
    with get_context("fork").Pool(processes, maxtasksperchild=1) as workers:
        for seed, problems in zip(seeds, workers.imap(_problems, seeds), strict=True):
            failed += bool(problems)
            for line in problems[:3]:
                print(f"Seed {seed}: {line}", flush=True)
            if (done := seed - first + 1) % 100 == 0:
                print(f"{done} run, {failed} failed.", flush=True)
    print(f"{count - failed} of {count} seeds from {first} passed, in {time.monotonic() - began:.0f} s.")
    if failed:
        sys.exit("Replay one with: python -m benchmarks.faults SEED 1")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("count", type=int, nargs="?", default=2000)
    parser.add_argument("--processes", type=int)
    main(**vars(parser.parse_args()))
