"""What is printed when a run finishes."""

import shlex
from pathlib import Path
from typing import Any

from rlcli.formatting import counted, figure


def print_summary(path: Path, result: dict[str, Any]) -> None:
    folder, seconds = shlex.quote(str(path)), result["train_seconds"]
    early = "" if result["ended_by"] == "steps" else f", ended by {result['ended_by']}"
    info = "".join(f", {name} {figure(value)}" for name, value in result["info"].items())
    print(
        f"Trained {result['steps']:,} steps in {seconds:,.1f} s "
        f"({result['steps'] / max(seconds, 1e-9):,.0f} steps/s, {result['backend']}{early}).\n"
        f"Return {figure(result['return_mean'])} (std {figure(result['return_std'])}) "
        f"over {counted(result['eval_episodes'], 'episode')}{info}.\n"
        f"  rlcli eval {folder} episodes=100\n"
        f"  tensorboard --logdir {folder}"
    )
