"""Searching for better settings: trials, pruning, and a second look at the best on fresh seeds."""

import math
import shutil
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from optuna.trial import Trial

from rlcli.config.job import Job
from rlcli.config.space import Space
from rlcli.config.stored import overridden
from rlcli.config.writing import from_python
from rlcli.console import say
from rlcli.errors import RunError, UsageError
from rlcli.formatting import figure
from rlcli.processes.pool import Call, Pool
from rlcli.processes.shares import Needs, Shares
from rlcli.processes.worker import Worker
from rlcli.settings import Section, dotted
from rlcli.settings.checking import parse
from rlcli.settings.schema import Config
from rlcli.store.files import replace_file
from rlcli.store.folder import FAILURE, RunFolder, writing
from rlcli.sweep.jobs import attempt, check_all, finish
from rlcli.tune.study import Candidate, Study, digest

if TYPE_CHECKING:
    from rlcli.loop.trainer import LogEvent

MARKER = "study.txt"
_STAGES = 5  # a trial can be pruned at the end of each but the first and the last
_FRESH_SEEDS = 1_000_000  # this far past the trials' own
_NOT_LEARNING = ("out", "name", "device", "threads", "trust")  # machines in one study may differ


class Options(Section):
    trials: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 40
    workers: Annotated[int, msgspec.Meta(ge=1, le=1024)] | None = None
    confirm: Annotated[int, msgspec.Meta(ge=1, le=100)] = 3
    seeds: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 3
    prune: bool = True
    space: str | None = None
    storage: str | None = None


@dataclass(frozen=True)
class Finalist:
    name: str
    values: dict[str, Any]  # none for the settings that the search started from
    search_return: float | None
    returns: list[float]  # on the fresh seeds that finished


@dataclass(frozen=True)
class Outcome:
    path: Path
    counts: dict[str, int]
    finalists: list[Finalist]  # the winner first


def tune(job: Job, space: Space, options: Options) -> Outcome:
    """Search `space` around `job`. The same job and space always continue the same study."""
    config = parse(Config, job.config)
    learning = {key: value for key, value in job.config.items() if key not in _NOT_LEARNING}
    name = f"tune_{config.algo['name']}_{config.env.id}_{digest([learning, space])}"
    stem = "".join(c if c.isalnum() or c in "_.-" else "-" for c in config.name or name).strip(".")
    path = Path(config.out).expanduser() if config.out else Path("outputs", stem)
    _require_own(path, name)
    needs = _check(job, space)
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        replace_file(path / MARKER, name.encode())
    study = Study(name, options.storage, path, space, config.seed, options.prune)
    shares = Shares.of(needs, max(options.trials, options.seeds), options.workers)
    say(
        f"Tuning {', '.join(space)} over {options.trials:,} trials of {config.steps:,} steps, "
        f"{shares.slots} at a time, in {path}"
    )
    with closing(Pool(shares, config.device)) as pool:
        try:
            pool.repeat(_Search(job, study, path / "trials", options.trials).run_trial)
            if not (best := study.best(options.confirm)):
                raise RunError(f"No trial finished. Each one's {FAILURE} is in {path / 'trials'}.")
            finalists = _confirm(pool, job, best, path / "confirm", options.seeds)
        except KeyboardInterrupt:
            say("Stopped. The same command continues the study.")
            raise
    return Outcome(path, study.counts(), finalists)


def _require_own(path: Path, name: str) -> None:
    marker = path / MARKER
    with writing(path):
        is_free = marker.read_text("utf-8") == name if marker.exists() else not any(path.glob("*"))
    if not is_free:
        raise UsageError(
            f"{path} holds other files, or a study with other settings or another search space, "
            "and is never overwritten. Choose another out=."
        )


def _check(job: Job, space: Space) -> Needs:
    """Try the start, and then each end of each range, so that a wrong one is refused now."""
    probes = [{}, *({key: value} for key, each in space.items() for value in each.probes())]
    labelled = [
        (" ".join(from_python(values)), Job(overridden(job.config, values), [*job.typed, *values]))
        for values in probes
    ]
    with closing(Worker()) as worker:
        return check_all(worker, labelled)


def _varied(job: Job, values: Mapping[str, Any], seed_offset: int) -> Job:
    seed = int(job.config["seed"]) + seed_offset
    return replace(job, config=dotted.updated(job.config, {**values, "seed": seed}))


def _last_words(path: Path) -> str:
    reason = RunFolder(path).read_failure().rpartition("\n")[2]
    return f"{reason} (see {path / FAILURE})"


@dataclass(frozen=True)
class _Search:
    job: Job
    study: Study
    path: Path
    budget: int

    def run_trial(self, call: Call) -> bool:
        """Return False once there is none left to run."""
        with self.study.next_trial(self.budget) as drawn:
            if drawn is None:
                return False
            trial, candidate = drawn
            job = _varied(self.job, candidate.values, candidate.number)
            path = self.path / candidate.folder_name
            result = attempt(
                partial(call, _train_trial, job, path.absolute(), answer=partial(_judge, trial)),
                path,
            )
            score = result["return_mean"] if result else None
            pruned = result is not None and "pruned" in trial.user_attrs
            self.study.tell(trial, score, pruned)
        for bulky in "checkpoints", "replay":  # only its curves are of use now
            shutil.rmtree(path / bulky, ignore_errors=True)
        if result is None:
            ending = f"failed: {_last_words(path)}"
        elif pruned:
            ending = f"pruned at step {result['steps']:,}"
        else:
            ((_, best),) = self.study.best(1)
            ending = f"return {figure(result['return_mean'])} (best {figure(best)})"
        say(f"[trial {candidate.number}] {ending}  {' '.join(from_python(candidate.values))}")
        return True


def _judge(trial: Trial, stage: int, mean_return: float) -> bool:
    """Whether to prune the trial."""
    (stored,) = (t for t in trial.study.get_trials(deepcopy=False) if t.number == trial.number)
    if stage not in stored.intermediate_values:  # a resumed trial may repeat a stage
        trial.report(mean_return, stage)
    if pruned := trial.should_prune():
        trial.set_user_attr("pruned", True)  # known even if the command is killed before it ends
    return pruned


def _train_trial(job: Job, path: Path, ask: Callable[[int, float], bool]) -> dict[str, Any]:
    """In a worker. Pruning goes by the training episodes, which cost nothing to look at."""
    config = parse(Config, job.config)
    stage_steps = math.ceil(config.steps / _STAGES)
    returns: list[float] = []
    last_stage = 1

    def watch(event: "LogEvent") -> None:
        nonlocal last_stage
        if event.step > stage_steps:
            returns.extend(episode.total_reward for episode in event.episodes)
        if returns and last_stage < (stage := event.step // stage_steps) < _STAGES:
            if ask(stage, fmean(returns)):
                event.stop()
            last_stage = stage
            returns.clear()

    # Trials are compared at the same steps, even if they differ in their number of envs.
    lean = {"log.every": min(config.log.interval(config.steps, num_envs=1), stage_steps)}
    if config.target_return is None:
        lean["eval.every"] = 0
    lean_job = replace(job, config=dotted.updated(job.config, lean))
    return RunFolder(path).read_result() or finish(lean_job, path, None, callbacks=[watch])


def _confirm(
    pool: Pool, job: Job, best: list[tuple[Candidate, float]], path: Path, seeds: int
) -> list[Finalist]:
    """The best of many trials was partly lucky, so the winner is chosen on seeds that none saw."""
    finalists = {c.folder_name: Finalist(f"trial {c.number}", c.values, s, []) for c, s in best}
    finalists = {"start": Finalist("starting settings", {}, None, [])} | finalists
    say(f"Confirming the best {len(best)} and the starting settings on {seeds} fresh seeds.")
    waiting = deque((name, seed) for seed in range(seeds) for name in finalists)

    def run_next(call: Call) -> bool:
        try:
            name, seed = waiting.popleft()
        except IndexError:
            return False
        finalist, run = finalists[name], RunFolder(path / name / str(seed))
        varied = _varied(job, finalist.values, _FRESH_SEEDS + seed)
        result = run.read_result() or attempt(
            partial(call, finish, varied, run.path.absolute(), None), run.path
        )
        if result:
            finalist.returns.append(result["return_mean"])
        ending = f"return {figure(result['return_mean'])}" if result else _last_words(run.path)
        say(f"[{finalist.name}, seed {varied.config['seed']}] {ending}")
        return True

    pool.repeat(run_next)
    if not any(finalist.returns for finalist in finalists.values()):
        raise RunError(f"No confirming run finished. Each one's {FAILURE} is in {path}.")
    # One that failed on a seed loses to any that did not, and a tie goes to the starting settings.
    return sorted(finalists.values(), key=lambda f: (-len(f.returns), -sum(f.returns)))
