"""Proximal policy optimisation (Schulman et al. 2017)."""

from torch import Tensor

from rlcli.algos.actor_critic import ActorCritic, ActorCriticSettings
from rlcli.algos.agent import Blueprint, Tensors
from rlcli.algos.losses import clipped_surrogate, clipped_value_error
from rlcli.algos.settings import Epochs
from rlcli.buffers.rollout import Minibatch
from rlcli.engine.knob import Knob, Schedule
from rlcli.settings import Count, Positive


class PPOSettings(ActorCriticSettings):
    epochs: Epochs
    batch_size: Count
    clip_range: Positive
    clip_schedule: Schedule
    value_clip_range: Positive | None
    target_kl: Positive | None


class PPO(ActorCritic):
    """Several passes over each rollout, with the policy kept near the one that collected it."""

    Settings = PPOSettings
    settings: PPOSettings

    def __init__(self, settings: PPOSettings, blueprint: Blueprint) -> None:
        super().__init__(settings, blueprint)
        self.epochs, self.batch_size = settings.epochs, settings.batch_size
        self.clip_range = Knob(settings.clip_range, settings.clip_schedule)
        self.value_clip_range = (
            Knob(settings.value_clip_range) if settings.value_clip_range else None
        )

    def policy_loss(
        self, log_prob: Tensor, advantage: Tensor, batch: Minibatch
    ) -> tuple[Tensor, Tensors]:
        # Bounded, so that one action that has become wildly more likely cannot overflow the loss.
        log_ratio = (log_prob - batch.log_prob).clamp(max=20)
        ratio, clip_range = log_ratio.exp(), self.clip_range.value
        change = ratio.detach() - 1
        return clipped_surrogate(ratio, advantage, clip_range), {
            "train/approx_kl": batch.mean(change - log_ratio.detach()),
            "train/clip_fraction": batch.mean(change.abs() > clip_range),
        }

    def value_loss(self, value: Tensor, target: Tensor, batch: Minibatch) -> Tensor:
        if self.value_clip_range is None:
            return super().value_loss(value, target, batch)
        return clipped_value_error(value, batch.value, target, self.value_clip_range.value)

    def has_gone_far_enough(self, metrics: dict[str, float]) -> bool:
        target = self.settings.target_kl
        return target is not None and metrics["train/approx_kl"] > 1.5 * target
