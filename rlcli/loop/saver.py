"""What goes into a checkpoint, and how it comes back."""

from contextlib import suppress
from typing import Any

import torch

from rlcli import seeding
from rlcli.console import say
from rlcli.engine.device import generator_states, set_generator_states
from rlcli.loop.collector import diverged
from rlcli.loop.learner import Learner
from rlcli.store import tree
from rlcli.store.checkpoint import Checkpoint, DamagedError
from rlcli.store.shelf import BEST, Shelf


class Saver:
    def __init__(self, learner: Learner, config: dict[str, Any], shelf: Shelf) -> None:
        self._learner, self._config, self._shelf = learner, config, shelf
        self._collector, self._agent = learner.collector, learner.collector.agent
        self._can_store_envs = True
        self._best_return = -float("inf")
        with suppress(DamagedError):
            self._best_return = Checkpoint(shelf.folder / BEST).policy["eval_return"]

    def require_finite(self) -> None:
        for name, value in self._agent.state_dict().items():
            if isinstance(value, torch.Tensor) and not torch.isfinite(value).all():
                raise diverged(self._collector.steps, name)

    def save(self, progress: dict[str, Any], keep: int, with_replay: bool) -> None:
        """`progress` is the trainer's own state."""
        self.require_finite()
        training = {
            "agent": self._agent.split_state()[1],
            "learner": self._learner.state_dict(with_replay),
            "collector": self._collector.state_dict(),
            "envs": self._env_state(),
            "generators": {
                "torch": generator_states(self._collector.device),
                **seeding.global_states(),
            },
            "progress": progress,
        }
        segments = self._learner.write_replay(self._shelf.replay_folder) if with_replay else []
        parts = {"policy": self._policy(None), "training": training}
        self._shelf.add(str(self._collector.steps), parts, segments)
        self._shelf.prune(keep)

    def save_if_best(self, eval_return: float) -> None:
        if eval_return > self._best_return:
            self._shelf.add(BEST, {"policy": self._policy(eval_return)})
            self._best_return = eval_return

    def _policy(self, eval_return: float | None) -> dict[str, Any]:
        return {
            "step": self._collector.steps,
            "eval_return": eval_return,
            "config": self._config,
            "spaces": self._agent.blueprint.spaces.to_data(),
            "weights": self._agent.split_state()[0],
        }

    def _env_state(self) -> dict[str, Any] | None:
        state = self._collector.envs.state_dict() if self._can_store_envs else None
        try:
            tree.dumps(state)
        except tree.UnstorableError as error:  # no reason to lose the rest of the checkpoint
            say(
                f"The env's state cannot be stored ({error}), so a resume will start fresh episodes."
            )
            self._can_store_envs = False
            return None
        return state


def restore(
    learner: Learner, checkpoint: Checkpoint, seed: int, with_replay: bool
) -> dict[str, Any]:
    """Bring training back to `checkpoint`, and return the trainer's own state."""
    training, collector = checkpoint.training, learner.collector
    collector.agent.load_state_dict(checkpoint.policy["weights"] | training["agent"])
    collector.load_state_dict(training["collector"])
    learner.load(training["learner"], checkpoint, with_replay)
    if training["envs"] is None or not collector.envs.load_state_dict(training["envs"]):
        say(
            f"{collector.settings.id} cannot be restored, so the run continues from fresh episodes."
        )
        learner.on_begin()
        collector.begin(seed)
    set_generator_states(collector.device, training["generators"]["torch"])
    seeding.set_global_states(training["generators"])
    return dict(training["progress"])
