"""The categorical head, for one discrete choice or several independent ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rlcli.heads.base import Distribution, PolicyHead, Sample

FORBIDDEN = -1e9  # a masked score; finite, so that its probability of zero times it is zero


@dataclass(frozen=True)
class Choices(Distribution):
    logits: Tensor  # [batch, choices, options], normalised; an action is [batch, choices]

    @property
    def probs(self) -> Tensor:
        return self.logits.exp()

    def parameters(self) -> dict[str, Tensor]:
        return {"logits": self.logits, "probs": self.probs}

    def mode(self) -> Tensor:
        return self.logits.argmax(-1)

    def sample(self, latent: Tensor | None = None) -> Sample:
        """By the Gumbel-max trick, with a uniform latent for each option."""
        if latent is None:
            latent = torch.rand(self.logits.shape, device=self.logits.device)
        action = (self.logits - (-latent.clamp(min=1e-20).log()).log()).argmax(-1)
        return Sample(self, latent, action, action)

    def raw_log_prob(self, raw: Tensor) -> Tensor:
        return take(self.logits, raw).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits).sum((-2, -1))

    def imitation_loss(self, action: Tensor, noise: float) -> Tensor:
        """The KL divergence from `action`, with `noise` of its weight spread over all allowed."""
        allowed = self.logits > FORBIDDEN / 2
        chosen = torch.arange(allowed.shape[-1], device=action.device) == action[..., None]
        wanted = (1 - noise) * chosen + noise * allowed / allowed.sum(-1, keepdim=True)
        return (wanted * (wanted.clamp(min=1e-20).log() - self.logits)).sum((-2, -1))

    def diagnostics(self) -> dict[str, Tensor]:
        return {"top_prob": self.probs.amax(-1)}


def take(scores: Tensor, index: Tensor) -> Tensor:
    """One score along the last axis. Unlike `gather`, it has a backward pass that fuses."""
    chosen = torch.arange(scores.shape[-1], device=scores.device) == index[..., None]
    return torch.where(chosen, scores, 0).sum(-1)


class Options(nn.Module):
    """Sorts a flat row of scores, one for every option, into its choices."""

    def __init__(self, choices: Sequence[int]) -> None:
        super().__init__()
        self.shape, self.ragged = (len(choices), max(choices)), len(set(choices)) > 1
        exists = torch.arange(max(choices)) < torch.tensor(choices)[:, None]
        self.exists = nn.Buffer(exists, persistent=False)
        self.positions = nn.Buffer(exists.flatten().cumsum(0) - 1, persistent=False)

    def arrange(self, scores: Tensor) -> Tensor:
        """From [batch, all options] to [batch, choices, options], padding the shorter choices."""
        if not self.ragged:
            return torch.unflatten(scores, -1, self.shape)
        padded = torch.unflatten(scores.index_select(-1, self.positions), -1, self.shape)
        return torch.where(self.exists, padded, FORBIDDEN)

    def choices(self, logits: Tensor, mask: Tensor | None) -> Choices:
        if mask is not None:
            logits = torch.where(mask, logits, FORBIDDEN)
        return Choices(self.arrange(logits).log_softmax(-1))


class Categorical(PolicyHead):
    """`choices` holds the number of options of each choice; a mask has a flag for every option."""

    serves = "discrete"

    def __init__(self, in_features: int, choices: Sequence[int], **options: Any) -> None:
        super().__init__(in_features, sum(choices), **options)
        self.options = Options(choices)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Choices:
        return self.options.choices(self.project(features), mask)
