"""Starting a run from another's weights."""

from collections.abc import Collection
from dataclasses import asdict, fields, replace
from typing import Any

from rlcli.console import say
from rlcli.engine.weights import load_weights, split_state
from rlcli.errors import UsageError
from rlcli.run import migration
from rlcli.run.build import declarations
from rlcli.run.setup import Plan
from rlcli.settings import Initializes, dotted
from rlcli.settings.recipe import Recipe
from rlcli.store.manager import find_checkpoint

# These change what weights mean without changing their shapes.
_UNSEEN_IN_WEIGHTS = ("algo.activation", "head._target_", "head.output_activation", "head.squash")


def start_from_weights(plan: Plan, typed: Collection[str] = ()) -> Plan:
    """Load `init_from`. Nothing that the other run names is imported, so it needs no trust."""
    if not (source := plan.config.init_from):
        return plan
    try:
        checkpoint = find_checkpoint(source, trust=plan.config.trust)
        theirs = dotted.flatten(checkpoint.policy["config"])
    except UsageError as error:
        raise UsageError(f"init_from={source}: {error}") from None
    ours = dotted.flatten(asdict(plan.config))
    chosen = _chosen_initial_values(plan, typed, ours, theirs)
    fresh = {
        name: weight
        for name, weight in split_state(plan.agent)[0].items()
        if name.endswith(tuple(chosen.values()))
    }
    try:
        load_weights(plan.agent, migration.weights(checkpoint, plan.agent) | fresh)
    except UsageError as error:
        raise UsageError(f"init_from={source}: {error} Give this run the same networks.") from None
    for key in _UNSEEN_IN_WEIGHTS:
        if key in ours and key in theirs and str(ours[key]).lower() != str(theirs[key]).lower():
            say(f"init_from was trained with {key}={theirs[key]}, and this run has {ours[key]}.")
    path = str(checkpoint.path.absolute())  # the very checkpoint, since a run's latest moves on
    config = replace(plan.config, init_from=path, reinitialized=list(chosen) or None)
    return replace(plan, config=config)


def _chosen_initial_values(
    plan: Plan, typed: Collection[str], ours: dict[str, Any], theirs: dict[str, Any]
) -> dict[str, str]:
    """The settings that beat the weights, each with the end of the names of those that it sets."""
    head = Recipe({"_target_": plan.config.head["_target_"]}, "head").defaults()
    algo = {field.name: field.default for field in fields(plan.agent.settings)}
    defaults, chosen = dotted.flatten({"head": head, "algo": algo}), {}
    for key, marker in declarations(Initializes, plan.config).items():
        differs = ours.get(key) != theirs.get(key)
        is_from_a_file = differs and ours.get(key) != defaults.get(key)
        if marker.suffix and (
            key in {*typed, *(plan.config.reinitialized or ())} or is_from_a_file
        ):
            chosen[key] = marker.suffix
        elif differs and key in typed:
            raise UsageError(f"{key} would have no effect here: init_from= gives those weights.")
    return chosen
