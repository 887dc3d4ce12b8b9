"""Settings that a stored config may lack, each with the value that does what its release did.

With these, old and new runs of equal settings share a report's group, and a study keeps its name.
"""

from typing import Any

from rlcli.settings.schema import ImitationSettings

ADDED: dict[str, Any] = {
    "baseline": None,
    "demos": None,
    "env.critic_only": None,
    "algo.unit_weights": False,
    "algo.residual": False,
    "algo.critic_bins": None,
    "algo.max_return": None,
    "algo.noise_hold": 1,
    "algo.image_shift": 0,
    "algo.update_every": 1,
    "algo.overlap": False,
    "algo.n_step_lambda": 1.0,
    "algo.n_step_fade": None,
    "algo.entropy_per_action": -1.0,
    "algo.hindsight": False,
    "algo.hindsight_goals": "future",
    "algo.hindsight_fraction": 0.8,
    **{f"imitation.{name}": value for name, value in vars(ImitationSettings()).items()},
}


def without_added(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """`config` as an earlier release would have held it, as far as one could."""
    kept = {}
    for name, value in config.items():
        key = f"{prefix}{name}"
        if value and isinstance(value, dict):
            if rest := without_added(value, f"{key}."):
                kept[name] = rest
        elif key not in ADDED or value != ADDED[key]:
            kept[name] = value
    return kept
