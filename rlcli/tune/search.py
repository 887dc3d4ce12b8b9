"""Searching for better settings: the trials, the best of them on fresh seeds, and the preset."""

import itertools
import re
import shutil
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import msgspec
import yaml
from optuna.trial import TrialState

from rlcli.config.job import Job
from rlcli.config.space import Space
from rlcli.config.writing import from_python
from rlcli.console import say
from rlcli.errors import Interrupted, RunError, UsageError
from rlcli.formatting import figure
from rlcli.jobs.needs import allocate, check_all
from rlcli.jobs.pool import Pool, record_failure
from rlcli.jobs.worker import finish
from rlcli.paths import user_path
from rlcli.settings import Section, dotted
from rlcli.settings.added import without_added
from rlcli.settings.checking import parse
from rlcli.settings.schema import Config
from rlcli.store import trust
from rlcli.store.files import read_file, replace_file
from rlcli.store.fingerprint import fingerprint
from rlcli.store.folder import FAILURE, writing
from rlcli.store.sweep import require_plain_below
from rlcli.tune.study import START, Candidate, Study, digest
from rlcli.tune.trial import train_trial
from rlcli.user_modules import add_working_folder

MARKER, PRESET = "study.txt", "tuned"
_FRESH_SEEDS = 1_000_000  # this far past the trials' own
_FAILURES_ALIKE = 5  # that stop a study in which no trial has finished
_NOT_LEARNING = ("out", "name", "device", "threads", "trust")  # machines in one study may differ
OF_ONE_RUN = (*_NOT_LEARNING, "seed", "preset", "log.trackers")  # never searched, nor in a preset
_TRY_AGAIN = "Once the cause is fixed, the same command tries them again."


class Options(Section):
    trials: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 40
    workers: Annotated[int, msgspec.Meta(ge=1, le=1024)] | None = None
    confirm: Annotated[int, msgspec.Meta(ge=1, le=100)] = 3
    seeds: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 3
    prune: bool = True
    space: str | None = None
    storage: str | None = None


def study_name(job: Job, space: Space) -> str:
    """The same job and space always continue the same study, so releases must agree on this."""
    if job.config["eval"]["every"] == "auto":  # whose place 25,000 once had
        job = replace(job, config=dotted.updated(job.config, {"eval.every": 25_000}))
    learning = {key: value for key, value in job.config.items() if key not in _NOT_LEARNING}
    learning = without_added(learning)
    learning["log"] = {key: value for key, value in learning["log"].items() if key != "trackers"}
    return f"tune_{learning['algo']['name']}_{learning['env']['id']}_{digest([learning, space])}"


def tune(job: Job, space: Space, options: Options) -> tuple[Path, dict[str, int], list[Candidate]]:
    """Search around `job`. Return the folder, the trials' counts and the ranked finalists."""
    config, name = parse(Config, job.config), study_name(job, space)
    stem = re.sub(r"[^\w.-]", "-", config.name or name).strip(".")
    path = user_path(config.out) if config.out else Path("outputs", stem)
    _require_own(path, name)
    # The start, and then each end of each range, so that a wrong one is refused now.
    probes = [{}, *({key: value} for key, each in space.items() for value in each.probes())]
    jobs = [job.with_values(values) for values in probes]
    with closing(Pool()) as pool:
        needs = check_all(pool, zip(map(_as_typed, probes), jobs, strict=True))
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        replace_file(path / MARKER, name.encode())
    add_working_folder(named := {name for each in jobs for name in trust.imports(each.config)})
    code = digest(fingerprint({}, *named))
    study = Study(name, code, options.storage, path, space, options.prune)
    slots = allocate(needs, max(options.trials, options.seeds), options.workers)
    say(
        f"Tuning {', '.join(space)} over {options.trials:,} trials of {config.steps:,} steps, "
        f"{len(slots)} at a time, in {path}"
    )
    try:
        with closing(Pool(slots)) as pool:
            _search(pool, job, study, options.trials)
            return path, study.counts(), _confirm(pool, job, study, options)
    except KeyboardInterrupt:
        say("Stopped. The same command continues the study.")
        raise


def _require_own(path: Path, name: str) -> None:
    marker = path / MARKER
    with writing(path):
        is_free = read_file(marker) == name.encode() if marker.exists() else not any(path.glob("*"))
    if not is_free:
        raise UsageError(
            f"{path} holds other files, or a study with other settings or another search space, "
            "and is never overwritten. Choose another out=."
        )
    require_plain_below(*path.glob("*"))


def _as_typed(values: Mapping[str, Any]) -> str:
    return " ".join(from_python(values))


def _varied(job: Job, values: Mapping[str, Any], seed_offset: int) -> Job:
    seed = int(job.config["seed"]) + seed_offset
    return job.with_values({**values, "seed": seed})


def _score(outcome: Any, path: Path) -> tuple[float | None, str]:
    """The return that a worker's run ended with, if any, and words for that or for its failure."""
    if isinstance(outcome, Interrupted):
        raise outcome
    if isinstance(outcome, Exception):
        return None, f"failed: {record_failure(path, outcome)} (see {path / FAILURE})"
    return outcome["return_mean"], f"return {figure(outcome['return_mean'])}"


def _search(pool: Pool, job: Job, study: Study, budget: int) -> None:
    """Run trials until none is left to start, and none is running on any machine."""
    failures: list[str] = []
    waits = itertools.count()
    while True:
        while pool.has_room() and (trial := study.next_trial(budget, int(job.config["seed"]))):
            path = study.path / "trials" / trial.folder_name
            train = partial(train_trial, _varied(job, trial.values, trial.number), path)
            pool.submit((trial, path), train, partial(study.should_prune, trial.number))
        if not pool.running:
            if not study.is_running():
                break
            if not next(waits):
                say("Waiting for trials that other commands are running.")
            time.sleep(1)
        study.heartbeat()
        if not (ended := pool.wait(seconds=1)):
            continue
        (trial, path), outcome = ended
        score, ending = _score(outcome, path)
        state = study.tell(trial.number, score)
        for bulky in "checkpoints", "replay":  # only its curves are of use now
            shutil.rmtree(path / bulky, ignore_errors=True)
        if state == TrialState.FAIL:
            failures.append(re.sub(r"\S*\d\S*", "", ending))  # steps, values and folders differ
        elif state == TrialState.PRUNED:
            ending = f"pruned at step {outcome['steps']:,}"
        elif best := study.best(1):
            ending += f" (best {figure(best[0].score)})"
        say(f"[trial {trial.number}] {ending}  {_as_typed(trial.values)}")
        if len(failures) >= _FAILURES_ALIKE and len(set(failures)) == 1 and not study.best(1):
            raise RunError(f"The first {len(failures)} trials failed alike. {_TRY_AGAIN}")
    if not study.best(1):
        raise RunError(f"No trial finished. {_TRY_AGAIN}")


def _confirm(pool: Pool, job: Job, study: Study, options: Options) -> list[Candidate]:
    """The best of many trials was partly lucky, so the winner is chosen on seeds that none saw."""
    best, seeds = study.best(options.confirm), options.seeds
    say(f"Confirming the best {len(best)} and the starting settings on {seeds} fresh seeds.")
    finalists = [Candidate(START, {}), *best]
    waiting = list(itertools.product(range(seeds), finalists))
    while waiting or pool.running:
        while waiting and pool.has_room():
            seed, finalist = waiting.pop(0)
            varied = _varied(job, finalist.values, _FRESH_SEEDS + seed)
            path = study.path / "confirm" / finalist.folder_name / str(seed)
            pool.submit((finalist, varied, path), partial(finish, varied, path))
        if ended := pool.wait():
            (finalist, varied, path), outcome = ended
            score, ending = _score(outcome, path)
            finalist.returns.extend([] if score is None else [score])
            say(f"[{finalist.name}, seed {varied.config['seed']}] {ending}")
    if not any(finalist.returns for finalist in finalists):
        raise RunError(f"No confirming run finished. {_TRY_AGAIN}")
    # One that failed on a seed loses to any that did not, and a tie goes to the starting settings.
    return sorted(finalists, key=lambda each: (-len(each.returns), -sum(each.returns)))


def write_preset(study: Path, winner: Candidate, start: Job, plain: Job) -> Path:
    """Write how the winner, applied to `start`, differs from `plain`, with no preset."""
    changes = dotted.changes(plain.config, start.with_values(winner.values).config)
    kept = {key: value for key, value in changes.items() if key not in OF_ONE_RUN}
    settings = yaml.safe_dump(dotted.updated({}, kept), sort_keys=False, allow_unicode=True)
    header = (
        "# @package _global_\n"
        f"# From rlcli tune: {winner.name}, with a mean return of {figure(fmean(winner.returns))} "
        f"on {len(winner.returns)} fresh seeds.\n"
    )
    path = study / "preset" / f"{PRESET}.yaml"
    path.parent.mkdir(exist_ok=True)
    # The values are resolved already, and must not be interpolated again.
    replace_file(path, (header + settings.replace("${", r"\${")).encode())
    return path
