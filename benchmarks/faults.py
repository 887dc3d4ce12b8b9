"""Kill runs at random moments, resume them, and compare each with its unbroken twin.

    python benchmarks/faults.py [--kills 200] [--seed 0] [--algos ppo ...] [--backends eager ...]

Each attempt is a process of its own, forked from this one so that torch is imported only once.
The kills are SIGKILL, and fall anywhere: in start-up, a rollout, an update, an evaluation or a
save. The exit status is 1 if any run was lost or differs from its twin.
"""

import argparse
import itertools
import json
import multiprocessing
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlcli
import rlcli.api  # imports torch, once for all attempts

REPLAY = (
    "algo.batch_size=32 algo.warmup_steps=100 algo.buffer_size=400 algo.updates_per_step=0.25 "
    "env.num_envs=2"
)
ALGORITHMS = {
    "ppo": "env=CartPole env.num_envs=4 algo.rollout_steps=32 algo.lr_schedule=linear",
    "a2c": "env=Pendulum env.num_envs=2 env.normalize_obs=true env.normalize_reward=true",
    "sac": f"env=Pendulum {REPLAY} algo.n_step=3",
    "tqc": f"env=Pendulum {REPLAY} algo.quantiles=5",
    "td3": f"env=Pendulum {REPLAY} env.normalize_obs=true",
    "ddpg": f"env=Pendulum {REPLAY}",
    "dqn": f"env=CartPole {REPLAY} algo.n_step=3 head.dueling=true",
    "iqn": f"env=CartPole {REPLAY} algo.prioritized=true",
}
EVERY_RUN = (
    "preset=none steps=2560 algo.hidden=[32,32] env.max_episode_steps=70 log.every=100 "
    "eval.every=400 eval.episodes=2 checkpoint.every=150"
)
KILLS_PER_RUN = 8  # roughly


def attempt(words: list[str], folder: Path, seconds: float | None = None) -> tuple[int, float]:
    """Train or resume, and kill it after `seconds`. Return its exit status and start-up time."""
    context = multiprocessing.get_context("fork")
    first_log = context.RawValue("d", 0.0)

    def note_time(event: rlcli.LogEvent) -> None:
        first_log.value = first_log.value or time.monotonic()

    def work() -> None:
        if (folder / "config.yaml").exists():
            rlcli.resume(folder, callbacks=[note_time], quiet=True)
        else:
            rlcli.train(words, out=folder, callbacks=[note_time], quiet=True)

    process, started = context.Process(target=work), time.monotonic()
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode is not None
    return process.exitcode, first_log.value - started


def outcome(folder: Path) -> dict[str, Any]:
    """What must be the same: the last and the best weights, the curves and the result."""
    result = json.loads((folder / "result.json").read_text())
    del result["train_seconds"]
    last = folder / "checkpoints" / str(result["steps"])
    files = last / "policy.safetensors", folder / "checkpoints/best/policy.safetensors"
    events = EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()
    tags = [tag for tag in events.Tags()["scalars"] if not tag.startswith("time/")]
    curves = {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in tags}
    return {"result": result, "weights": [file.read_bytes() for file in files], "curves": curves}


def progress(folder: Path) -> tuple[list[str], list[int]]:
    checkpoints = sorted(path.name for path in folder.glob("checkpoints/*"))
    return checkpoints, [path.stat().st_mtime_ns for path in folder.glob("metrics.jsonl")]


def trial(
    words: list[str], backend: str, most: int, dice: random.Random, scratch: Path
) -> Counter[str]:
    """One run, killed until it finishes or has had the `most` kills, beside its twin."""
    twin, run = scratch / "twin", scratch / "run"
    started = time.monotonic()
    status, start_up = attempt(words, twin)
    training = time.monotonic() - started - start_up
    if status or outcome(twin)["result"]["backend"] != backend:
        sys.exit(f"The unbroken run failed, or was not {backend}: {' '.join(words)}")

    tally, status = Counter(runs=1), -1
    while status < 0:
        before, delay = progress(run), dice.uniform(0, start_up + 2 * training / KILLS_PER_RUN)
        status, took = attempt(words, run, delay if tally["kills"] < most else None)
        start_up = took if took > 0 else start_up  # resuming is quicker than starting
        if status < 0:
            drafts = [*run.glob("checkpoints/.*"), *run.glob("replay/.*")]
            moment = "start-up" if progress(run) == before else "saving" if drafts else "training"
            tally.update(["kills", moment])
    tally["lost" if status else "identical" if outcome(run) == outcome(twin) else "different"] += 1
    shutil.rmtree(twin)
    shutil.rmtree(run)
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--algos", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS))
    backends = ["eager", "compiled"]
    parser.add_argument("--backends", nargs="+", choices=backends, default=backends)
    flags = parser.parse_args()

    dice, total = random.Random(flags.seed), Counter[str]()
    cases = list(itertools.product(flags.backends, flags.algos))
    columns = "runs", "kills", "start-up", "training", "saving", "identical", "different", "lost"

    def show(label: str, cells: Any) -> None:
        print(f"{label:<14}", *(f"{cells[name]:>9}" for name in columns), flush=True)

    show("", {name: name for name in columns})
    with tempfile.TemporaryDirectory() as scratch:
        for number, (backend, algo) in enumerate(cases):
            compiled = backend == "compiled"
            words = f"algo={algo} {ALGORITHMS[algo]} {EVERY_RUN} compile={compiled}".split()
            if compiled:  # fills the build cache, so that the twin's times are those of a warm run
                attempt([*words, "steps=1"], Path(scratch, algo))
            share, tally = (flags.kills - total["kills"]) // (len(cases) - number), Counter[str]()
            while (left := share - tally["kills"]) > 0:
                seeded = [*words, f"seed={dice.randrange(10**6)}"]
                tally += trial(seeded, backend, left, dice, Path(scratch))
            show(f"{algo} {backend}", tally)
            total += tally
    show("all", total)
    return int(total["identical"] != total["runs"])


if __name__ == "__main__":
    sys.exit(main())
