"""The settings that algorithms share, and limits on those that an update's size grows with."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from rlcli.engine.knob import Schedule
from rlcli.settings import Fraction, Positive, Section, Widths

# An update is unrolled over these many steps, so they bound the time that a build takes.
ReturnSteps = Annotated[int, Meta(ge=1, le=100)]
SequenceLength = Annotated[int, Meta(ge=1, le=256)]
BurnIn = Annotated[int, Meta(ge=0, le=256)]

Fractions = Annotated[int, Meta(ge=1, le=1024)]
Ensemble = Annotated[int, Meta(ge=1, le=100)]
Epochs = Annotated[int, Meta(ge=1, le=1000)]


class AgentSettings(Section):
    lr: Positive
    lr_schedule: Schedule
    gamma: Fraction
    hidden: Widths
    activation: str
    layer_norm: bool
    dense: str
    init: Literal["torch", "orthogonal"]
    hidden_gain: Positive
    optimizer: str
    optimizer_eps: Positive | None
    optimizer_options: dict[str, Any]
    max_grad_norm: Positive | None

    # The settings that shape what a checkpoint holds, which a resumed run cannot change.
    fixed: ClassVar[tuple[str, ...]] = (
        *("hidden", "activation", "layer_norm", "dense", "init", "hidden_gain"),
        *("optimizer", "optimizer_options"),
    )


class CriticSettings(AgentSettings):
    """For algorithms with an actor and a critic."""

    actor_hidden: Widths | None
    critic_hidden: Widths | None
    critic_lr: Positive | None
    critic_layer_norm: bool
    critic_gain: Positive
    critic_loss_weight: Positive

    fixed = (
        *AgentSettings.fixed,
        "actor_hidden",
        "critic_hidden",
        "critic_layer_norm",
        "critic_gain",
    )

    def widths(self, part: Literal["actor", "critic"]) -> Widths:
        own = self.actor_hidden if part == "actor" else self.critic_hidden
        return self.hidden if own is None else own
