"""Envs written as torch operations on a batch, which compile together with the policy."""

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import torch
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor, nn

from rlcli.engine.rng import seed_torch
from rlcli.errors import UsageError
from rlcli.placement import where_rows

Tensors = dict[str, Tensor]
_STATE = "state_"


class TensorEnv(nn.Module, VectorEnv[Any, Any, Any]):
    """Subclasses give the two `single_` spaces, `initial`, `advance` and `observe`.

    All that changes is in the state: a dict of tensors with a row for each env. Noise comes from
    torch's global generator. Time limits, resets, `state_dict` and devices are handled here.
    """

    is_traceable = True
    max_episode_steps: int | None = None

    def __init__(self, num_envs: int = 1, max_episode_steps: int | None = None) -> None:
        super().__init__()
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.max_episode_steps = max_episode_steps or self.max_episode_steps
        self._elapsed = nn.Buffer(torch.zeros(num_envs, dtype=torch.int64))

    def initial(self) -> Tensors:
        """A fresh state for each of the `num_envs` envs."""
        raise NotImplementedError

    def advance(self, state: Tensors, action: Any) -> tuple[Tensors, Tensor, Tensor | bool]:
        """The next state, the rewards, and which episodes have terminated."""
        raise NotImplementedError

    def observe(self, state: Tensors) -> Any:
        raise NotImplementedError

    def info(self, state: Tensors) -> Tensors:
        """An "action_mask", or numbers for `env.info_keys`."""
        return {}

    @cached_property
    def observation_space(self) -> Space[Any]:  # type: ignore[override]
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> Space[Any]:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Tensors]:
        if seed is not None:
            seed_torch(self._elapsed.device, seed)
        with self._on_device():
            state = self.initial()
            for name, value in state.items():
                if _STATE + name not in self._buffers:
                    self._require(f'state "{name}"', value, (self.num_envs, *value.shape[1:]))
                    self.register_buffer(_STATE + name, value.new_empty(value.shape))
                self.get_buffer(_STATE + name).copy_(value)  # in place: compiled steps hold it
            self._elapsed.zero_()
            return self.observe(state), self.info(state)

    def step(self, actions: Any) -> tuple[Any, Tensor, Tensor, Tensor, dict[str, Any]]:
        with self._on_device():
            fresh = self.initial()
            kept = {name: self.get_buffer(_STATE + name) for name in fresh}
            final, reward, terminated = self.advance(
                {k: v.clone() for k, v in kept.items()}, actions
            )
            if isinstance(terminated, bool):
                terminated = torch.full((self.num_envs,), terminated)
            self._require("reward", reward, (self.num_envs,))
            self._require("terminated", terminated, (self.num_envs,), torch.bool)
            elapsed, limit = self._elapsed + 1, self.max_episode_steps
            truncated = elapsed >= limit if limit else torch.zeros_like(terminated)
            ended, state = terminated | truncated, {}
            for name, buffer in kept.items():
                self._require(f'state "{name}"', final.get(name), buffer.shape, buffer.dtype)
                state[name] = where_rows(ended, fresh[name], final[name])
                buffer.copy_(state[name])
            self._elapsed.copy_(elapsed * ~ended)
            before = {"final_obs": self.observe(final), "final_info": self.info(final)}
            return self.observe(state), reward, terminated, truncated, self.info(state) | before

    def _on_device(self) -> AbstractContextManager[Any]:
        """Within it, new tensors are made where the state is."""
        return nullcontext() if self._elapsed.is_cpu else self._elapsed.device

    def _require(
        self, what: str, value: Any, shape: tuple[int, ...], dtype: torch.dtype | None = None
    ) -> None:
        """Or else torch would broadcast or round without a word."""
        if not isinstance(value, Tensor):
            found = repr(value)
        elif value.shape != shape or value.dtype != (dtype or value.dtype):
            found = f"{value.dtype} {list(value.shape)}"
        else:
            return
        wanted = f"{dtype or 'a tensor of shape'} {list(shape)}"
        raise UsageError(f"{type(self).__name__}'s {what} must be {wanted}, and is {found}.")
