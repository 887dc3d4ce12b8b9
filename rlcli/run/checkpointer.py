"""What goes into a checkpoint, and how it comes back."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlcli.buffers.replay import Replay
from rlcli.console import say
from rlcli.engine import rng
from rlcli.engine.weights import split_state
from rlcli.errors import UsageError
from rlcli.loop.logger import Callback
from rlcli.loop.stop import diverged
from rlcli.policy import policy_part
from rlcli.run import migration
from rlcli.run.setup import Setup
from rlcli.settings.checking import parse
from rlcli.settings.schema import EvalSettings
from rlcli.spaces import Spaces
from rlcli.store import tree
from rlcli.store.checkpoint import Checkpoint, DamagedError, Segment
from rlcli.store.manager import BEST, CheckpointManager

_SEGMENT_BYTES = 1 << 26  # bounds the memory that saving and loading take


class Checkpointer:
    def __init__(self, setup: Setup, run_path: Path) -> None:
        self._setup, self._manager = setup, CheckpointManager(run_path)
        self._agent, self._source, self._learner = setup.plan.agent, setup.source, setup.learner
        self._segments: list[Segment] = []  # of the replay buffer, on disk
        self._unstorable: set[str] = set()
        # A user's module may hold infinities on purpose, as attention masks do.
        self._intended = {name for name, _ in self._agent.named_buffers()} & set(self._not_finite())

    @cached_property
    def _best_return(self) -> float:
        if (path := self._manager.folder / BEST).exists():
            try:
                best = Checkpoint(path).policy
            except DamagedError as error:
                say(f"{error} The next evaluation will replace it.")
            else:
                if _scoring(best) == _scoring(self._policy()):
                    return float(best["eval_return"])
        return -math.inf

    def require_finite(self) -> None:
        """Weights can be finite and yet so large that what they compute is not."""
        agent, step = self._agent, self._source.transition
        for name in self._not_finite():
            if name not in self._intended:
                raise diverged(self._source.steps, name)
        inputs = self._learner.tensors(step.next_obs), self._learner.tensors(step.next_state)
        with rng.fork_rng(agent.device), torch.no_grad(), agent.inferring():
            outputs = {"an action": agent.act(*inputs, True)[0]}
            try:
                outputs["a value"] = agent.value(*inputs)
            except UsageError:  # it has no critic, so its head's outputs are the values
                outputs |= agent.diagnostics(*inputs)
        for name, output in outputs.items():
            if not output.isfinite().all():
                raise diverged(self._source.steps, name)

    def _not_finite(self) -> list[str]:
        state = self._agent.state_dict().items()
        arrays = ((k, v.numpy(force=True)) for k, v in state if isinstance(v, torch.Tensor))
        return [name for name, array in arrays if not np.isfinite(array).all()]

    def save(self, progress: dict[str, Any]) -> None:
        self.require_finite()
        settings, replay = self._setup.plan.config.checkpoint, self._learner.replay
        callbacks = _by_name(self._setup.plan.callbacks).items()
        dropped = {} if settings.replay else {"replay": None}
        with rng.fork_rng(self._agent.device):
            training = {
                "generators": rng.get_state(self._agent.device),
                "agent": split_state(self._agent)[1],
                "learner": self._learner.state_dict() | dropped,
                "collector": self._source.state_dict(),
                "envs": self._state_of(self._source.envs, "The env", "start fresh episodes"),
                "callbacks": {k: self._state_of(c, k, "build it anew") for k, c in callbacks},
                "progress": progress,
            }
        segments = self._write_replay(replay) if replay and settings.replay else []
        parts = {"policy": self._policy(), "training": training}
        self._manager.add(str(self._source.steps), parts, segments)
        self._manager.prune(settings.keep)

    def save_if_best(self, eval_return: float) -> None:
        if eval_return > self._best_return:
            self._manager.add(BEST, {"policy": self._policy() | {"eval_return": eval_return}})
            self._best_return = eval_return

    def _policy(self) -> dict[str, Any]:
        return policy_part(self._agent, self._setup.settled, self._source.steps)

    def _state_of(self, owner: Any, name: str, otherwise: str) -> Any:
        """The `state_dict` of the user's code, whose failure is no reason to lose a checkpoint."""
        try:
            state = owner.state_dict() if hasattr(owner, "state_dict") else None
            tree.dumps(state)
        except Exception as error:
            if name not in self._unstorable:
                reason = f"{type(error).__name__}: {error}"
                say(f"{name}'s state cannot be stored ({reason}), so a resume will {otherwise}.")
            self._unstorable.add(name)
            return None
        return state

    def _write_replay(self, replay: Replay) -> list[Segment]:
        """Write the transitions that are not on disk yet, and return all that are still held."""
        kept = [segment for segment in self._segments if segment.stop > replay.held]
        rows, folder = replay.rows_in(_SEGMENT_BYTES), self._manager.replay_folder
        for start in range(kept[-1].stop if kept else replay.held, replay.present, rows):
            stop = min(start + rows, replay.present)
            kept.append(Segment.write(folder, start, stop, replay.read(start, stop)))
        self._segments = kept
        return kept

    def restore(self, checkpoint: Checkpoint, with_replay: bool) -> dict[str, Any]:
        """Bring training back to `checkpoint`, and return the `progress` that it was saved with."""
        agent, source, learner, plan = self._agent, self._source, self._learner, self._setup.plan
        _require_same_spaces(agent.blueprint.spaces, checkpoint, name := plan.config.env.id)
        try:
            training = migration.training(checkpoint, agent)
            agent.load_state_dict(migration.weights(checkpoint, agent) | training["agent"])
        except RuntimeError as error:
            raise UsageError(
                f"{checkpoint.path} does not fit the networks as their code now builds them. "
                + " ".join(str(error).split()[:60])
            ) from None
        source.load_state_dict(training["collector"])
        if learner.replay and with_replay:
            for segment, arrays in checkpoint.replay():
                learner.replay.write(segment.start, arrays)
            self._segments = checkpoint.segments
        learner.load_state_dict(training["learner"] | ({} if with_replay else {"replay": None}))
        _restore_callbacks(plan.callbacks, training["callbacks"])
        if training["envs"] is None or not source.envs.load_state_dict(training["envs"]):
            say(f"{name} cannot be restored, so the run continues from fresh episodes.")
            learner.interrupt()
            source.reset(plan.config.seed)
        rng.set_state(agent.device, training["generators"])
        return dict(training["progress"])


def _scoring(policy: dict[str, Any]) -> list[Any]:
    """What two checkpoints must share for their scores to be compared."""
    settings = parse(EvalSettings, policy["config"]["eval"], "eval.")
    return [settings.env, settings.deterministic, settings.max_steps]


def _by_name(callbacks: Sequence[Callback]) -> dict[str, Any]:
    """Callbacks of one name are numbered in their order."""
    names = [getattr(c, "__qualname__", type(c).__qualname__) for c in callbacks]
    repeats = (names[:index].count(name) for index, name in enumerate(names))
    keys = [f"{name} {n + 1}" if n else name for name, n in zip(names, repeats, strict=True)]
    return dict(zip(keys, callbacks, strict=True))


def _restore_callbacks(callbacks: Sequence[Callback], states: dict[str, Any]) -> None:
    present = _by_name(callbacks)
    for name, state in states.items():
        if name not in present:
            say(f"The run goes on without its callback {name}, which was not passed again.")
        elif state is not None:
            present[name].load_state_dict(state)


def _require_same_spaces(now: Spaces, checkpoint: Checkpoint, env_name: str) -> None:
    """Even other bounds would change what the weights and the stored actions mean."""
    then = Spaces.from_data(checkpoint.policy["spaces"])
    if tree.dumps(then.to_data()) != tree.dumps(now.to_data()):
        was, has = (
            f"{s.observation} and {'masked ' * s.masked}actions {s.action}" for s in (then, now)
        )
        raise UsageError(
            f"{env_name} has changed since {checkpoint.path} was saved. "
            f"It had observations {was}; now it has {has}."
        )
