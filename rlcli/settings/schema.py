"""The types of a run's settings. configs/config.yaml gives their defaults and meanings."""

import re
from dataclasses import field, replace
from typing import Annotated, Any, Literal

import msgspec

from rlcli.errors import UsageError
from rlcli.settings import (
    Auto,
    Changeable,
    Count,
    Fixed,
    FractionBelowOne,
    Needs,
    NonNegative,
    NonNegativeInt,
    Positive,
    Real,
    Section,
)

EnvCount = Annotated[int, msgspec.Meta(ge=1, le=65_536)]
Vectorizer = Literal["auto", "sync", "async", "native", "envpool"]
Importable = str | dict[str, Any]  # an import path, or a `_target_` with its arguments
_REPLAY = Needs("an off-policy algorithm", lambda agent: hasattr(agent.settings, "buffer_size"))


class EnvSettings(Section):
    id: str
    kwargs: dict[str, Any]
    wrappers: list[Importable]
    max_episode_steps: Count | None
    num_envs: EnvCount
    vectorizer: Vectorizer
    frame_stack: Annotated[int, msgspec.Meta(ge=1, le=256)] | Auto
    image_layout: Literal["auto", "channels_first", "channels_last", "flat"]
    normalize_obs: bool
    normalize_reward: bool
    atari_preprocessing: bool | Auto
    clip_reward: bool | Auto
    life_loss_ends: bool
    info_keys: Changeable[list[str]]
    restore: Changeable[Literal["auto", "replay", "never"]]
    critic_only: list[str] | None = None


class EvalEnvSettings(Section):
    id: str | None = None
    kwargs: dict[str, Any] | None = None
    wrappers: list[Importable] | None = None
    max_episode_steps: Count | None = None
    info_keys: list[str] | None = None

    def over(self, env: EnvSettings) -> EnvSettings:
        changes = {k: v for k, v in vars(self).items() if v is not None}
        changes["kwargs"] = env.kwargs | (self.kwargs or {})
        return replace(env, **changes)


class EvalSettings(Section):
    every: NonNegativeInt | Auto
    episodes: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]
    deterministic: bool
    num_envs: EnvCount | Auto
    max_steps: Count | Auto
    video: bool
    env: EvalEnvSettings


class CheckpointSettings(Section):
    every: NonNegativeInt | Auto
    minutes: Positive
    keep: Count
    replay: bool

    def pace(self) -> tuple[int, float]:
        """The steps between checkpoints, and the seconds that must pass as well."""
        return (50_000, 5.0) if self.every == "auto" else (self.every, 0.0)


class LogSettings(Section):
    every: Count | Auto
    trackers: list[Literal["wandb", "mlflow"]] = field(default_factory=list)

    def interval(self, steps: int, num_envs: int) -> int:
        """Many envs make many steps a second, so a fixed interval would slow them down."""
        if self.every == "auto":
            return max(1000, min(250 * num_envs, steps // 10))
        return self.every


class ImitationSettings(Section):
    lr: Positive = 2e-3
    max_updates: NonNegativeInt = 20_000
    held_out: FractionBelowOne = 0.1
    noise: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.2
    critic_warmup: Changeable[NonNegativeInt | Auto] = "auto"
    weight: Changeable[NonNegative | Auto] = "auto"
    half_life: Changeable[Count] = 10_000
    fraction: Annotated[FractionBelowOne, _REPLAY] = 0.25


class Config(Section):
    steps: NonNegativeInt
    seed: Fixed[NonNegativeInt]
    name: Fixed[str | None]
    out: Fixed[str | None]
    device: str | NonNegativeInt
    threads: Annotated[int, msgspec.Meta(ge=1, le=1024)] | Auto
    compile: bool | Auto
    init_from: Fixed[str | None]
    trust: Fixed[bool]
    max_time: Positive | None
    target_return: Real | None
    callbacks: list[Importable]
    env: Fixed[EnvSettings]
    eval: EvalSettings
    checkpoint: CheckpointSettings
    log: LogSettings
    # Each of these names a class, which checks its own settings.
    algo: dict[str, Any]
    head: Fixed[dict[str, Any]]
    encoder: Fixed[dict[str, Any]]
    baseline: str | None = None
    demos: str | None = None
    imitation: Fixed[ImitationSettings] = ImitationSettings()
    preset: Fixed[str | None] = None
    when: dict[str, Any] | None = None  # a preset's settings for some kinds of env; never stored
    reinitialized: Fixed[list[str] | None] = None  # the settings that beat init_from's weights

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda|(cuda:)?\d+", str(self.device)):
            raise UsageError(f"device={self.device} is not auto, cpu, cuda (a GPU), cuda:N or N.")
        if not (self.steps or self.demos):
            raise UsageError("steps=0 would train nothing. It is for cloning, with demos=.")
        if self.target_return is not None and not self.eval.every:
            raise UsageError("target_return is judged by evaluation, which eval.every=0 turns off.")

    def eval_interval(self) -> int:
        """`eval.every`, unless a target would then not be checked before the run's end."""
        every = self.eval.every
        if every == "auto":  # an evaluation takes whole episodes, however many envs train
            every = max(25_000, min(1000 * self.env.num_envs, self.steps // 4))
        is_too_late = self.target_return is not None and every >= self.steps
        return max(1, self.steps // 10) if is_too_late else every
