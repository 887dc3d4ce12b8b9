"""A baseline: another policy, scored on the same episodes so that the two can be paired."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from rlcli.envs.maker import EnvMaker
from rlcli.errors import UsageError
from rlcli.policy import Policy
from rlcli.run.load import load_agent
from rlcli.run.players import Player, PolicyPlayer, names_a_run, scripted_player
from rlcli.spaces import Spaces
from rlcli.store.manager import find_checkpoint


def open_baseline(name: str, spaces: Spaces, maker: EnvMaker, trust: bool) -> Player:
    """A run's player is named by its very checkpoint, since a run's latest moves on."""
    if not names_a_run(name):
        return scripted_player(name, spaces, "baseline")
    try:
        checkpoint = find_checkpoint(name, trust=trust)
        policy = Policy(load_agent(checkpoint, trust))
        policy.spaces.require_fit(spaces, maker.name)
    except UsageError as error:
        raise UsageError(
            f"baseline={name}: {error} A baseline is a run, random or module:function."
        ) from None
    return PolicyPlayer(str(checkpoint.path.absolute()), policy)


def compare(name: str, returns: Sequence[float], baseline: Sequence[float]) -> dict[str, Any]:
    """The two lists hold the same episodes, so whatever luck they share drops out."""
    differences = [ours - theirs for ours, theirs in zip(returns, baseline, strict=True)]
    return {
        "baseline": name,
        "baseline_return": fmean(baseline),
        "baseline_difference": fmean(differences),
        "baseline_difference_ci95": confidence_interval(differences),
    }


def confidence_interval(values: list[float]) -> list[float] | None:
    """Student's 95% interval for the mean. One value gives none."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit

    half_width = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return [fmean(values) - half_width, fmean(values) + half_width]
