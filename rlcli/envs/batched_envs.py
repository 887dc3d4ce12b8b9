"""Any `gymnasium.vector.VectorEnv`, under each of its three ways to reset an env.

| autoreset | an episode's last observation | the next episode's first |
| same step | in the step's `info`, if at all | what the step returns |
| disabled | what the step returns | from `reset` with a mask |
| next step | what the step returns | what the next step returns, which ignores its action |

The envs move in lockstep, so the step that only resets an env cannot be left out. It is passed on
as an episode of its own that is `skipped`, and so is a last step with nothing to bootstrap from.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, cast

import numpy as np
from gymnasium.vector import AutoresetMode

from rlcli.envs import restore
from rlcli.envs.batches import BatchWriter, Flags, Info, converter, info_values, mask_method
from rlcli.envs.diagnosis import catching_exit
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.maker import EnvMaker
from rlcli.envs.vector import NO_ROWS, Endings, Envs
from rlcli.errors import UsageError
from rlcli.placement import as_tensor, fill, is_placed, placed, put, put_rows
from rlcli.spaces import MASK, Arrays, Part, Rows, Spaces, join

_FINAL_OBS = "final_obs", "final_observation"
_ALL = slice(None)
_RESETS_AT_ONCE = (
    "it paid a reward in what was taken for a reset. If it resets an env in the very step that "
    'ends its episode, set its metadata["autoreset_mode"] to AutoresetMode.SAME_STEP'
)


class BatchedEnvs(Envs):
    """A reset with seeds starts all envs afresh, from the first seed."""

    is_batched = True
    skipped: np.ndarray

    def __init__(
        self,
        maker: EnvMaker,
        spaces: Spaces,
        count: int,
        notify: Callable[[str], None] = lambda message: None,
        **env_kwargs: Any,
    ) -> None:
        super().__init__(spaces, count)
        self.settings, self._notify = maker.settings, notify
        with ExitStack() as stack:
            self.env: Any = stack.enter_context(maker.opened(count, **env_kwargs))
            if self.env.num_envs != count:
                raise UsageError(
                    f"{maker.name} has {self.env.num_envs:,} envs, not {count:,}. Set env.num_envs="
                    f"{self.env.num_envs}, or let it take the count as its argument num_envs."
                )
            declared = self.env.metadata.get("autoreset_mode")
            self._mode, self._is_declared = declared and AutoresetMode(declared), bool(declared)
            self._open = stack.pop_all()
        self._write = BatchWriter(spaces, self.frames)
        self._firsts = spaces.frames(count)  # of each env's latest episode
        self._resetting = np.zeros(count, bool)  # the envs that the next step only resets
        self.skipped, self.ended, self.played = np.zeros((3, count), bool)  # in the latest step
        self._info: Info = {}

    def place(self, gpu: Any) -> None:
        """Keep all arrays on the simulator's own GPU, for `advance` and `restart`."""
        self.frames, self._firsts = placed(self.frames, gpu), placed(self._firsts, gpu)
        self._write = BatchWriter(self.spaces, self.frames)
        for name in "reward", "terminated", "skipped", "ended", "played", "_resetting":
            setattr(self, name, as_tensor(getattr(self, name)).to(gpu))

    def check(self, ended: np.ndarray = NO_ROWS) -> None:
        if not is_placed(self.reward):
            return super().check(ended)
        fill((copy := Envs(self.spaces, self.count)).arrays, self.arrays)
        return copy.check(ended)

    @catching_exit
    def reset(self, rows: Rows, seeds: Sequence[int] | None = None) -> None:
        if not seeds:
            flags = np.zeros(self.count, bool)
            flags[rows] = True
            return self.restart(flags)
        obs, info = self.env.reset(seed=seeds[0])
        self._convert = converter(self.spaces.observation_parts[0].pick(obs))
        self._masks = mask_method(self.env) if info.get(MASK) is None else None
        self._resetting[:] = False
        self._read(obs, info, _ALL, self._resetting)
        return self._note_firsts(_ALL)

    @catching_exit
    def restart(self, rows: Flags) -> None:
        if self._mode is not AutoresetMode.DISABLED:
            # An env that has yet to reset shows its previous start, which is safe to act on.
            for name, array in self.frames.items():
                put_rows(array, rows, self._firsts[name])
        elif rows.any():
            obs, info = self.env.reset(options={"reset_mask": self._convert(deepcopy(rows))})
            self._read(obs, info, rows, self._resetting)

    def step(self, actions: Arrays, rows: Rows | None = None) -> Endings | None:
        """All envs step, whichever `rows` matter."""
        info = self.advance(actions)
        if not len(rows := self.ended.nonzero()[0]):
            return None
        self.explain_skips(self.skipped, self.played)
        return Endings(rows, info_values(info, self.settings.info_keys, rows), self.played[rows])

    @catching_exit
    def advance(self, actions: Arrays) -> Info:
        """Step, and return the info from before any reset. A declared mode reads no tensor."""
        parts = (_typed(actions[part.name], part) for part in self.spaces.action_parts)
        action = join(self.spaces.action, map(self._convert, parts))
        obs, reward, terminated, truncated, info = self.env.step(action)
        if not isinstance(info, Mapping):
            raise EnvFaultError(None, f"info is not a dict ({info!r})")
        numbers, were_reset, ended = self._write.numbers, self.skipped, self.ended
        were_reset[:], self.played[:] = self._resetting, ~self._resetting
        self.reward[:] = numbers("reward", reward)
        if not self._is_declared and self.reward[were_reset].any():
            raise EnvFaultError(None, _RESETS_AT_ONCE)
        self.reward[were_reset] = 0
        self.terminated[:] = (numbers("terminated", terminated) != 0) | were_reset
        ended[:] = self.terminated | (numbers("truncated", truncated) != 0)
        self._read(obs, info, _ALL, ended)
        if not ((self._mode and is_placed(ended)) or ended.any()):
            return info
        final_obs = next((info[key] for key in _FINAL_OBS if info.get(key) is not None), None)
        self._mode = self._mode or self._guess_mode(final_obs)
        if self._mode is AutoresetMode.SAME_STEP:
            self._note_firsts(ended)
            info = _final_info(info)
            self._read_finals(final_obs, info)
        elif self._mode is AutoresetMode.NEXT_STEP:
            self._note_firsts(were_reset)
            self._resetting[:] = ended & self.played
        return cast("Info", info)

    def info_tensors(self, info: Info) -> Arrays:
        return {key: self._write.info(info, key) for key in self.settings.info_keys}

    def explain_skips(self, skipped: np.ndarray, played: np.ndarray) -> None:
        if (skipped & played).any():
            self._notify(
                f'{self.settings.id} gives no info["final_obs"] at a time limit, so such an '
                "episode's last step is left out of learning, and the one before it bootstraps."
            )

    def _read(self, obs: Any, info: Info, rows: Flags | slice, ended: Flags) -> None:
        self._info = info
        self._write.observation(obs, rows)
        if self.spaces.masked:
            mask = self._masks() if self._masks else info.get(MASK)
            self._write.masks(mask, info.get(f"_{MASK}"), rows, ended)
        if self.settings.life_loss_ends:
            put_rows(self.lives, rows, self._write.numbers('info["lives"]', info.get("lives")))

    def _note_firsts(self, rows: Flags | slice) -> None:
        for name, array in self._firsts.items():
            put_rows(array, rows, self.frames[name])

    def _read_finals(self, obs: Any, info: Info) -> None:
        if obs is None:
            self.skipped |= self.ended & ~self.terminated
            self.terminated |= self.ended
            return
        self._write.final_observation(obs, self.ended, self.terminated)
        if self.spaces.masked:  # a mask in the step's own info is of the next episode
            own = {} if info is self._info else info
            self._write.masks(own.get(MASK), own.get(f"_{MASK}"), self.ended, self.ended)

    def _guess_mode(self, final_obs: Any) -> AutoresetMode:
        if final_obs is not None:
            return AutoresetMode.SAME_STEP
        self._notify(
            f'{self.settings.id} has no metadata["autoreset_mode"], so it is taken to reset an env '
            "in the step after its episode ends, as is Gymnasium's default."
        )
        return AutoresetMode.NEXT_STEP

    @catching_exit
    def apply(self, index: int, function: Callable[[Any], Any]) -> Any:
        return function(self.env)

    def info_values(self, index: int) -> np.ndarray:
        return info_values(self._info, self.settings.info_keys, np.array([index])).ravel()

    @property
    def _is_restorable(self) -> bool:
        return self.settings.restore != "never" and restore.choose_method(self.env) == "state_dict"

    @catching_exit
    def state_dict(self) -> dict[str, Any] | None:
        if not self._is_restorable:
            return None
        own = {"firsts": self._firsts, "resetting": self._resetting}
        return own | {"simulator": restore.save_layers(self.env)}

    @catching_exit
    def load_state_dict(self, state: dict[str, Any]) -> bool:
        if not self._is_restorable:
            return False
        loaded = deepcopy(self.arrays)
        self.reset([], [0])
        restore.load_layers(self.env, state["simulator"])
        fill(self.arrays, loaded)
        fill(self._firsts, state["firsts"])
        put(self._resetting, ..., state["resetting"])
        return True

    def close(self) -> None:
        self._open.close()


def _typed(actions: Any, part: Part) -> Any:
    """A copy in the space's dtype, which the env may keep."""
    if is_placed(actions):
        return actions.to(as_tensor(np.zeros(0, part.space.dtype)).dtype, copy=True)
    return actions.astype(part.space.dtype)


def _final_info(info: Info) -> Info:
    """The info from before the resets. Without one of its own, the step's is taken to be that."""
    final = info.get("final_info")
    return final if isinstance(final, Mapping) else info
