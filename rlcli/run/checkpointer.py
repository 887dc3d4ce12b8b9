"""What goes into a checkpoint, and how it comes back."""

import math
from typing import Any

import numpy as np
import torch

from rlcli.algos.agent import Tensors
from rlcli.console import say
from rlcli.engine import rng
from rlcli.engine.rng import fork_rng
from rlcli.errors import UsageError
from rlcli.loop.collector import Collector, diverged
from rlcli.loop.learner import Learner
from rlcli.settings.checking import parse
from rlcli.settings.schema import CheckpointSettings, EvalSettings
from rlcli.spaces import Spaces
from rlcli.store import tree
from rlcli.store.checkpoint import Checkpoint, DamagedError
from rlcli.store.manager import BEST, CheckpointManager


class Saver:
    def __init__(
        self, learner: Learner, config: dict[str, Any], manager: CheckpointManager
    ) -> None:
        self._learner, self._config, self._manager = learner, config, manager
        self._collector, self._agent = learner.collector, learner.collector.agent
        self._could_store_envs = True
        # A user's module may hold infinities on purpose, as attention masks do.
        self._meant = {name for name, _ in self._agent.named_buffers()} & set(self._not_finite())
        self._best_return = self._return_to_beat()

    def _return_to_beat(self) -> float:
        if (path := self._manager.folder / BEST).exists():
            try:
                best = Checkpoint(path).policy
            except DamagedError as error:
                say(f"{error} The next evaluation will replace it.")
            else:
                if _yardstick(best["config"]) == _yardstick(self._config):
                    return float(best["eval_return"])
        return -math.inf

    def require_finite(self) -> None:
        """Weights can be finite and yet so large that what they compute is not."""
        for name in self._not_finite():
            if name not in self._meant:
                raise diverged(self._collector.steps, name)
        inputs = self._collector.inputs()
        with fork_rng(self._agent.device), torch.no_grad(), self._agent.inferring():
            outputs = {"an action": self._agent.act(*inputs, True)[0]}
            try:
                outputs["a value"] = self._agent.value(*inputs)
            except UsageError:  # it has no critic, so its head's outputs are the values
                outputs |= self._agent.diagnostics(*inputs)
        for name, output in outputs.items():
            if not output.isfinite().all():
                raise diverged(self._collector.steps, name)

    def _not_finite(self) -> list[str]:
        state = self._agent.state_dict().items()
        arrays = ((k, v.numpy(force=True)) for k, v in state if isinstance(v, torch.Tensor))
        return [name for name, array in arrays if not np.isfinite(array).all()]

    def save(self, progress: dict[str, Any], settings: CheckpointSettings) -> None:
        """`progress` is the trainer's own state."""
        self.require_finite()
        with_replay = settings.replay
        weights, helpers = self._agent.split_state()
        training = {
            "agent": helpers,
            "learner": self._learner.state_dict(with_replay),
            "collector": self._collector.state_dict(),
            "envs": self._env_state(),
            "generators": rng.get_state(self._collector.device),
            "progress": progress,
        }
        segments = self._learner.write_replay(self._manager.replay_folder) if with_replay else []
        parts = {"policy": self._policy(weights, None), "training": training}
        self._manager.add(str(self._collector.steps), parts, segments)
        self._manager.prune(settings.keep)

    def save_if_best(self, eval_return: float) -> None:
        if eval_return > self._best_return:
            weights, _ = self._agent.split_state()
            self._manager.add(BEST, {"policy": self._policy(weights, eval_return)})
            self._best_return = eval_return

    def _policy(self, weights: Tensors, eval_return: float | None) -> dict[str, Any]:
        return {
            "step": self._collector.steps,
            "eval_return": eval_return,
            "config": self._config,
            "spaces": self._agent.blueprint.spaces.to_data(),
            "weights": weights,
        }

    def _env_state(self) -> dict[str, Any] | None:
        try:
            state = self._collector.envs.state_dict()
            tree.dumps(state)
        except Exception as error:  # the user's code, and no reason to lose the whole checkpoint
            if self._could_store_envs:
                say(
                    f"The env's state cannot be stored ({type(error).__name__}: {error}), "
                    "so a resume will start fresh episodes."
                )
            self._could_store_envs = False
            return None
        return state


def _yardstick(config: dict[str, Any]) -> list[Any]:
    """The settings that scores must share to be compared."""
    settings = parse(EvalSettings, config["eval"], "eval.")
    return [settings.env, settings.deterministic, settings.max_steps]


def restore(
    learner: Learner, checkpoint: Checkpoint, seed: int, with_replay: bool
) -> dict[str, Any]:
    """Bring training back to `checkpoint`, and return the trainer's own state."""
    training, collector = checkpoint.training, learner.collector
    _require_same_spaces(collector, checkpoint)
    try:
        collector.agent.load_state_dict(checkpoint.policy["weights"] | training["agent"])
    except RuntimeError as error:
        raise UsageError(
            f"{checkpoint.path} does not fit the networks as their code now builds them. "
            + " ".join(str(error).split()[:60])
        ) from None
    collector.load_state_dict(training["collector"])
    learner.load(training["learner"], checkpoint, with_replay)
    if training["envs"] is None or not collector.envs.load_state_dict(training["envs"]):
        name = collector.settings.id
        say(f"{name} cannot be restored, so the run continues from fresh episodes.")
        learner.on_begin()
        collector.begin(seed)
    rng.set_state(collector.device, training["generators"])
    return dict(training["progress"])


def _require_same_spaces(collector: Collector, checkpoint: Checkpoint) -> None:
    """Even other bounds would change what the weights and the stored actions mean."""
    then, now = Spaces.from_data(checkpoint.policy["spaces"]), collector.agent.blueprint.spaces
    if tree.dumps(then.to_data()) != tree.dumps(now.to_data()):
        was, has = (
            f"{s.observation} and {'masked ' * s.masked}actions {s.action}" for s in (then, now)
        )
        raise UsageError(
            f"{collector.settings.id} has changed since {checkpoint.path} was saved. "
            f"It had observations {was}; now it has {has}."
        )
