"""An agent's state in two parts: the policy's weights, and what only training needs."""

from typing import Any

from torch import Tensor, nn

from rlcli.engine.optimizer import Optimizer, Target
from rlcli.errors import UsageError


def networks(agent: nn.Module) -> dict[str, nn.Module]:
    """The parts that learn, by name."""
    children = agent.named_children()
    return {name: m for name, m in children if any(p.requires_grad for p in m.parameters())}


def split_state(agent: nn.Module) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The policy's weights, and the state of the optimisers and target networks."""
    prefixes = tuple(f"{k}." for k, m in agent.named_modules() if isinstance(m, Optimizer | Target))
    state = agent.state_dict()
    training = {key: state.pop(key) for key in list(state) if key.startswith(prefixes)}
    return dict(state), training


def load_weights(agent: nn.Module, weights: dict[str, Tensor]) -> None:
    """Take the first half of `split_state`. Target networks become copies of it."""
    own, training = split_state(agent)
    for key in sorted(own.keys() | weights.keys()):
        ours, theirs = (list(x[key].shape) if key in x else "absent" for x in (own, weights))
        if ours != theirs:
            raise UsageError(f"The weights do not fit: {key} is {theirs} in them and {ours} here.")
    agent.load_state_dict(weights | training)
    for module in agent.modules():
        if isinstance(module, Target):
            module.reset()
