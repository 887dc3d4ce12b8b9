"""Time a sweep of 8 seeds under joblib against the same jobs one after another.

    python benchmarks/sweep.py [--repeats 5] [--cache DIR] [overrides ...]

If the cache is empty, as it is by default, a parallel sweep fills it first, and the builds are
counted. The timed commands then find it warm. Each is timed whole, start-up included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

SWEEP = ["train", "-m", "algo=sac", "env=Pendulum", "seed=range(8)"]
PARALLEL = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]


def sweep(
    words: list[str], cache: Path, look_every: float | None = None
) -> tuple[float, list[float], list[Path]]:
    """The seconds taken, each job's return, and a cache entry for each build that was seen."""
    builds: set[tuple[Path, int]] = set()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "rlcli", *SWEEP, *words, f"out={folder}"]
        environment = os.environ | {"RLCLI_CACHE_DIR": str(cache)}
        start, began = time.perf_counter(), time.time_ns()
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(look_every)
            seconds = time.perf_counter() - start
            builds |= {(so.parent, so.stat().st_mtime_ns) for so in cache.glob("steps/*/*.so")}
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
        results = sorted(Path(folder).glob("*/result.json"))
        returns = [json.loads(path.read_text())["return_mean"] for path in results]
    return seconds, returns, [entry for entry, written in builds if written > began]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cache", type=Path, help="a build cache to keep")
    parser.add_argument("overrides", nargs="*")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as empty:
        cache = (flags.cache or Path(empty)).resolve()
        if not any(cache.glob("steps/*/*.so")):
            _, returns, builds = sweep([*PARALLEL, *flags.overrides], cache, look_every=1)
            print(
                f"Cold: {len(returns)} jobs made {len(builds)} builds of {len(set(builds))} steps."
            )
        ratios = []
        for _ in range(flags.repeats):
            in_turn, expected, built = sweep(flags.overrides, cache)
            at_once, returns, built_too = sweep([*PARALLEL, *flags.overrides], cache)
            if built or built_too:
                sys.exit("The cache was not warm for these settings. Run this again.")
            ratios.append(in_turn / at_once)
            print(
                f"One after another {in_turn:.1f} s, two at a time {at_once:.1f} s: "
                f"{ratios[-1]:.2f}x, with {'equal' if returns == expected else 'OTHER'} returns.",
                flush=True,
            )
        if ratios:
            print(f"Median {median(ratios):.2f}x")


if __name__ == "__main__":
    main()
