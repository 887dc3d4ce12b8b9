"""A trained agent as users call it: raw observations in, NumPy out."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlcli.engine.backend import foreign_classes
from rlcli.engine.weights import load_weights, networks, split_state
from rlcli.envs.frames import each_action, flat_mask
from rlcli.errors import UsageError
from rlcli.history import History
from rlcli.paths import user_path
from rlcli.spaces import MASK, Arrays, Part, join
from rlcli.store.manager import save_policy

if TYPE_CHECKING:
    from rlcli.algos import Agent

Tensors = dict[str, Tensor]


class Score(NamedTuple):
    """Log-probability and entropy are None for a deterministic policy."""

    log_prob: Any
    entropy: Any
    value: Any


class Policy:
    """Every method takes one observation or a batch, and answers in kind.

    `act` moves the episode on. The other methods see the observation as the next one of the
    episode and leave it there, so call them before `act` if the policy has an RNN or stacks frames.
    """

    def __init__(self, agent: "Agent", config: dict[str, Any] | None = None, step: int = 0) -> None:
        """`config` and `step` are those of its run, which `save` needs."""
        self._config, self._step = config, step
        self.agent, self.spaces = agent, agent.blueprint.spaces
        self._device = agent.device
        self._needs_past = agent.is_recurrent or self.spaces.frame_stack > 1
        self._has_state = self._needs_past or bool(agent.state_sizes)  # such as smoothed noise
        # Inference mode is quicker, but a user's module could not learn from a tensor it kept.
        self._without_gradients = torch.no_grad if foreign_classes(agent) else torch.inference_mode
        self._history: History | None = None
        self._starting: set[int] = set()

    def act(self, obs: Any, deterministic: bool = True, *, mask: Any = None) -> Any:
        """An action that the env accepts. `mask` has a true flag for each allowed option."""
        frames, single = self._frames(obs, mask, acting=True)
        actions = self.act_on_frames(frames, deterministic)
        if single:
            return each_action(self.spaces, actions)[0]
        typed = (actions[part.name].astype(part.space.dtype) for part in self.spaces.action_parts)
        return join(self.spaces.action, typed)

    def act_on_frames(self, frames: Arrays, deterministic: bool) -> Arrays:
        """`act` for a batch that is already split into its named parts."""
        with self._without_gradients():
            action, state = self.agent.act(*self._inputs(frames), deterministic)
            if self._history is not None:
                self._history.carry(_arrays(state))
            return _arrays(self.agent.actions(action))

    def reset(self, rows: Sequence[int] | None = None) -> None:
        """Begin a new episode, in all rows of the batch or in some."""
        if rows is None:
            self._history = None
        else:
            self._starting.update(rows)

    @property
    def state(self) -> tuple[History | None, set[int]]:
        """A copy of the episode's stacked frames and recurrent state. Assign it to go back."""
        return copy.deepcopy((self._history, self._starting))

    @state.setter
    def state(self, state: tuple[History | None, set[int]]) -> None:
        self._history, self._starting = copy.deepcopy(state)

    def value(self, obs: Any, *, mask: Any = None) -> Any:
        """The critic's estimate of the discounted return, in the env's own reward units."""
        with self._peek(obs, mask) as (inputs, row):
            return self._unscaled(self.agent.value(*inputs))[row]

    def quantiles(self, obs: Any, taus: Sequence[float]) -> np.ndarray:
        """IQN's quantiles of the return: [actions, len(taus)] for each observation."""
        fractions = torch.tensor(np.array(taus, np.float32), device=self._device).view(1, -1)
        if not ((fractions >= 0) & (fractions <= 1)).all():
            raise UsageError(f"taus must lie between 0 and 1, and {taus} do not.")
        with self._peek(obs, None) as (inputs, row):
            return self._unscaled(self.agent.quantiles(*inputs, fractions))[row]

    def distribution(self, obs: Any, *, mask: Any = None) -> Arrays:
        """The action distribution's parameters, on the scale where bounds are -1 and 1."""
        with self._peek(obs, mask, acting=True) as (inputs, row):
            parameters = _arrays(self.agent.distribution(*inputs).parameters())
            return {name: array[row].copy() for name, array in parameters.items()}

    def score(self, obs: Any, action: Any, *, mask: Any = None) -> Score:
        """Judge an env's `action`. Densities are on the scale where bounds are -1 and 1."""
        with self._peek(obs, mask) as (inputs, row):
            parts = {p.name: _batch(p, action)[0] for p in self.spaces.action_parts}
            encoded = self.agent.actions.encode(self._tensors(parts))
            distribution = self.agent.distribution(*inputs)
            value = self._unscaled(self.agent.value(*inputs, encoded))[row]
            try:
                scores = distribution.log_prob(encoded), distribution.entropy()
            except NotImplementedError:
                return Score(None, None, value)
            return Score(scores[0].numpy(force=True)[row], scores[1].numpy(force=True)[row], value)

    def get_weights(self) -> Arrays:
        return {k: v.copy() for k, v in _arrays(split_state(self.agent)[0]).items()}

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        load_weights(self.agent, {name: torch.tensor(array) for name, array in weights.items()})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint folder that `load`, `eval`, `export` and `init_from` open."""
        if self._config is None:
            raise UsageError("Only a policy from rlcli.load or from a callback can be saved.")
        save_policy(user_path(path), policy_part(self.agent, self._config, self._step))

    def __str__(self) -> str:
        return "\n".join(f"{name}: {network}" for name, network in networks(self.agent).items())

    @contextmanager
    def _peek(
        self, obs: Any, mask: Any, acting: bool = False
    ) -> Iterator[tuple[tuple[Tensors, Tensors], int | slice]]:
        frames, single = self._frames(obs, mask, acting)
        before = self.state
        try:
            with torch.no_grad():
                yield self._inputs(frames), 0 if single else slice(None)
        finally:
            self._history, self._starting = before

    def _frames(self, obs: Any, mask: Any, acting: bool) -> tuple[Arrays, bool]:
        """`obs` as a batch of named parts, and whether it was a single observation."""
        frames, leading = {}, set()
        optional = self.spaces.critic_parts if acting and isinstance(obs, Mapping) else []
        absent = {part.name: part for part in optional if part.path[0] not in obs}
        for part in (part for part in self.spaces.observation_parts if part.name not in absent):
            frames[part.name], single = _batch(part, obs)
            leading.add(None if single else len(frames[part.name]))
        if len(leading) > 1:
            raise UsageError("The parts of the observation differ in their batch sizes.")
        count = len(frames[part.name])
        frames |= {name: np.zeros((count, *p.shape), p.dtype) for name, p in absent.items()}
        if mask is not None:
            frames[MASK] = self._masks(mask, count, single)
        return frames, single

    def _masks(self, mask: Any, count: int, single: bool) -> np.ndarray:
        options = sum(self.spaces.choices)
        try:
            flags = flat_mask(mask, self.spaces.action, batched=not single).astype(bool)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The mask cannot be read ({error}).") from None
        if not options or flags.size not in (options, count * options):
            raise UsageError(
                f"The mask has {flags.size} flags, and the actions have {options} options."
            )
        masks = np.broadcast_to(flags.reshape(-1, options), (count, options)).copy()
        if not self.spaces.has_option(masks).all():
            raise UsageError("The mask allows no action.")
        return masks

    def _inputs(self, frames: Arrays) -> tuple[Tensors, Tensors]:
        obs = {name: array[:, None] for name, array in frames.items()}
        if not self._has_state:
            return self._tensors(obs), {}
        count, history = len(next(iter(frames.values()))), self._history
        if history is not None and history.count != count and self._needs_past:
            raise UsageError(
                f"The batch went from {history.count} rows to {count}. Call policy.reset() first."
            )
        if history is None or history.count != count:
            unmasked = replace(self.spaces, masked=False)
            history = self._history = History(unmasked, self.agent.state_sizes, count)
            self._starting = set(range(count))
        history.push(frames)
        if self._starting:
            history.restart(sorted(self._starting), frames)
            self._starting = set()
        return self._tensors(obs | history.obs), self._tensors(history.state)

    def _tensors(self, arrays: Arrays) -> Tensors:
        return {name: torch.as_tensor(array, device=self._device) for name, array in arrays.items()}

    def _unscaled(self, values: Tensor) -> np.ndarray:
        moments = self.agent.return_moments
        return (values if moments is None else values / moments.scale).numpy(force=True)


def policy_part(agent: "Agent", config: dict[str, Any], step: int) -> dict[str, Any]:
    """The part of a checkpoint that acting needs."""
    return {
        "step": step,
        "eval_return": None,
        "config": config,
        "spaces": agent.blueprint.spaces.to_data(),
        "weights": split_state(agent)[0],
    }


def _arrays(tensors: Tensors) -> Arrays:
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def _batch(part: Part, tree: Any) -> tuple[np.ndarray, bool]:
    """One part of `tree` with a batch axis, and whether that had to be added."""
    try:
        array = part.cast(part.pick(tree))
    except (LookupError, TypeError, ValueError) as error:
        why = str(error) if isinstance(error, ValueError) else f"cannot be read ({error!r})"
        if isinstance(tree, tuple) and len(tree) == 2 and isinstance(tree[1], dict):
            why = "cannot be read: env.reset() gives (observation, info); pass the first"
        raise UsageError(f"{part.name} {why}.") from None
    if array.ndim == 0 and part.size == 1:
        array = array.reshape(part.shape)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise UsageError(f"{part.name} is not finite.")
    if array.shape == part.shape:
        return array[None].copy(), True
    if array.ndim and array.shape[1:] == part.shape:
        return array.copy(), False
    raise UsageError(
        f"{part.name} has shape {array.shape}; it should be {part.shape}, or a batch of those."
    )
