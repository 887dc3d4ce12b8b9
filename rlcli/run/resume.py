"""Continuing a run in its own folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlcli.config.stored import overridden, with_ids
from rlcli.console import say
from rlcli.envs.maker import FACTORY_PREFIX, EnvFactory
from rlcli.errors import UsageError
from rlcli.loop.trainer import Callback, Progress
from rlcli.run.build import algorithm, completed
from rlcli.run.checkpointer import restore
from rlcli.run.result import Run
from rlcli.run.setup import Setup, make_plan, set_up
from rlcli.run.train import reporting_failure, run_to_end, start_from_weights, store_config
from rlcli.settings import TARGET, dotted
from rlcli.settings.checking import convert, parse
from rlcli.settings.schema import Config
from rlcli.store import trust
from rlcli.store.checkpoint import Checkpoint, DamagedError
from rlcli.store.folder import RESULT, RunFolder, writing
from rlcli.store.manager import CheckpointManager, is_checkpoint

# What may change besides the algorithm's own settings, as whole keys or as groups.
_FREE = (
    *("steps", "device", "threads", "compile", "max_time", "target_return", "callbacks"),
    *("eval", "checkpoint", "log", "env.info_keys", "env.restore"),
    *("head.loss_weight", "head.noise"),
)
_WAYS_ON = {
    "steps": "Pass a larger steps= to train it further.",
    "target_return": "Pass a higher target_return=, or null, to train it further.",
}


class _Start(NamedTuple):
    checkpoint: Checkpoint | None  # None before the run's first
    with_replay: bool
    damaged: list[Checkpoint]  # those that came after it


def resume(
    path: Path,
    overrides: Mapping[str, Any],
    factory: EnvFactory | None = None,
    callbacks: Sequence[Callback] = (),
) -> Run:
    """`overrides` holds dotted settings. Nothing in the folder changes until all have passed."""
    overrides = with_ids(dotted.flatten(overrides))
    trusted = convert(overrides.pop("trust", False), bool, "trust")
    wants_replay = convert(overrides.get("checkpoint.replay", True), bool, "checkpoint.replay")
    folder = RunFolder(_run_folder(path))
    folder.read_config()  # or else the lock would be left in a folder that is no run
    with folder.locked():
        manager = CheckpointManager(folder.path.absolute())  # an env may change the working folder
        with writing(folder.path):
            manager.recover()
        start = _find_start(manager, wants_replay)
        stored = _opened(folder.read_config(), folder, trusted)
        settings = changed(stored, overrides)
        saved = stored
        if start.checkpoint:
            saved = _opened(start.checkpoint.policy["config"], folder, trusted)
            _require_free(saved, settings)  # config.yaml may have been edited
            _require_ahead(settings["steps"], saved["steps"], start.checkpoint.policy["step"])
        changes, result = dotted.changes(saved, settings), folder.read_result()
        way_on = _WAYS_ON.get(result.get("ended_by", "")) if result else None
        if result and way_on and not changes and not start.damaged:
            say(f"{folder.path} has finished. {way_on}")
            return Run(folder.path, stored, result, factory)
        if result and not start.checkpoint:
            raise UsageError(
                f"{folder.path} has finished, and has no checkpoint left to go on from. To train "
                f"it again in a new folder: rlcli train config_from={folder.path}"
            )

        plan = make_plan(settings, overrides, factory, callbacks)
        with set_up(plan if start.checkpoint else start_from_weights(plan)) as setup:
            progress = _go_to(start, setup)
            _reopen(progress, changes, is_new_spell=bool(result) or "max_time" in overrides)
            if "steps" in changes and start.checkpoint and plan.agent.follows_budget:
                budget = setup.learner.budget
                say(f"Schedules now run over {budget:,} steps, as if that had always been so.")
            with writing(folder.path):
                folder.note_resume(setup.learner.collector.steps, dotted.changes(stored, settings))
                (folder.path / RESULT).unlink(missing_ok=True)
                for broken in start.damaged:
                    manager.set_aside(broken)
                store_config(folder, setup)
            with reporting_failure(folder):
                result = run_to_end(setup, folder, progress)
    return Run(folder.path, setup.settled, result, factory)


def _run_folder(path: Path) -> Path:
    path = path.expanduser()
    if not is_checkpoint(path):
        return path
    run_path = Checkpoint(path).run_path
    if path.resolve() not in [c.path for c in CheckpointManager(run_path).newest_first()[:1]]:
        raise UsageError(
            f"{path} is not its run's latest checkpoint, and resuming there would discard what "
            f"came after. Resume the run's folder, or start a new run with init_from={path}"
        )
    return run_path


def _find_start(manager: CheckpointManager, wants_replay: bool) -> _Start:
    """The newest sound checkpoint. Its replay buffer is used if that is sound, wanted or not."""
    damaged: list[Checkpoint] = []
    for checkpoint in manager.newest_first():
        for with_replay in (True,) if wants_replay else (True, False):
            try:
                checkpoint.verify(with_replay)
            except DamagedError as error:
                problem = str(error)
            else:
                return _Start(checkpoint, with_replay, damaged)
        say(problem)
        damaged.append(checkpoint)
    if damaged:
        raise UsageError(
            f"Every checkpoint in {manager.folder} is damaged. If only the replay buffer is, "
            "checkpoint.replay=false resumes without it."
        )
    return _Start(None, False, [])


def _opened(stored: dict[str, Any], folder: RunFolder, trusted: bool) -> dict[str, Any]:
    trust.require(stored, folder.path, trusted)
    return completed(stored)


def changed(stored: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A trusted config with `overrides` on top, provided that a resumed run can take them."""
    for key in overrides:
        if key.removesuffix(f".{TARGET}") in trust.NETWORK_KEYS:
            raise _refusal(key)
    settings = completed(overridden(stored, with_ids(overrides)))
    _require_free(completed(stored), settings)
    return settings


def _require_free(before: dict[str, Any], after: dict[str, Any]) -> None:
    fixed = (*algorithm(parse(Config, before))[0].Settings.fixed, "name", TARGET)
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


def _require_ahead(steps: int, earlier_steps: int, step: int) -> None:
    """A run may stand past its own `steps`, since those are rounded up."""
    if steps < min(step, earlier_steps):
        raise UsageError(f"steps={steps} is behind the run, which is at step {step:,}.")


def _go_to(start: _Start, setup: Setup) -> Progress:
    seed = setup.plan.config.seed
    if start.checkpoint is None:
        say("The run has no checkpoint yet, so it starts from the beginning.")
        setup.learner.collector.begin(seed)
        return Progress()
    say(f"Resuming from step {start.checkpoint.policy['step']:,}.")
    return Progress(**restore(setup.learner, start.checkpoint, seed, start.with_replay))


def _reopen(progress: Progress, changes: Mapping[str, Any], is_new_spell: bool) -> None:
    """Take back the run's end, unless its cause still holds. A new spell has all of max_time."""
    if is_new_spell or "max_time" in changes:
        progress.spent_seconds = 0.0
    if progress.ended_by == "target_return" and "target_return" not in changes:
        say(f"The run has reached its target. {_WAYS_ON['target_return']}")
    elif progress.ended_by not in ("max_time", "callback") or is_new_spell or changes:
        progress.ended_by = None
