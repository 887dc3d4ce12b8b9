"""Making one env as its settings describe it."""

import inspect
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlcli.envs import naming
from rlcli.envs.frames import mask_source
from rlcli.errors import UsageError
from rlcli.schema import EnvSettings
from rlcli.settings import Recipe, reject_unknown
from rlcli.spaces import Spaces

FACTORY_PREFIX = "<factory"  # how a run records an env that has no name to import it by
ATARI_FRAME_SKIP, ATARI_MAX_STEPS = 4, 27_000

Env = gym.Env[Any, Any]
EnvFactory = Callable[..., Env]


def name_of(factory: EnvFactory) -> str:
    module, name = getattr(factory, "__module__", "__main__"), getattr(factory, "__qualname__", "")
    if module != "__main__" and name.isidentifier():
        return f"{module}:{name}"
    return f"{FACTORY_PREFIX} {name.rpartition('.')[2].strip('<>') or type(factory).__name__}>"


class EnvMaker:
    """Call it for a new env. `settings` has the env's full name, and its `auto` values settled."""

    def __init__(self, settings: EnvSettings, factory: EnvFactory | None = None) -> None:
        if factory is None and settings.id.startswith(FACTORY_PREFIX):
            raise UsageError(
                "This run's env came from a Python factory, which has no name to import it by. "
                "Pass it again, as env=factory in Python or env=module:EnvClass on the command line."
            )
        self.name, self.source = (settings.id, factory) if factory else naming.find(settings.id)
        naming.require_extra(self.name, self.source)
        self.family = naming.family(self.source)
        self._wrappers = [Recipe.of(wrapper, "env.wrappers") for wrapper in settings.wrappers]
        self.settings = self._settled(settings)
        self._check_kwargs()

    def _settled(self, settings: EnvSettings) -> EnvSettings:
        is_atari, atari = self.family == "Atari", settings.atari_preprocessing
        if atari == "auto":
            atari = is_atari and not settings.wrappers and "obs_type" not in settings.kwargs
        if atari and not is_atari:
            raise UsageError(f"env.atari_preprocessing=true needs an Atari game, not {self.name}.")
        return replace(
            settings,
            id=self.name,
            atari_preprocessing=atari,
            frame_stack=(4 if atari else 1)
            if settings.frame_stack == "auto"
            else settings.frame_stack,
            clip_reward=atari if settings.clip_reward == "auto" else settings.clip_reward,
        )

    def _check_kwargs(self) -> None:
        if not self.settings.kwargs:
            return
        creator = self.source.entry_point if isinstance(self.source, EnvSpec) else self.source
        taken = inspect.signature(
            load_env_creator(creator) if isinstance(creator, str) else creator
        )  # type: ignore[arg-type]
        if not any(p.kind is p.VAR_KEYWORD for p in taken.parameters.values()):
            reject_unknown(self.settings.kwargs, taken.parameters, "env.kwargs.")

    @property
    def is_stock(self) -> bool:
        """Whether the env is one of Gymnasium's own simulators, or an Atari game."""
        entry = self.source.entry_point if isinstance(self.source, EnvSpec) else None
        return str(entry).startswith(("gymnasium.envs.", "ale_py."))

    def __call__(self, **extra_kwargs: Any) -> Env:
        env = self._bare(self.settings.kwargs | extra_kwargs)
        for wrapper in self._wrappers:
            env = wrapper(env)
        return env

    def _bare(self, kwargs: dict[str, Any]) -> Env:
        source, limit = self.source, self.settings.max_episode_steps
        env: Env
        if not isinstance(source, EnvSpec):
            env = source(**kwargs)
            if not isinstance(env, gym.Env):
                raise naming.old_gym(self.name, f"{type(env).__name__} is not a gymnasium.Env")
        elif self.settings.atari_preprocessing:
            skip = kwargs.pop("frameskip", ATARI_FRAME_SKIP)
            env = gym.make(source, frameskip=1, disable_env_checker=True, **kwargs)
            env = gym.wrappers.AtariPreprocessing(env, frame_skip=skip)
        else:  # the checker is off because it repeats checks that are made at every step anyway
            try:
                return gym.make(source, max_episode_steps=limit, disable_env_checker=True, **kwargs)
            except TypeError as error:
                if "gymnasium.Env" in str(error):
                    raise naming.old_gym(self.name, "it is not a gymnasium.Env") from error
                raise
        return env if limit is None else gym.wrappers.TimeLimit(env, limit)

    def spaces(self) -> Spaces:
        """Make an env to see its spaces, and whether it offers action masks."""
        with closing(self()) as env:
            for name in ("observation_space", "action_space"):
                if not isinstance(getattr(env, name, None), gym.Space):
                    raise naming.old_gym(self.name, f"its {name} is not a gymnasium space")
            assert self.settings.frame_stack != "auto"
            stack, layout = self.settings.frame_stack, self.settings.image_layout
            spaces = Spaces(env.observation_space, env.action_space, False, stack, layout)
            masked = mask_source(env, self._first_info(env)) is not None
            return replace(spaces, masked=masked and bool(spaces.choices))

    def _first_info(self, env: Env) -> dict[str, Any]:
        try:
            result = env.reset(seed=0)
        except TypeError as error:
            if "reset() got an unexpected keyword" in str(error):
                raise naming.old_gym(self.name, str(error)) from error
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise naming.old_gym(self.name, "reset does not return (observation, info)")
        return result[1]
