"""Making one env as its settings describe it."""

import re
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from inspect import Parameter
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlcli.envs import naming, stock
from rlcli.envs.frames import mask_source
from rlcli.errors import UsageError
from rlcli.settings.checking import reject_unknown
from rlcli.settings.recipe import Recipe, parameters
from rlcli.settings.schema import EnvSettings
from rlcli.spaces import Spaces

FACTORY_PREFIX = "<factory"  # how a run records an env that has no name to import it by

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
                "Pass it again: env=factory in Python, or env=module:EnvClass on the command line."
            )
        self.source: naming.Source
        self.name, self.source = (settings.id, factory) if factory else naming.find(settings.id)
        naming.require_installed(self.name, self.source)
        self.family = naming.family(self.source)
        self._wrappers = [Recipe.of(wrapper, "env.wrappers") for wrapper in settings.wrappers]
        self.settings = self._settled(settings)

    def _settled(self, settings: EnvSettings) -> EnvSettings:
        is_atari, atari = self.family == "Atari", settings.atari_preprocessing
        if atari == "auto":
            atari = is_atari and not settings.wrappers and "obs_type" not in settings.kwargs
        if atari and not is_atari:
            raise UsageError(f"env.atari_preprocessing=true needs an Atari game, not {self.name}.")
        stack = (4 if atari else 1) if settings.frame_stack == "auto" else settings.frame_stack
        clip = atari if settings.clip_reward == "auto" else settings.clip_reward
        return replace(
            settings, id=self.name, atari_preprocessing=atari, frame_stack=stack, clip_reward=clip
        )

    @property
    def is_stock(self) -> bool:
        """Whether the env is one of Gymnasium's own simulators, or an Atari game."""
        return stock.is_stock(self.source)

    def __call__(self, **extra_kwargs: Any) -> Env:
        try:
            env = self._bare(self.settings.kwargs | extra_kwargs)
        except TypeError as error:
            self._explain(error)
            raise
        except ModuleNotFoundError as error:
            if error.name == "gym":
                raise naming.old_gym(self.name, "it imports gym") from error
            raise
        for wrapper in self._wrappers:
            env = wrapper(env)
            if not isinstance(env, gym.Env):
                raise UsageError(f"env.wrappers: {type(env).__name__} is not a gymnasium.Wrapper.")
        return env

    def _bare(self, kwargs: dict[str, Any]) -> Env:
        source, limit = self.source, self.settings.max_episode_steps
        env: Env
        if not isinstance(source, EnvSpec):
            env = source(**kwargs)
            if not isinstance(env, gym.Env):
                raise naming.old_gym(self.name, f"{type(env).__name__} is not a gymnasium.Env")
        elif self.settings.atari_preprocessing:
            skip = kwargs.pop("frameskip", stock.ATARI_FRAME_SKIP)
            env = self._registered(source, {"obs_type": "grayscale", "frameskip": 1} | kwargs, None)
            env = gym.wrappers.AtariPreprocessing(env, frame_skip=skip)
        else:
            return self._registered(source, kwargs, limit)
        return env if limit is None else gym.wrappers.TimeLimit(env, limit)

    def _registered(self, spec: EnvSpec, kwargs: dict[str, Any], limit: int | None) -> Env:
        if self.family == "Atari":
            stock.silence_atari_banner()
        # In the spec, the env's arguments cannot clash with those of `make`. The checker is off
        # because it repeats checks that are made at every step anyway.
        spec = replace(spec, kwargs=spec.kwargs | kwargs)
        with stock.mujoco_warnings() if self.family == "MuJoCo" else nullcontext():
            env = gym.make(spec, max_episode_steps=limit, disable_env_checker=True)
        return stock.FreshWorld(env) if stock.keeps_its_world(spec) else env

    def _explain(self, error: TypeError) -> None:
        """Raise a UsageError if `error` comes of how the env was asked for."""
        if "gymnasium.Env" in str(error):
            raise naming.old_gym(self.name, "it is not a gymnasium.Env") from error
        creator: Any = self.source.entry_point if isinstance(self.source, EnvSpec) else self.source
        taken = parameters(load_env_creator(creator) if isinstance(creator, str) else creator)
        given = self.settings.kwargs
        unexpected = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if unexpected and unexpected[1] in given:
            reject_unknown([unexpected[1]], taken, "env.kwargs.")
        if missing := re.search(r"missing \d+ required \S+ arguments?: '(\w+)'", str(error)):
            name = missing[1]
            if name in taken and name not in given and taken[name].default is Parameter.empty:
                raise UsageError(f"{self.name} needs env.kwargs.{name}=VALUE.") from error

    def spaces(self) -> Spaces:
        """Make and reset an env, to see its spaces and whether it offers action masks."""
        with closing(self()) as env:
            for name in ("observation_space", "action_space"):
                if not isinstance(getattr(env, name, None), gym.Space):
                    raise naming.old_gym(self.name, f"its {name} is not a gymnasium space")
            assert self.settings.frame_stack != "auto"
            stack, layout = self.settings.frame_stack, self.settings.image_layout
            spaces = Spaces(env.observation_space, env.action_space, False, stack, layout)
            obs, info = self._first_reset(env)
            self._require_whole_numbers(spaces, obs)
            if self.settings.life_loss_ends and "lives" not in info:
                raise UsageError(
                    f'env.life_loss_ends needs info["lives"], and {self.name} has none.'
                )
            masked = bool(spaces.choices) and mask_source(env, info) is not None
            return replace(spaces, masked=masked)

    def _require_whole_numbers(self, spaces: Spaces, obs: Any) -> None:
        """Pixels scaled to 1 but declared as uint8 would be stored as zeros, without a sign."""
        for part in spaces.observation_parts:
            with suppress(LookupError, TypeError):  # the start of training reports these
                if part.would_round(part.pick(obs)):
                    raise UsageError(
                        f"{self.name} declares {part.name} as {part.space.dtype}, and returns "
                        "fractions. Declare it as a float32 Box."
                    )

    def _first_reset(self, env: Env) -> tuple[Any, dict[str, Any]]:
        try:
            result = env.reset(seed=0)
        except TypeError as error:
            if "reset() got an unexpected keyword" in str(error):
                raise naming.old_gym(self.name, str(error)) from error
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise naming.old_gym(self.name, "reset does not return (observation, info)")
        return result
