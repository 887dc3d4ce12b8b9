"""What checkpoints cost with a full replay buffer of a million steps.

    python benchmarks/checkpoint_cost.py [key=value ...]

SAC runs on HalfCheetah with its default networks, buffer and checkpoint settings, but makes only
one update in 1,000 steps. That shortens the run and not its saves, so the share of time that this
prints is far above that of a real run.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import rlcli
from rlcli.run.checkpointer import Checkpointer
from rlcli.store.manager import CheckpointManager

RUN = (
    "algo=sac env=HalfCheetah preset=none steps=1_200_000 algo.buffer_size=1_000_000 "
    "algo.updates_per_step=0.001 env.num_envs=8 env.vectorizer=sync compile=false threads=1 "
    "device=cpu eval.every=0 eval.episodes=1"
)


def measure(overrides: list[str], folder: Path) -> None:
    save_seconds: list[float] = []
    folder_bytes: list[int] = []
    buffer_bytes: list[int] = []
    save, prune = Checkpointer.save, CheckpointManager.prune

    def timed_save(checkpointer: Checkpointer, progress: dict) -> None:
        started = time.monotonic()
        save(checkpointer, progress)
        save_seconds.append(time.monotonic() - started)
        buffer_bytes.append(checkpointer._learner.replay.columns.nbytes)

    def sized_prune(*arguments: Any) -> None:
        """The folder is largest just before old checkpoints go."""
        folder_bytes.append(sum(path.stat().st_size for path in folder.rglob("*")))
        prune(*arguments)

    with (
        patch.object(Checkpointer, "save", timed_save),
        patch.object(CheckpointManager, "prune", sized_prune),
    ):
        result = rlcli.train(RUN.split(), overrides, out=folder, quiet=True).result
    saving, training = sum(save_seconds), result["train_seconds"]
    largest, buffer = max(folder_bytes), buffer_bytes[0]
    print(
        f"{len(save_seconds)} checkpoints took {saving:.2f} s of {training:.1f} s: "
        f"{saving / training:.1%}. The slowest took {max(save_seconds):.2f} s.\n"
        f"The folder's peak was {largest / 1e6:.1f} MB, and the buffer is {buffer / 1e6:.1f} MB: "
        f"{largest / buffer:.2f} times."
    )


if __name__ == "__main__":
    Path("outputs").mkdir(exist_ok=True)  # on the disk that runs go to; /tmp may be memory
    with tempfile.TemporaryDirectory(dir="outputs") as scratch:
        measure(sys.argv[1:], Path(scratch, "run"))
