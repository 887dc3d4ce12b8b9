"""Continuing a run in its own folder."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from rlcli.config.stored import overridden, with_ids
from rlcli.console import say
from rlcli.envs import spare
from rlcli.envs.maker import FACTORY_PREFIX, EnvFactory
from rlcli.errors import UsageError
from rlcli.loop.events import Progress
from rlcli.loop.logger import Callback
from rlcli.loop.trend import Trend
from rlcli.paths import user_path
from rlcli.run.build import completed, declarations
from rlcli.run.checkpointer import Checkpointer
from rlcli.run.result import Run
from rlcli.run.setup import Setup, make_plan, set_up, start_from_weights
from rlcli.run.train import reporting_failure, run_to_end, store_config
from rlcli.settings import TARGET, OnResume, dotted
from rlcli.settings.checking import convert, parse
from rlcli.settings.schema import Config
from rlcli.store import trust
from rlcli.store.checkpoint import Checkpoint, DamagedError
from rlcli.store.fingerprint import edited
from rlcli.store.folder import RESULT, RunFolder, writing
from rlcli.store.manager import CheckpointManager, find_checkpoint, is_checkpoint
from rlcli.trackers import tracking

_HOW_TO_CONTINUE = {
    "steps": "Pass a larger steps= to train it further.",
    "target_return": "Pass a higher target_return=, or null, to train it further.",
}


class _Start(NamedTuple):
    checkpoint: Checkpoint | None  # None before the run's first
    with_replay: bool
    damaged: list[Checkpoint]  # those that came after it


@spare.reusing()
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
    folder = RunFolder(_run_folder(path, trusted))
    folder.read_config()  # or else the lock would be left in a folder that is no run
    with folder.locked():
        run_path = folder.path.absolute()  # an env may change the working folder
        manager = CheckpointManager(run_path)
        with writing(folder.path):
            manager.recover(trusted)
        start = _find_start(manager, wants_replay)
        stored = saved = _opened(folder.read_config(), folder, trusted)
        settings = changed(stored, overrides)
        if start.checkpoint:
            saved = _opened(start.checkpoint.policy["config"], folder, trusted)
            _require_changeable(saved, settings)  # config.yaml may have been edited
            _require_ahead(settings["steps"], saved["steps"], start.checkpoint.policy["step"])
        changes, result = dotted.changes(saved, settings), folder.read_result()
        hint = _HOW_TO_CONTINUE.get(result.get("ended_by", "")) if result else None
        if result and hint and not changes and not start.damaged:
            with tracking(stored["log"]["trackers"], run_path):  # which may have been down
                say(f"{folder.path} has finished. {hint}")
            return Run(folder.path, stored, result, factory, callbacks)
        if result and not start.checkpoint:
            raise UsageError(
                f"{folder.path} has finished, and has no checkpoint left to go on from. To train "
                f"it again in a new folder: rlcli train config_from={folder.path}"
            )

        if not start.checkpoint:
            trust.require_for_weights(folder.read_config(), folder.path, trusted)

        plan = make_plan(settings, overrides, factory, callbacks, resumed=True, trusted=trusted)
        edits = edited(folder.read_starts()[-1].code, plan.code)
        with set_up(plan if start.checkpoint else start_from_weights(plan)) as setup:
            checkpointer = Checkpointer(setup, run_path)
            progress = _go_to(start, setup, checkpointer)
            _reopen(progress, changes, restarts_clock=bool(result) or "max_time" in overrides)
            if "steps" in changes and start.checkpoint and setup.learner.follows_budget:
                budget = setup.learner.budget
                say(f"Schedules now run over {budget:,} steps, as if that had always been so.")
            with writing(folder.path):
                if edits:
                    say(
                        f"The code has changed since the run last trained ({', '.join(edits)}), so "
                        "the next evaluation becomes the best. The earlier best is set aside."
                    )
                    manager.reset_best()
                    progress.trend = Trend()  # returns may be in other units now
                folder.record_resume(setup.source.steps, saved, settings, plan.code)
                (folder.path / RESULT).unlink(missing_ok=True)
                for broken in start.damaged:
                    manager.set_aside(broken)
                store_config(folder, setup)
            with reporting_failure(folder):
                result = run_to_end(setup, folder, checkpointer, progress)
    return Run(folder.path, setup.settled, result, factory, callbacks)


def _run_folder(path: Path, trusted: bool) -> Path:
    path = user_path(path)
    if not is_checkpoint(path):
        return path
    run_path = find_checkpoint(path, trust=trusted).run_path
    checkpoints = CheckpointManager(run_path).newest_first()
    if not checkpoints or checkpoints[0].path.resolve() != path.resolve():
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
    _require_changeable(completed(stored), settings)
    return settings


def _require_changeable(before: dict[str, Any], after: dict[str, Any]) -> None:
    rules = declarations(OnResume, parse(Config, before))
    rules |= dict.fromkeys(("algo.name", f"algo.{TARGET}"), OnResume(may_change=False))
    if bool(before["demos"]) != bool(after["demos"]):  # they may move, but not come or go
        raise _refusal("demos")
    for key in dotted.changes(before, after):
        groups = accumulate(key.split("."), "{}.{}".format)
        innermost = [rules[group] for group in groups if group in rules][-1:]
        is_factory = key == "env.id" and before["env"]["id"].startswith(FACTORY_PREFIX)
        if not (is_factory or all(rule.may_change for rule in innermost)):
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


def _go_to(start: _Start, setup: Setup, checkpointer: Checkpointer) -> Progress:
    if start.checkpoint is None:
        say("The run has no checkpoint yet, so it starts from the beginning.")
        setup.source.reset(setup.plan.config.seed)
        return Progress()
    say(f"Resuming from step {start.checkpoint.policy['step']:,}.")
    return Progress(**checkpointer.restore(start.checkpoint, start.with_replay))


def _reopen(progress: Progress, changes: Mapping[str, Any], restarts_clock: bool) -> None:
    """Undo the run's end, unless its cause still holds, and restart the max_time clock if asked."""
    if restarts_clock or "max_time" in changes:
        progress.spent_seconds = 0.0
    if progress.ended_by == "target_return" and "target_return" not in changes:
        say(f"The run has reached its target. {_HOW_TO_CONTINUE['target_return']}")
    elif progress.ended_by not in ("max_time", "callback") or restarts_clock or changes:
        progress.ended_by = None
