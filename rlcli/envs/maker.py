"""Making one env as its settings describe it, and probing it for its spaces."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rlcli import user_modules
from rlcli.console import say
from rlcli.envs import builtin, diagnosis, naming, spare, wrappers
from rlcli.envs.batches import BatchWriter, mask_method
from rlcli.envs.diagnosis import wrong_api
from rlcli.envs.frames import EnvFaultError, FrameWriter, mask_source
from rlcli.envs.script_state import ScriptState, with_creator
from rlcli.envs.wrappers import AnyEnv
from rlcli.envs.wrappers import Env as Env
from rlcli.errors import UsageError
from rlcli.placement import is_placed
from rlcli.settings.recipe import Recipe, parameters
from rlcli.settings.schema import EnvSettings
from rlcli.spaces import MASK, Spaces

FACTORY_PREFIX = "<factory"  # how a run records an env that has no name to import it by

EnvFactory = Callable[..., AnyEnv]


def name_of(factory: EnvFactory) -> str:
    module, name = getattr(factory, "__module__", "__main__"), getattr(factory, "__qualname__", "")
    if module != "__main__" and name.isidentifier():
        return f"{module.removeprefix('rlcli_user.')}:{name}"
    return f"{FACTORY_PREFIX} {name.rpartition('.')[2].strip('<>') or type(factory).__name__}>"


class EnvMaker:
    """Call it for a new env. `settings` has the env's full name, and its `auto` values settled.

    `stored` settings are those of an existing run, which opens even if a new one would be refused.
    """

    def __init__(
        self, settings: EnvSettings, factory: EnvFactory | None = None, stored: bool = False
    ) -> None:
        if factory is None and settings.id.startswith(FACTORY_PREFIX):
            raise UsageError(
                "This run's env came from a Python factory, which has no name to import it by. "
                "Pass it again: env=factory in Python, or env=module:EnvClass on the command line."
            )
        self.script_state = ScriptState(self)
        self.source: naming.Source
        self.name, self.source = (settings.id, factory) if factory else naming.find(settings.id)
        naming.require_installed(self.name, self.source)
        self.family = naming.family(self.source)
        self.is_builtin = naming.is_builtin(self.source)
        # Of a function that takes no `num_envs`, only calling it shows that it makes a VectorEnv.
        self.is_batched = self.is_resizable = naming.takes_count(self.source, settings)
        self.is_traceable = False  # whether it is a bare TensorEnv, once one has been made
        self.size = 1  # how many envs the probed one had
        self.device: tuple[int, int] | None = None  # of its tensors, as DLPack names devices
        if isinstance(self.source, EnvSpec) and naming.entry_point(self.source).startswith(
            "__main__"
        ):
            self.source = with_creator(self.source)
        self._stored, self._is_named = stored, factory is None
        self._wrappers = _recipes(settings)
        self.settings = self._settled(settings)
        self._resets_before_wrapping = bool(settings.wrappers) and not self.is_builtin
        self.probe_seconds = 0.0  # how long one copy took to make and reset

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
    def runs_users_code(self) -> bool:
        return not (self.is_builtin and all(map(diagnosis.is_gymnasiums, self.settings.wrappers)))

    @property
    def may_share_state(self) -> bool:
        """Whether copies in one process could disturb one another."""
        return self.runs_users_code and not self.is_traceable

    def hiding_arguments(self) -> AbstractContextManager[None]:
        """Keep rlcli's arguments from a `parse_args()` in the env. A factory sees its script's."""
        return user_modules.no_arguments(self.name) if self._is_named else nullcontext()

    def __call__(self, count: int | None = None, /, **extra_kwargs: Any) -> Any:
        """A batched simulator is given `count`, by default env.num_envs, if it takes one."""
        size = {"num_envs": count or self.settings.num_envs} if self.is_resizable else {}
        with self.hiding_arguments(), ExitStack() as on_failure:
            # Copies, since a constructor may change its arguments.
            env = self._unwrapped(size | deepcopy(self.settings.kwargs) | extra_kwargs)
            self.is_batched = isinstance(env, VectorEnv)
            on_failure.callback(_close, wrappers.complete_reset(env))
            if self._resets_before_wrapping:  # wrappers read the spaces, which a reset may change
                declared = _spaces_of(env)
                env.reset(seed=0)
                self._resets_before_wrapping = _spaces_of(env) != declared
            for wrapper in deepcopy(self._wrappers):
                env = self._wrapped(env, wrapper)
            on_failure.pop_all()
        self.is_traceable = hasattr(type(env), "is_traceable") and not self.settings.life_loss_ends
        return wrappers.complete_reset(env)

    def _wrapped(self, env: AnyEnv, wrapper: Recipe) -> AnyEnv:
        kind = wrapper.factory
        if not (self.is_batched and isinstance(kind, type) and issubclass(kind, gym.Wrapper)):
            kind = type(env := wrapper(env))
        if not issubclass(kind, VectorEnv if self.is_batched else gym.Env):
            base = "vector.VectorWrapper" if self.is_batched else "Wrapper"
            raise UsageError(f"env.wrappers: {kind.__name__} is not a gymnasium.{base}.")
        return env

    @contextmanager
    def opened(self, count: int | None = None, /, **extra_kwargs: Any) -> Iterator[Any]:
        """An env that is closed after the block, unless it is kept as a `spare`."""
        is_drawn = extra_kwargs.get("render_mode") == "rgb_array"
        display = builtin.offscreen if is_drawn else nullcontext
        count = count or self.settings.num_envs
        try:
            with display(), ExitStack() as stack:
                if kept := spare.take(None if extra_kwargs else (self, count)):
                    env = kept[0]
                    stack.enter_context(kept[1])
                else:
                    stack.callback(_close, env := self(count, **extra_kwargs))
                if is_drawn:
                    stack.enter_context(display())  # again, as making the env may import MuJoCo
                yield env
                if self.is_batched and not extra_kwargs:
                    spare.keep((self, env.num_envs), env, stack)
        except SystemExit as stop:
            raise diagnosis.exited(self.name, stop) from stop

    def _unwrapped(self, kwargs: dict[str, Any]) -> AnyEnv:
        """The env with its time limit and Atari preprocessing, but without `env.wrappers`."""
        source, limit = self.source, self.settings.max_episode_steps
        env: AnyEnv
        if self.is_resizable and isinstance(source, EnvSpec):
            kwargs |= {"max_episode_steps": limit} if limit else {}
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # of its metadata
                return gym.make_vec(source, vectorization_mode="vector_entry_point", **kwargs)
        if limit and self.is_resizable and "max_episode_steps" in parameters(source):  # type: ignore[arg-type]
            kwargs, limit = kwargs | {"max_episode_steps": limit}, None
        if not isinstance(source, EnvSpec):
            env = source(**kwargs)
        elif self.settings.atari_preprocessing:
            skip = kwargs.pop("frameskip", builtin.ATARI_FRAME_SKIP)
            env = self._registered(source, {"obs_type": "grayscale", "frameskip": 1} | kwargs)
            env = gym.wrappers.AtariPreprocessing(env, frame_skip=skip)
        else:
            return self._registered(source, kwargs, limit)
        if not isinstance(env, gym.Env | VectorEnv):
            raise wrong_api(self.name, f"{type(env).__name__} is not a gymnasium.Env", env)
        if limit is None:
            return env
        if isinstance(env, VectorEnv):
            env.close()
            raise UsageError(
                f"env.max_episode_steps needs {self.name} to take the arguments num_envs and "
                "max_episode_steps: a vector env ends its own episodes."
            )
        return gym.wrappers.TimeLimit(env, limit)

    def _registered(self, spec: EnvSpec, kwargs: dict[str, Any], limit: int | None = None) -> Env:
        if self.family == "Atari":
            builtin.silence_atari_banner()
        # In the spec, the env's arguments cannot clash with those of `make`. The checker is off
        # because it repeats checks that are made at every step anyway.
        spec = replace(spec, kwargs=spec.kwargs | kwargs)
        with builtin.mujoco_warnings() if self.family == "MuJoCo" else nullcontext():
            env = gym.make(spec, max_episode_steps=limit, disable_env_checker=True)
        keeps_its_world = str(spec.entry_point).endswith(builtin.FreshWorld.NEEDED_BY)
        return builtin.FreshWorld(env) if keeps_its_world else env

    def spaces(self, count: int | None = None) -> Spaces:
        """Make and reset an env, to see its spaces and whether it offers action masks."""
        start = time.monotonic()
        try:
            spaces = self._probe(count)
        except Exception as error:
            diagnosis.explain(error, self.source, self.settings, self._probe_with)
            raise
        self.probe_seconds = time.monotonic() - start
        return spaces

    def _probe_with(self, settings: EnvSettings) -> Spaces:
        other = copy(self)
        other.settings, other._wrappers = settings, _recipes(settings)
        return other._probe()

    def _probe(self, count: int | None = None) -> Spaces:
        settings = self.settings
        with self.opened(count) as env:
            self._refuse_normalizers(env)
            self.script_state.note_registrations(env)
            result = env.reset(seed=0)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise wrong_api(self.name, "reset does not return (observation, info)", env)
            observation, action = _spaces_of(env)
            if not (isinstance(observation, gym.Space) and isinstance(action, gym.Space)):
                names = " and ".join(_space_names(env))
                evidence = f"its {names} must be gymnasium spaces"
                raise wrong_api(self.name, evidence, env)
            assert settings.frame_stack != "auto"
            view = settings.frame_stack, settings.image_layout, settings.critic_only or ()
            spaces = Spaces(observation, action, False, *view)
            try:
                has_masks = self._read_reset(env, spaces, *result)
            except EnvFaultError as fault:
                raise UsageError(f"{self.name}, at its first reset: {fault.problem}.") from None
            if settings.life_loss_ends and "lives" not in result[1]:
                raise UsageError(f'env.life_loss_ends needs info["lives"]; {self.name} has none.')
            if (settings.kwargs or settings.wrappers) and not self.runs_users_code:
                env.action_space.seed(0)
                env.step(env.action_space.sample())  # some settings are first used here
            return replace(spaces, masked=bool(spaces.choices) and has_masks)

    def _read_reset(self, env: AnyEnv, spaces: Spaces, obs: Any, info: dict[str, Any]) -> bool:
        """Check the first observation, and return whether the env has masks."""
        if isinstance(env, VectorEnv):
            self.size = env.num_envs
            BatchWriter(spaces, spaces.frames(self.size)).observation(obs, slice(None))
            first = spaces.observation_parts[0].pick(obs)
            self.device = first.__dlpack_device__() if is_placed(first) else None
            return info.get(MASK) is not None or mask_method(env) is not None
        FrameWriter(spaces, spaces.frames(1)).observation(0, obs)
        return mask_source(env, info) is not None

    def _refuse_normalizers(self, env: AnyEnv) -> None:
        found = {}  # by name, the setting to use instead
        for layer in wrappers.nested_envs(env):
            home: Any = gym.wrappers.vector if isinstance(layer, VectorEnv) else gym.wrappers
            if isinstance(layer, home.NormalizeReward):
                found[type(layer).__name__] = "env.normalize_reward=true"
            elif isinstance(layer, home.NormalizeObservation) and layer.update_running_mean:
                found[type(layer).__name__] = "env.normalize_obs=true"
        problem = (
            f"{self.name} is wrapped in {' and '.join(found)}, whose running statistics are "
            "not saved with the policy, so its scores would mislead."
        )
        if found and self._stored:
            say(problem)
        elif found:
            instead = " ".join(sorted(set(found.values())))
            raise UsageError(f"{problem} Leave that out, and set {instead}")


def _recipes(settings: EnvSettings) -> list[Recipe]:
    return [Recipe.of(wrapper, "env.wrappers") for wrapper in settings.wrappers]


def _space_names(env: AnyEnv) -> list[str]:
    prefix = "single_" if isinstance(env, VectorEnv) else ""
    return [f"{prefix}observation_space", f"{prefix}action_space"]


def _spaces_of(env: AnyEnv) -> list[Any]:
    return [getattr(env, name, None) for name in _space_names(env)]


def _close(env: AnyEnv) -> None:
    try:
        env.close()
    except SystemExit as stop:  # many pygame envs end `close` with sys.exit()
        if stop.code:
            raise
