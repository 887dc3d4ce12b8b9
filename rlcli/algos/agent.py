"""The base of every algorithm: what the loop calls, and makers of the parts that it is built of."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from rlcli.algos.exploration import HELD
from rlcli.algos.optimizers import OptimizerSettings, build_optimizer
from rlcli.engine.device import using_threads
from rlcli.engine.optimizer import Optimizer
from rlcli.errors import UsageError
from rlcli.heads import Distribution, Head
from rlcli.loop.learner import Learner
from rlcli.nets.actions import ActionCoder
from rlcli.nets.cost import Cost, cost_of
from rlcli.nets.layers import Gain, Layers, layer_class
from rlcli.nets.moments import Moments
from rlcli.nets.observations import ObservationCoder, Observations
from rlcli.nets.trunk import State, Trunk
from rlcli.settings import Count, Fixed, Fraction, Initializes, Needs, Widths
from rlcli.spaces import Spaces

Tensors = dict[str, Tensor]
_HELD = Needs(
    "continuous actions alone, or algo=dqn or iqn",
    lambda agent: HELD in agent.state_sizes or agent.settings.noise_hold == 1,
)


class AgentSettings(OptimizerSettings):
    gamma: Fraction
    hidden: Fixed[Widths]
    activation: Fixed[str]
    layer_norm: Fixed[bool]
    unit_weights: Fixed[bool] = False
    residual: Fixed[bool] = False
    dense: Fixed[str]
    init: Annotated[Fixed[Literal["torch", "orthogonal"]], Initializes()]
    hidden_gain: Gain
    noise_hold: Annotated[Fixed[Count], _HELD] = 1


@dataclass(frozen=True)
class Blueprint:
    """What an agent is built from, besides its own settings."""

    spaces: Spaces
    encoder: Callable[..., nn.Module]
    head: Callable[..., Any]
    normalize_obs: bool = False
    normalize_reward: bool = False


class Update(NamedTuple):
    """One part of learning from a batch, done for every `every`th batch. It returns metrics."""

    function: Callable[[Any], Tensors]
    every: int = 1


class Agent(nn.Module):
    """Its methods take tensors and return tensors, and change state only in place."""

    Settings: ClassVar[type[AgentSettings]]
    Learner: ClassVar[type[Learner]]  # holds the buffer that it learns from
    heads: ClassVar[tuple[type[Head], ...]]  # head=auto takes the first that serves the env
    needs_bounds: ClassVar[bool] = False
    supports_rnn: ClassVar[bool] = False
    imitation_weight: ClassVar[float] = 0.3  # what imitation.weight=auto is

    def __init__(self, settings: AgentSettings, blueprint: Blueprint) -> None:
        super().__init__()
        self.settings, self.blueprint = settings, blueprint
        self.observe = ObservationCoder(blueprint.spaces, blueprint.normalize_obs)
        self.actions = ActionCoder(blueprint.spaces)
        self.return_moments = self.make_return_moments() if blueprint.normalize_reward else None
        self.state_sizes: dict[str, int] = {}  # of what it carries from step to step, by name
        self.is_recurrent = False
        self.layers = Layers(
            activation=layer_class(settings.activation, "algo.activation"),
            dense=layer_class(settings.dense, "algo.dense", is_dense=True),
            layer_norm=settings.layer_norm,
            unit_weights=settings.unit_weights,
            residual=settings.residual,
            init=settings.init,
            gain=settings.hidden_gain,
        )

    def act(self, obs: Observations, state: State, deterministic: bool) -> tuple[Tensor, State]:
        """The policy's action, on the agent's scale, and the state to carry to the next step."""
        raise NotImplementedError

    def explore(self, obs: Observations, state: State) -> tuple[Tensor, Tensors, State]:
        """Act while training: the action, what to store of the choice, and the next state."""
        raise NotImplementedError

    def updates(self) -> list[Update]:
        return [Update(self.update)]

    def update(self, batch: Any) -> Tensors:
        raise NotImplementedError

    def distribution(self, obs: Observations, state: State) -> Distribution:
        raise UsageError(f"{type(self).__name__} has no distribution over actions.")

    def value(self, obs: Observations, state: State, action: Tensor | None = None) -> Tensor:
        raise UsageError(f"{type(self).__name__} has no critic.")

    def quantiles(self, obs: Observations, state: State, fractions: Tensor) -> Tensor:
        raise UsageError(f"{type(self).__name__} has no quantiles; only IQN does.")

    def encode_action(self, actions: Tensors) -> Tensor:
        """An env's actions, by part name, as this agent stores them."""
        return self.actions.encode(actions)

    def imitation_loss(
        self, obs: Observations, state: State, first: Tensor | None, action: Tensor, noise: float
    ) -> Tensor:
        """For each row of demonstrations. `first` marks episodes' starts in an RNN's sequences."""
        return self.distribution(obs, state).imitation_loss(action, noise)

    def diagnostics(self, obs: Observations, state: State) -> Tensors:
        """Values whose mean, standard deviation and range are logged."""
        try:
            return self.distribution(obs, state).diagnostics()
        except UsageError:  # it has no distribution
            return {}

    def batch_shape(self, num_envs: int) -> tuple[int, int]:
        """A batch's samples, and the length of its sequences."""
        raise NotImplementedError

    def cost(self) -> Cost:
        """Of one sample of a batch, for choosing a device and refusing what cannot fit."""
        return cost_of(self)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Around an update. At all other times, an agent is in evaluation mode."""
        self.train()
        try:
            with torch.enable_grad():
                yield
        finally:
            self.eval()

    def inferring(self) -> AbstractContextManager[None]:
        """For eager passes over a few rows, where threads help only with images."""
        return nullcontext() if self.observe.images else using_threads(1)

    def scale_reward(self, reward: Tensor) -> Tensor:
        return reward if self.return_moments is None else self.return_moments.rescale(reward)

    def make_return_moments(self) -> Moments:
        return Moments()

    def make_trunk(self, name: str, hidden: Sequence[int], layers: Layers | None = None) -> Trunk:
        """The encoder and dense layers of widths `hidden`. `name` keys its recurrent state.

        Only a trunk named "critic" sees the parts in `env.critic_only`.
        """
        spaces = self.blueprint.spaces if name == "critic" else self.blueprint.spaces.for_acting
        observe = (
            ObservationCoder(spaces, False) if spaces is not self.blueprint.spaces else self.observe
        )
        layers, example = layers or self.layers, observe.example()
        parts = example if isinstance(example, dict) else {"": example}
        shapes = {key: tuple(part.shape[1:]) for key, part in parts.items()}
        encoder = self.blueprint.encoder(
            input_shape=shapes if isinstance(example, dict) else shapes[""],
            in_features=sum(map(math.prod, shapes.values())),
            images=observe.images,
            layers=replace(layers, copies=None),
        )
        trunk = Trunk(name, encoder, example, hidden, layers)
        if trunk.state_size:
            if not self.supports_rnn:
                raise UsageError(
                    f"{type(self).__name__} takes no recurrent encoder; ppo, a2c, dqn and iqn do."
                )
            self.state_sizes[name], self.is_recurrent = trunk.state_size, True
        return trunk

    def make_head(self, trunk: Trunk) -> Any:
        """The head that the `head` settings describe."""
        spaces = self.blueprint.spaces
        head = self.blueprint.head(
            in_features=trunk.out_features,
            action_size=spaces.action_size,
            choices=spaces.choices,
            layers=self.layers,
        )
        if getattr(head, "smoothing", 0):
            self.state_sizes["latent"] = spaces.action_size
        return head

    def make_optimizer(
        self, *networks: nn.Module, lr: float | None = None, regularized: bool = True
    ) -> Optimizer:
        return build_optimizer(networks, self.settings, lr or self.settings.lr, regularized)
