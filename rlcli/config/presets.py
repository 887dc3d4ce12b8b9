"""How a preset gives way to the user's settings, and adapts to the env in its `when` section."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from rlcli.errors import UsageError
from rlcli.settings import TARGET, dotted

GENERAL, WHEN = "general", "when"
_CONDITION = re.compile(r"(images|continuous|discrete|num_envs|demos)(>=\d+)?")
_CONDITIONAL_GROUPS = ("algo", "head", "encoder")  # the env's settings are needed to see the env

# What a user's setting turns off in a preset, since it would undo or spoil that setting.
_TURNS_OFF: dict[str, dict[str, Any]] = {
    "algo.hidden": {"algo.actor_hidden": None, "algo.critic_hidden": None},
    "algo.lr": {"algo.critic_lr": None},
    "algo.layer_norm": {"algo.critic_layer_norm": False},
    "algo.layer_norm=false": {"algo.unit_weights": False},
    "algo.n_step": {"algo.n_step_lambda": 1.0, "algo.n_step_fade": None},
    "algo.n_step_lambda": {"algo.n_step_fade": None},
    "algo.max_return=null": {"algo.critic_bins": None},
    "env.normalize_reward=false": {"algo.critic_bins": None, "algo.max_return": None},
    "algo.epsilon_hold": {"algo.noise_hold": 1},
    "head.smoothing": {"algo.noise_hold": 1},
}


def overruled(
    config: Mapping[str, Any], from_preset: Collection[str], chosen: Collection[str]
) -> dict[str, Any]:
    """`config`, less whatever its preset set that works against the user's `chosen` keys."""
    values = dotted.flatten(config)
    words = [*chosen, *(f"{key}={json.dumps(values.get(key), default=repr)}" for key in chosen)]
    off = {key: value for word in words for key, value in _TURNS_OFF.get(word, {}).items()}
    off = {key: value for key, value in off.items() if key not in chosen}
    result = dotted.updated(config, {k: v for k, v in off.items() if k in from_preset})
    for condition, settings in _sections(config).items():
        kept = {k: v for k, v in settings.items() if k not in chosen and k not in off}
        result[WHEN][condition] = dotted.updated({}, kept)
    return result


def conditional(config: Mapping[str, Any], traits: Mapping[str, int]) -> dict[str, Any]:
    """The settings under `when` that apply to an env with these traits. Later ones win."""
    counts = {**traits, "num_envs": config["env"]["num_envs"], "demos": bool(config.get("demos"))}
    found: dict[str, Any] = {}
    for condition, settings in _sections(config).items():
        name, _, least = condition.partition(">=")
        if counts[name] >= int(least or 1):
            found |= settings
    # A head of the user's own would not know the stock heads' settings.
    is_stock = re.match(r"auto$|rlcli\.", str(config["head"].get(TARGET)))
    return {key: value for key, value in found.items() if is_stock or not key.startswith("head.")}


def _sections(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    sections = config.get(WHEN) or {}
    if not isinstance(sections, dict) or not all(isinstance(x, dict) for x in sections.values()):
        raise UsageError("when must map each condition to a group of settings.")
    for condition, settings in sections.items():
        if not _CONDITION.fullmatch(str(condition)):
            raise UsageError(
                f"when.{condition} is not demos, images, continuous, discrete or num_envs "
                "(with any >=N)."
            )
        for group in settings.keys() - _CONDITIONAL_GROUPS:
            raise UsageError(f"when.{condition} can set algo, head and encoder, but not {group}.")
    return {condition: dotted.flatten(settings) for condition, settings in sections.items()}
