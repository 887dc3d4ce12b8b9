"""What every algorithm has: coders for the env's spaces, makers of its parts, and schedules."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rlcli.algos.optimizers import build_optimizer, has_epsilon
from rlcli.algos.settings import AgentSettings
from rlcli.engine.device import using_threads
from rlcli.engine.knob import Knob
from rlcli.engine.optimizer import Optimizer, Target
from rlcli.errors import UsageError
from rlcli.heads import Distribution, Head, PolicyHead
from rlcli.nets.actions import ActionCoder
from rlcli.nets.composite import Composite
from rlcli.nets.layers import Layers, layer_class
from rlcli.nets.moments import Moments
from rlcli.nets.observations import ObservationCoder, Observations
from rlcli.nets.trunk import State, Trunk
from rlcli.spaces import Spaces

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Blueprint:
    """What an agent is built from, besides its own settings."""

    spaces: Spaces
    encoder: Callable[..., nn.Module]
    head: Callable[..., Any]
    normalize_obs: bool = False
    normalize_reward: bool = False


class Agent(Composite):
    """Its methods take tensors and return tensors, and change state only in place."""

    Settings: ClassVar[type[AgentSettings]]
    heads: ClassVar[tuple[type[Head], ...]]  # head=auto takes the first that serves the env
    needs_bounds: ClassVar[bool] = False
    takes_memory: ClassVar[bool] = False

    def __init__(self, settings: AgentSettings, blueprint: Blueprint) -> None:
        super().__init__()
        self.settings, self.blueprint = settings, blueprint
        self.observe = ObservationCoder(blueprint.spaces, blueprint.normalize_obs)
        self.actions = ActionCoder(blueprint.spaces)
        self.return_moments = Moments() if blueprint.normalize_reward else None
        self.state_sizes: dict[str, int] = {}
        self.is_recurrent = False
        self.layers = Layers(
            activation=layer_class(settings.activation, "algo.activation"),
            dense=layer_class(settings.dense, "algo.dense"),
            layer_norm=settings.layer_norm,
            init=settings.init,
            gain=settings.hidden_gain,
        )

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @classmethod
    def takes_head(cls, head: type, actions: str) -> bool:
        """Whether `head` can serve this kind of actions: one of `heads`, or a user's own kind."""
        if not issubclass(head, Head) or head.serves != actions:
            return False
        is_new_kind = all(
            base.serves is None
            for base in head.__mro__
            if issubclass(base, Head) and base.__module__.startswith("rlcli.")
        )
        is_policy = all(issubclass(kind, PolicyHead) for kind in (head, *cls.heads))
        return issubclass(head, cls.heads) or (is_new_kind and is_policy)

    def act(self, obs: Observations, state: State, deterministic: bool) -> tuple[Tensor, State]:
        """The policy's action, on the agent's scale, and the state to carry to the next step."""
        raise NotImplementedError

    def explore(self, obs: Observations, state: State) -> tuple[Tensor, Tensors, State]:
        """Act while training: the action, what to store of the choice, and the next state."""
        raise NotImplementedError

    def distribution(self, obs: Observations, state: State) -> Distribution:
        raise UsageError(f"{type(self).__name__} has no distribution over actions.")

    def value(self, obs: Observations, state: State, action: Tensor | None = None) -> Tensor:
        raise UsageError(f"{type(self).__name__} has no critic.")

    def diagnostics(self, obs: Observations, state: State) -> Tensors:
        """Values whose mean, spread and range are logged."""
        try:
            return self.distribution(obs, state).diagnostics()
        except UsageError:  # it has no distribution
            return {}

    def idle_settings(self) -> dict[str, str]:
        """The settings that have no effect on this agent, each with what would give it one."""
        idle: dict[str, str] = {}
        if self.settings.init != "orthogonal":
            gains = ("algo.hidden_gain", "algo.critic_gain", "head.gain")
            idle |= dict.fromkeys(gains, "algo.init=orthogonal")
        if not self.is_recurrent:
            sequences = ("algo.sequence_length", "algo.burn_in", "encoder.memory_size")
            idle |= dict.fromkeys(sequences, "encoder=gru or encoder=lstm")
        if not self.observe.images:
            idle |= dict.fromkeys(("encoder.cnn", "encoder.cnn_features"), "image observations")
        if not has_epsilon(self.settings):
            idle["algo.optimizer_eps"] = "an optimiser that has an epsilon"
        return idle

    def make_trunk(self, name: str, hidden: Sequence[int], layers: Layers | None = None) -> Trunk:
        layers, example = layers or self.layers, self.observe.example()
        parts = example if isinstance(example, dict) else {"": example}
        shapes = {key: tuple(part.shape[1:]) for key, part in parts.items()}
        encoder = self.blueprint.encoder(
            input_shape=shapes if isinstance(example, dict) else shapes[""],
            in_features=sum(map(math.prod, shapes.values())),
            images=self.observe.images,
            layers=replace(layers, copies=None),
        )
        trunk = Trunk(name, encoder, example, hidden, layers)
        if trunk.state_size:
            if not self.takes_memory:
                raise UsageError(
                    f"{type(self).__name__} takes no recurrent encoder; ppo, a2c and iqn do."
                )
            self.state_sizes[name], self.is_recurrent = trunk.state_size, True
        return trunk

    def make_head(self, trunk: Trunk) -> Any:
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

    def make_optimizer(self, *networks: nn.Module, lr: float | None = None) -> Optimizer:
        return build_optimizer(networks, self.settings, lr or self.settings.lr)

    def scale_reward(self, reward: Tensor) -> Tensor:
        return reward if self.return_moments is None else self.return_moments.rescale(reward)

    def advance(self, step: int, run_steps: int) -> None:
        """Move the schedules on to `step`."""
        for knob in self._scheduled:
            knob.advance(step, run_steps)

    def schedules(self) -> dict[str, float]:
        """Where the agent's own schedules stand, by name."""
        return {k: m.current for k, m in self.named_children() if m in self._scheduled}

    @property
    def follows_budget(self) -> bool:
        """Whether any schedule spans the whole run."""
        return any(knob.steps is None for knob in self._scheduled)

    @cached_property
    def _scheduled(self) -> list[Knob]:
        return [m for m in self.modules() if isinstance(m, Knob) and m.schedule != "constant"]

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Training mode, for dropout and batch norm, in all but the target networks."""
        self._set_training(True)
        try:
            yield
        finally:
            self._set_training(False)

    def inferring(self) -> AbstractContextManager[None]:
        """For eager passes over a few rows, where threads help only with images.

        On cores that other programs hold, they would slow each call a hundredfold.
        """
        return nullcontext() if self.observe.images else using_threads(1)

    def _set_training(self, mode: bool) -> None:
        for attributes in self._online_attributes:  # Module.train is too slow for every update
            attributes["training"] = mode

    @cached_property
    def _online_attributes(self) -> list[dict[str, Any]]:
        frozen = {part for m in self.modules() if isinstance(m, Target) for part in m.modules()}
        return [vars(module) for module in self.modules() if module not in frozen]

    def floats_per_sample(self) -> int:
        """Roughly how many numbers an update holds for each sample of its batch."""
        spaces = self.blueprint.spaces
        inputs = spaces.frame_stack * sum(part.size for part in spaces.observation_parts)
        return inputs + activations(self)

    def multiplies_per_sample(self) -> int:
        """Roughly, in a forward pass, which uses most weights once."""
        return weight_count(self)

    def networks(self) -> dict[str, nn.Module]:
        """The parts that learn, by name."""
        return {
            k: m for k, m in self.named_children() if any(p.requires_grad for p in m.parameters())
        }

    def split_state(self) -> tuple[Tensors, dict[str, Any]]:
        """The state in two: the policy's weights, and what only training needs."""
        helpers = tuple(
            f"{k}." for k, m in self.named_modules() if isinstance(m, Optimizer | Target)
        )
        state = self.state_dict()
        training = {key: state.pop(key) for key in list(state) if key.startswith(helpers)}
        return dict(state), training

    def load_policy(self, weights: Tensors) -> None:
        """Take the first half of `split_state`. Target networks become copies of it."""
        own, training = self.split_state()
        for key in sorted(own.keys() | weights.keys()):
            ours, theirs = (list(x[key].shape) if key in x else "absent" for x in (own, weights))
            if ours != theirs:
                raise UsageError(
                    f"The weights do not fit: {key} is {theirs} in them and {ours} here."
                )
        self.load_state_dict(weights | training)
        for module in self.modules():
            if isinstance(module, Target):
                module.reset()


def weight_count(network: nn.Module) -> int:
    return sum(p.numel() for p in network.parameters() if p.requires_grad)


def activations(network: nn.Module) -> int:
    """Three numbers for each unit that learns: its sum, its output and its gradient."""
    trained = ((k, p) for k, p in network.named_parameters() if p.requires_grad)
    return 3 * sum(p.numel() for name, p in trained if name.endswith("bias"))
