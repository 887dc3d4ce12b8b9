"""From settings and an env's spaces to an agent."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, get_type_hints

from gymnasium.spaces import Box
from torch import Tensor, nn

from rlcli.algos import BUILT_IN, Agent, Blueprint
from rlcli.errors import UsageError
from rlcli.heads import Head, PolicyHead, Squashed
from rlcli.machine import require_memory
from rlcli.nets.actions import bounded
from rlcli.nets.trunk import Trunk
from rlcli.settings import TARGET, Needs, OnResume
from rlcli.settings.checking import parse, section_of
from rlcli.settings.recipe import Recipe, locate, parameters
from rlcli.settings.schema import Config
from rlcli.spaces import Spaces

_COPIES_OF_A_WEIGHT = 6  # itself, its gradient twice, two optimiser moments and a target


def algorithm(config: Config) -> tuple[type[Agent], Any]:
    """The algorithm's class and its checked settings."""
    kind = locate(config.algo.get(TARGET), f"algo.{TARGET}")
    if not (isinstance(kind, type) and issubclass(kind, Agent) and hasattr(kind, "Learner")):
        raise UsageError(
            f"algo.{TARGET} must name a subclass of rlcli.algos.OnPolicy or OffPolicy."
        )
    values = {key: value for key, value in config.algo.items() if key not in (TARGET, "name")}
    return kind, parse(kind.Settings, values, "algo.")


def completed(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored config, with the settings that rlcli has gained since it was written.

    A new setting has a default in its class, beside the one in YAML: the value that does what
    earlier releases did. So a stored run keeps its meaning when the YAML's defaults move on.
    """
    config = parse(Config, stored)
    _, settings = algorithm(config)
    head, encoder = Recipe(config.head, "head"), Recipe(config.encoder, "encoder")
    return asdict(config) | {
        "algo": config.algo | {k: v for k, v in vars(settings).items() if k not in config.algo},
        "head": config.head | (head.defaults() if head.is_ours else {}),
        "encoder": config.encoder | (encoder.defaults() if encoder.is_ours else {}),
    }


def head_settings(config: Config, spaces: Spaces) -> dict[str, Any]:
    """The head's settings with `auto` settled, once it is known to serve algorithm and env."""
    kind, _ = algorithm(config)
    name = config.algo["name"]
    needed = "discrete" if not spaces.action_size else "mixed" if spaces.choices else "continuous"
    if not (fitting := _heads_for(kind, needed)):
        able = [other for other, built_in in BUILT_IN.items() if _heads_for(built_in, needed)]
        raise UsageError(
            f"algo={name} cannot serve the {needed} actions of {config.env.id}, {spaces.action}. "
            f"These can: {', '.join(able)}."
        )
    settings = dict(config.head)
    if settings.get(TARGET) == "auto":
        module = fitting[0].__module__
        package = "rlcli.heads" if module.startswith("rlcli.") else module
        settings[TARGET] = f"{package}.{fitting[0].__name__}"
    recipe = Recipe(settings, "head")
    if not (isinstance(recipe.factory, type) and _takes_head(kind, recipe.factory, needed)):
        names = ", ".join(head.__name__.lower() for head in fitting)
        raise UsageError(
            f"head={getattr(recipe.factory, '__name__', '').lower()} cannot serve algo={name} on "
            f"{spaces.action}. These can, and their subclasses: {names}."
        )
    if kind.needs_bounds or (issubclass(recipe.factory, Squashed) and settings.get("squash", True)):
        _require_bounds(spaces, f"algo={name}" if kind.needs_bounds else "This head")
    return settings | recipe.defaults() if recipe.is_ours else settings


def _heads_for(kind: type[Agent], actions: str) -> list[type[Head]]:
    return [head for head in kind.heads if head.serves == actions]


def _takes_head(kind: type[Agent], head: type, actions: str) -> bool:
    """Whether `head` can serve these actions: one of the algorithm's, or a new kind of policy."""
    if not issubclass(head, Head) or head.serves != actions:
        return False
    ours = (b for b in head.__mro__ if issubclass(b, Head) and b.__module__.startswith("rlcli."))
    is_new_kind = all(base.serves is None for base in ours)
    is_policy = all(issubclass(each, PolicyHead) for each in (head, *kind.heads))
    return issubclass(head, kind.heads) or (is_new_kind and is_policy)


def _require_bounds(spaces: Spaces, who: str) -> None:
    for part in spaces.action_parts:
        if isinstance(part.space, Box) and not bounded(part.space).all():
            raise UsageError(
                f"{who} needs finite action bounds, and {part.name} is {part.space}. "
                "Give the env's Box the low and high that its actions really have, "
                "or use algo=ppo or a2c with head=gaussian."
            )


def build_agent(config: Config, spaces: Spaces) -> Agent:
    kind, settings = algorithm(config)
    blueprint = Blueprint(
        spaces,
        encoder=Recipe(config.encoder, "encoder"),
        head=Recipe(head_settings(config, spaces), "head"),
        normalize_obs=config.env.normalize_obs,
        normalize_reward=config.env.normalize_reward,
    )
    with _within_memory():
        agent = kind(settings, blueprint).eval()
    trunks = {module.name for module in agent.modules() if isinstance(module, Trunk)}
    if spaces.critic_only and "critic" not in trunks:
        raise UsageError(
            "env.critic_only needs a critic with a trunk of its own: "
            "sac, tqc, td3 or ddpg, or ppo or a2c without algo.shared_trunk=true."
        )
    return agent


@contextmanager
def _within_memory() -> Iterator[None]:
    """Count each weight as it is registered, which is before its memory is touched."""
    total = 0

    def require(size: int) -> None:
        require_memory(size * _COPIES_OF_A_WEIGHT, "Training these networks", "Lower algo.hidden.")

    def count(module: nn.Module, name: str, parameter: Tensor | None) -> None:
        nonlocal total
        total += 0 if parameter is None else parameter.nbytes
        require(total)

    with nn.modules.module.register_module_parameter_registration_hook(count):
        try:
            yield
        except RuntimeError as error:
            if refused := re.search(r"tried to allocate (\d+) bytes", str(error)):
                require(total + int(refused[1]))
            raise


def declarations[M](marker: type[M], config: Config) -> dict[str, M]:
    """The markers of one kind on all of a config's settings, by dotted key."""
    found = [*_markers(Config, ""), *_markers(algorithm(config)[0].Settings, "algo.")]
    for group, spec in ("head", config.head), ("encoder", config.encoder):
        found += _markers(Recipe(spec, group).factory, f"{group}.")
    return {key: each for key, each in found if isinstance(each, marker)}


def _markers(owner: Callable[..., Any], prefix: str) -> Iterator[tuple[str, object]]:
    """What the annotations of a `Section`, or of a constructor, declare besides their types."""
    if group := section_of(owner):
        annotations = get_type_hints(group, include_extras=True)
        yield from ((prefix + name, OnResume(may_change=False)) for name in group.fixed)
    else:
        annotations = {name: parameter.annotation for name, parameter in parameters(owner).items()}
    for name, annotation in annotations.items():
        yield from ((prefix + name, each) for each in getattr(annotation, "__metadata__", ()))
        if section := section_of(annotation):
            yield from _markers(section, f"{prefix}{name}.")


def reject_ineffective(config: Config, agent: Agent, typed: Iterable[str]) -> None:
    """A setting that the user typed must have an effect."""
    needs = declarations(Needs, config)
    for key in typed:
        if key in needs and not needs[key].holds(agent):
            raise UsageError(f"{key} would have no effect here: it needs {needs[key].condition}.")
