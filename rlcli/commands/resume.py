"""Continuing a run in its own folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcli.commands.assemble import algorithm
from rlcli.commands.run import Run
from rlcli.commands.setup import make_plan, set_up
from rlcli.commands.train import reporting_failure, see_through, start_from_weights, store_config
from rlcli.config import dotted
from rlcli.config.stored import overridden
from rlcli.console import say
from rlcli.envs.maker import FACTORY_PREFIX, EnvFactory
from rlcli.errors import UsageError
from rlcli.loop.saver import restore
from rlcli.loop.trainer import Callback, Progress
from rlcli.schema import Config
from rlcli.settings import convert, parse
from rlcli.store import trust
from rlcli.store.checkpoint import Checkpoint, DamagedError
from rlcli.store.folder import RunFolder, writing
from rlcli.store.shelf import Shelf, is_checkpoint

# What may change besides the algorithm's own settings, as whole keys or as groups.
_FREE = (
    *("steps", "device", "threads", "compile", "max_time", "target_return", "callbacks"),
    *("eval", "checkpoint", "log", "env.info_keys", "head.loss_weight", "head.noise"),
)


def resume(
    path: Path,
    overrides: Mapping[str, Any],
    factory: EnvFactory | None = None,
    callbacks: Sequence[Callback] = (),
) -> Run:
    """`overrides` holds dotted settings."""
    overrides = dotted.flatten(overrides)
    trusted = convert(overrides.pop("trust", False), bool, "trust")
    folder = RunFolder(_run_folder(path))
    stored = folder.read_config()
    with folder.locked():
        trust.require(stored, folder.path, trusted)
        settings = _overridden(stored, overrides)
        shelf, with_replay = (
            Shelf(folder.path),
            overrides.get("checkpoint.replay", True) is not False,
        )
        shelf.recover()
        checkpoint, damaged = _newest_sound(shelf, with_replay)
        if checkpoint:
            _require_resumable(checkpoint, settings, "steps" in overrides)
        result = folder.read_result()
        is_as_it_ended = checkpoint and not damaged and settings == checkpoint.policy["config"]
        if result and result["ended_by"] == "steps" and is_as_it_ended:
            say(f"{folder.path} has finished. Pass a larger steps= to train it further.")
            return Run(folder.path, stored, result, factory)

        plan = make_plan(settings, overrides, factory, callbacks)
        with set_up(plan) as setup:
            if checkpoint:
                say(f"Resuming from step {checkpoint.policy['step']:,}.")
                progress = Progress(
                    **restore(setup.learner, checkpoint, plan.config.seed, with_replay)
                )
            else:
                say("The run has no checkpoint yet, so it starts from the beginning.")
                start_from_weights(plan)
                setup.learner.collector.begin(plan.config.seed)
                progress = Progress()
            if plan.config.steps != stored["steps"] and plan.agent.follows_budget:
                say(
                    f"Schedules now run over {setup.learner.budget:,} steps, as if that had always been the budget."
                )
            with writing(folder.path):
                for broken in damaged:
                    shelf.set_aside(broken)
                store_config(folder, setup)
            with reporting_failure(folder):
                return Run(
                    folder.path, setup.settled, see_through(setup, folder, progress), factory
                )


def _run_folder(path: Path) -> Path:
    path = path.expanduser()
    if not is_checkpoint(path):
        return path
    run_path = Checkpoint(path).run_path
    if path.resolve() not in [c.path for c in Shelf(run_path).newest_first()[:1]]:
        raise UsageError(
            f"{path} is not the run's latest checkpoint, and resuming there would discard what came "
            f"after. Resume {run_path}, or start a new run from it with rlcli train init_from={path}"
        )
    return run_path


def _overridden(stored: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    overrides = {"env.id" if key == "env" else key: value for key, value in overrides.items()}
    for group in {"algo", "head", "encoder"} & overrides.keys():
        raise _refusal(group)
    settings = overridden(stored, overrides)
    _require_free(stored, settings)
    return settings


def _require_free(before: dict[str, Any], after: dict[str, Any]) -> None:
    fixed = (*algorithm(parse(Config, after))[0].Settings.fixed, "name", "_target_")
    for key in dotted.changes(before, after):
        group, _, rest = key.partition(".")
        is_free = (
            key in _FREE or group in _FREE or (group == "algo" and rest.split(".")[0] not in fixed)
        )
        if not is_free and not (key == "env.id" and before["env"]["id"].startswith(FACTORY_PREFIX)):
            raise _refusal(key)


def _refusal(key: str) -> UsageError:
    return UsageError(
        f"{key} cannot change when a run resumes. Start a new run instead; "
        "init_from=RUN carries over the weights if the networks stay the same."
    )


def _newest_sound(shelf: Shelf, with_replay: bool) -> tuple[Checkpoint | None, list[Checkpoint]]:
    """The checkpoint to resume from, and the damaged ones that came after it."""
    damaged = []
    for checkpoint in shelf.newest_first():
        try:
            checkpoint.verify(with_replay)
        except DamagedError as error:
            say(str(error))
            damaged.append(checkpoint)
        else:
            return checkpoint, damaged
    if damaged:
        raise UsageError(
            f"Every checkpoint in {shelf.folder} is damaged. If only the replay buffer is, "
            "checkpoint.replay=false resumes without it."
        )
    return None, []


def _require_resumable(checkpoint: Checkpoint, settings: dict[str, Any], new_budget: bool) -> None:
    _require_free(checkpoint.policy["config"], settings)  # config.yaml may have been edited
    step = checkpoint.policy["step"]
    if new_budget and parse(Config, settings).steps < min(
        step, checkpoint.policy["config"]["steps"]
    ):
        raise UsageError(f"steps={settings['steps']} is behind the run, which is at step {step:,}.")
