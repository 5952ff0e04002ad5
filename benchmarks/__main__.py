"""`python -m benchmarks [NAME...]`: runs the named benchmarks, or all, each in a process of its own."""

import subprocess
import sys

NAMES = (
    "passes",
    "planning",
    "scenarios",
    "behind_deletes",
    "simulating",
    "import_time",
    "interfaces",
    "jobs",
    "github",
    "kubernetes",
    "kubernetes_race",
    "tasks_vs_nomad",
    "large_pool",
    "many_pools",
    "cost",
    "replay",
    "race",
    "machines",
    "faults",
)

if __name__ == "__main__":
    chosen, failed = sys.argv[1:] or list(NAMES), []
    if unknown := [name for name in chosen if name not in NAMES]:
        sys.exit(f"There is no benchmark {unknown[0]!r}; there are {', '.join(NAMES)}.")
    for name in chosen:
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
