"""Training a new run, and taking any run to its end."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from rlcli import store
from rlcli.config.job import Job
from rlcli.config.presets import WHEN, conditional
from rlcli.config.writing import written
from rlcli.console import say, stopwatch
from rlcli.engine.rng import fork_rng
from rlcli.envs import spare
from rlcli.envs.maker import EnvFactory
from rlcli.errors import RunError
from rlcli.formatting import counted
from rlcli.loop import trainer
from rlcli.loop.events import Events, Progress
from rlcli.loop.hints import Advisor
from rlcli.loop.learner import Learner
from rlcli.loop.logger import Callback, Logger, hooks_of
from rlcli.paths import for_shell, user_path
from rlcli.placement import on_host
from rlcli.run.baseline import compare
from rlcli.run.checkpointer import Checkpointer
from rlcli.run.evaluation import Evaluation, Evaluator
from rlcli.run.players import FunctionPlayer
from rlcli.run.result import Run
from rlcli.run.setup import Plan, Setup, make_plan, set_up, start_from_weights
from rlcli.settings.schema import Config
from rlcli.spaces import Spaces
from rlcli.store import trust
from rlcli.store.files import write_json
from rlcli.store.folder import FAILURE, RESULT, RunFolder, new_folder, writing
from rlcli.store.manager import CheckpointManager
from rlcli.store.writers import Writer, open_writers
from rlcli.trackers import tracking


@spare.reusing()
def train(job: Job, factory: EnvFactory | None = None, callbacks: Sequence[Callback] = ()) -> Run:
    launch_folder = Path.cwd()  # which an env may leave as it is made
    plan = check(job, factory, callbacks)
    config = plan.config
    if config.preset and "config_from" not in job.typed:
        values = {k: v for k, v in job.preset_changes.items() if not k.startswith(WHEN)}
        values |= conditional(job.config, plan.agent.blueprint.spaces.traits)
        changes = " ".join(f"{key}={written(value)}" for key, value in values.items())
        say(f"Preset {config.preset} (preset=none leaves it out): {changes}")
    with set_up(plan) as setup, ExitStack() as stack:
        with chdir(launch_folder):
            folder = _folder_for(config)
            stack.enter_context(folder.locked())
            folder.require_unused()
            with writing(folder.path):
                store_config(folder, setup)
                folder.write_origin(plan.code)
        with reporting_failure(folder):
            setup.source.reset(config.seed)
            checkpointer = Checkpointer(setup, folder.path.absolute())
            result = run_to_end(setup, folder, checkpointer, Progress())
    return Run(folder.path, setup.settled, result, factory, callbacks)


def _folder_for(config: Config) -> RunFolder:
    if config.out:
        return RunFolder(user_path(config.out))
    label = config.name or f"{config.algo['name']}_{config.env.id}"
    return RunFolder(new_folder(label, dated=not config.name))


def check(job: Job, factory: EnvFactory | None = None, callbacks: Sequence[Callback] = ()) -> Plan:
    """All the checks of a new run that need no folder and no training envs."""
    if out := job.config["out"]:
        RunFolder(user_path(out)).require_unused()
    return start_from_weights(make_plan(job.config, job.typed, factory, callbacks), job.typed)


def store_config(folder: RunFolder, setup: Setup) -> None:
    trust.remember(setup.settled, folder.path)
    folder.write_config(setup.settled)


@contextmanager
def reporting_failure(folder: RunFolder) -> Iterator[None]:
    """Leave word of an error in the folder, and tell the user how to carry on."""
    resume = f"rlcli resume {for_shell(folder.path)}"
    try:
        yield
    except KeyboardInterrupt:
        say(f"Stopped. Continue with: {resume}")
        raise
    except Exception as error:
        with suppress(OSError):
            folder.write_failure(traceback.format_exc())
        if isinstance(error, OSError) and _is_from_store(error):
            raise RunError(
                f"Cannot write to {folder.path}: {error.strerror}. Earlier checkpoints are sound. "
                f"Once that is fixed, continue with: {resume}"
            ) from error
        if CheckpointManager(folder.path).newest_first():
            say(f"The run has failed. To continue from its last checkpoint: {resume}")
        raise


def _is_from_store(error: OSError) -> bool:
    """Whether the file at fault is the run's, and not the env's. A failed write names no file."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_globals.get("__package__") == store.__name__ for frame in frames)


def run_to_end(
    setup: Setup, folder: RunFolder, checkpointer: Checkpointer, progress: Progress
) -> dict[str, Any]:
    """Train from wherever `setup` stands, and write and return the result."""
    plan, config, learner, settled = setup.plan, setup.plan.config, setup.learner, setup.settled
    say(
        f"Training {settled['algo']['name']} on {plan.maker.name} for {learner.budget:,} steps "
        f"({plan.device}, {counted(settled['threads'], 'thread')}) in {folder.path}"
    )
    _report_inputs(plan.agent.blueprint.spaces)
    if config.steps and not learner.planned_updates:
        say("Nothing will be learned, since the run ends before its first update. Raise steps.")
    _try_baseline(setup)
    home = folder.path.absolute()  # an env may change the working folder
    (home / FAILURE).unlink(missing_ok=True)
    if setup.compiled:
        with stopwatch("Compiling"):
            learner.backend.accelerate()
    if learner.imitation and not learner.imitation.is_cloned:
        with stopwatch("Cloning"):
            updates = learner.imitation.clone()
        say(f"Cloned the demonstrations in {counted(updates, 'update')}.")
        learner.imitation.pace(0, learner.planned_updates)
        progress.evaluated_at = progress.scored_at = -1  # so that the clone is scored, at step 0
    writers = open_writers(home, setup.source.steps, progress.log_sizes, settled)
    with tracking(config.log.trackers, home) as trackers:
        result = _train(setup, home, checkpointer, progress, [*writers, trackers])
        for text in result["hints"].values():
            say(f"Hint: {text.replace('RUN', for_shell(folder.path))}")
    return result


def _train(
    setup: Setup, home: Path, checkpointer: Checkpointer, progress: Progress, writers: list[Writer]
) -> dict[str, Any]:
    plan, config, learner = setup.plan, setup.plan.config, setup.learner
    advisor = Advisor(config, learner, progress.trend, progress.hints_told)
    evaluator = Evaluator(plan.agent, plan.eval_maker, config.eval, config.seed, plan.baseline)
    with closing(evaluator):
        hooks = {
            name: evaluator.following([x[name] for x in map(hooks_of, plan.callbacks) if name in x])
            for name in ("log", "eval", "end")
        }
        logger = Logger(learner, progress, writers, hooks, advisor, home, setup.settled)
        events = Events(config, learner, progress, logger, checkpointer, evaluator)
        with closing(logger), closing(events):
            evaluation = trainer.train(learner, events)
    result = _result(learner, progress, evaluation) | {"hints": advisor.conclude(progress.ended_by)}
    if plan.baseline and evaluation.baseline_returns:
        result |= compare(plan.baseline.name, evaluation.returns, evaluation.baseline_returns)
    write_json(home / RESULT, result)
    try:
        logger.announce_end(evaluation, result)
    except BaseException:
        (home / RESULT).unlink()  # so that a resume calls the callbacks again
        raise
    return result


def _result(learner: Learner, progress: Progress, evaluation: Evaluation) -> dict[str, Any]:
    return {
        "steps": learner.source.steps,
        "updates": learner.updates,
        "train_seconds": progress.train_seconds,
        "backend": learner.backend.name,
        "ended_by": progress.ended_by,
        "return_mean": evaluation.return_mean,
        "return_std": float(np.std(evaluation.returns)),
        "eval_episodes": len(evaluation.episodes),
        "eval_cut_short": evaluation.cut_short,
        "info": evaluation.info,
    }


def _try_baseline(setup: Setup) -> None:
    """On one observation now, so that a slip in a function does not wait for an evaluation."""
    if isinstance(baseline := setup.plan.baseline, FunctionPlayer):
        frames = on_host({name: stack[:, -1] for name, stack in setup.source.history.obs.items()})
        with fork_rng(setup.plan.device):
            baseline.choose(frames, 0)


def _report_inputs(spaces: Spaces) -> None:
    for part in spaces.observation_parts:
        if (layout := spaces.layout(part)) != "flat":
            say(f"{part.name} {part.shape} is an image, {layout} (env.image_layout changes that).")
    if spaces.masked:
        say("The env's action masks are in use.")
