"""Weights & Biases. Its steps are env steps, and it takes them only in rising order."""

import os
import uuid
from pathlib import Path
from typing import Any

import wandb

from rlcli.trackers.base import Ending, Link, Row, Subject
from rlcli.user_modules.ownership import data_folder, run_around


class Client:
    def __init__(self, subject: Subject) -> None:
        link = subject.read_link()
        link.id = link.id or uuid.uuid4().hex[:16]
        subject.write_link(link)
        defaults = {"PROJECT": "rlcli", "NAME": subject.name, "RUN_GROUP": subject.group}
        if run_around(Path()):  # W&B's own logs stay out of runs, which get shared
            defaults["DIR"] = str(data_folder())
        for name, value in defaults.items():
            if value:
                os.environ.setdefault(f"WANDB_{name}", value)
        self._subject = subject
        self._run = run = wandb.init(
            id=link.id,
            resume="allow",
            reinit="finish_previous",
            config=subject.config,
            allow_val_change=True,
            # These would describe this process, and not the one that trains.
            settings=wandb.Settings(console="off", x_disable_meta=True, x_disable_stats=True),
        )
        self.sent, self.url = (link.sent, None) if run.offline else (run.step - 1, run.url)

    def log(self, rows: list[Row]) -> None:
        for step, metrics, clip in rows:
            video = {"eval/video": wandb.Video(str(clip), format="gif")} if clip else {}
            self._run.log(metrics | video, step=step, commit=True)
        if rows:
            self._subject.write_link(Link(self._run.id, rows[-1].step))

    def log_result(self, result: dict[str, Any], files: list[Path], best: Path | None) -> None:
        self._run.summary["result"] = result
        if best:
            self._run.log_artifact(best, name=f"policy-{self._run.id}", type="model")

    def end(self, ending: Ending) -> None:
        self._run.finish(exit_code={"finished": 0, "failed": 1, "stopped": 255}[ending])
