"""Everything that a run needs, built and checked before anything is written."""

import inspect
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any, cast

import torch

from rlcli import seeding
from rlcli.algos import Agent
from rlcli.buffers.demonstrations import Demonstrations
from rlcli.config.presets import conditional
from rlcli.console import say
from rlcli.engine.backend import Backend
from rlcli.engine.cuda import gpu
from rlcli.engine.device import computing
from rlcli.engine.rng import fork_rng, seed_torch
from rlcli.engine.weights import load_weights, split_state
from rlcli.envs.maker import EnvFactory, EnvMaker
from rlcli.envs.vectorizers import choose_vectorizer, open_envs
from rlcli.errors import UsageError
from rlcli.loop.device_sources import SharedGpuSource, TensorSource
from rlcli.loop.imitation import Imitation
from rlcli.loop.learner import Learner
from rlcli.loop.logger import Callback, hooks_of
from rlcli.loop.sources import EnvSource
from rlcli.machine import require_memory
from rlcli.run import migration
from rlcli.run.auto import choose_compile, choose_device, choose_threads
from rlcli.run.baseline import open_baseline
from rlcli.run.build import algorithm, build_agent, declarations, head_settings, reject_ineffective
from rlcli.run.demos import load_demos, reject_idle
from rlcli.run.evaluation import require_fit
from rlcli.run.goals import settle_hindsight
from rlcli.run.players import Player
from rlcli.run.video import require_frames
from rlcli.settings import Initializes, dotted
from rlcli.settings.checking import parse
from rlcli.settings.recipe import Recipe, locate
from rlcli.settings.schema import Config, Importable
from rlcli.store import tree
from rlcli.store.dataset_reader import find_dataset
from rlcli.store.fingerprint import Fingerprint, fingerprint
from rlcli.store.manager import find_checkpoint
from rlcli.trackers import require_installed

_CPU = torch.device("cpu")
_WORK_OF_AN_IMAGE = 2_000_000  # multiply-adds, for the smallest CNN
# These change what weights mean without changing their shapes.
_UNSEEN_IN_WEIGHTS = ("algo.activation", "head._target_", "head.output_activation", "head.squash")


@dataclass(frozen=True)
class Plan:
    """A checked config and its agent. No training env is open yet."""

    config: Config
    maker: EnvMaker
    eval_maker: EnvMaker
    agent: Agent
    callbacks: list[Callback]
    device: torch.device
    work: int  # see `_work`
    code: Fingerprint  # of the user's modules
    baseline: Player | None = None
    demos: Demonstrations | None = None


@dataclass(frozen=True)
class Setup:
    plan: Plan
    settled: dict[str, Any]  # as stored, with each `auto` settled but for a clone's compile
    source: EnvSource
    learner: Learner
    compiled: bool


def make_plan(
    settings: dict[str, Any],
    typed: Iterable[str] = (),
    factory: EnvFactory | None = None,
    callbacks: Sequence[Callback] = (),
    resumed: bool = False,
    trusted: bool = False,
) -> Plan:
    """Raise UsageError for whatever is wrong with `settings`. The user set the keys in `typed`."""
    config = parse(Config, settings)
    if config.trust and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    algorithm(config)
    reject_idle(config, typed)
    if config.demos:
        config = replace(config, demos=str(find_dataset(config.demos)))
    require_installed(config.log.trackers)
    callbacks = [*map(_callback, config.callbacks), *callbacks]
    seeding.seed_globals(seeding.derive(config.seed, "globals"))
    seed_torch(_CPU, seeding.derive(config.seed, "simulator"))  # the probed one goes on to train
    maker = eval_maker = EnvMaker(config.env, factory, resumed)
    if (eval_env := config.eval.env.over(maker.settings)) != maker.settings:
        eval_maker = EnvMaker(eval_env, None if config.eval.env.id else factory, resumed)
    # Before any env is made, which may change the values that a factory has captured.
    code = fingerprint(asdict(replace(config, env=maker.settings)), maker.source, eval_maker.source)
    spaces = maker.spaces()
    if eval_maker is not maker:
        require_fit(spaces, eval_maker, config.eval)
        if config.eval.env.id:  # a short name would mean another version one day
            full_name = replace(config.eval.env, id=eval_maker.name)
            config = replace(config, eval=replace(config.eval, env=full_name))
    if config.eval.video:
        require_frames(eval_maker, "eval.video=true")
    config = replace(config, env=maker.settings)
    if adapted := conditional(settings, spaces.traits):
        config = parse(Config, dotted.updated(asdict(config), adapted))
    config = settle_hindsight(config, maker, spaces)
    config, baseline = replace(config, head=head_settings(config, spaces)), None
    if config.baseline:
        with fork_rng(_CPU):  # building another run's networks draws random numbers
            baseline = open_baseline(config.baseline, spaces, eval_maker, config.trust or trusted)
        config = replace(config, baseline=baseline.name)
    seed_torch(_CPU, seeding.derive(config.seed, "torch"))
    with computing(_CPU, threads=1):  # the same weights whatever trains them
        agent = build_agent(config, spaces)
    reject_ineffective(config, agent, typed)
    _require_storable(agent)
    rows, length = agent.batch_shape(config.env.num_envs)
    _require_batch_memory(agent, rows)
    work = _work(agent, rows, length)
    device = choose_device(config.device, work)
    demos = load_demos(config, agent) if config.demos else None
    return Plan(config, maker, eval_maker, agent, callbacks, device, work, code, baseline, demos)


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
    own, _ = split_state(plan.agent)
    fresh = {name: weight for name, weight in own.items() if name.endswith(tuple(chosen.values()))}
    try:
        load_weights(plan.agent, migration.weights(checkpoint, plan.agent) | fresh)
    except UsageError as error:
        raise UsageError(
            f"init_from={source}: {error} Give this run the same networks. "
            f"That one had preset={theirs.get('preset') or 'none'}."
        ) from None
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
        is_named = key in typed or key in (plan.config.reinitialized or ())
        if marker.suffix and (is_named or is_from_a_file):
            chosen[key] = marker.suffix
        elif differs and key in typed:
            raise UsageError(f"{key} would have no effect here: init_from= gives those weights.")
    return chosen


@contextmanager
def set_up(plan: Plan) -> Iterator[Setup]:
    """Open the envs and allocate the buffers."""
    config, agent, vectorizer = plan.config, plan.agent, choose_vectorizer(plan.maker)
    with ExitStack() as stack:
        stack.enter_context(computing(plan.device, threads=1))
        stack.enter_context(fork_rng(plan.device))  # a GPU's generator goes back to the caller too
        if plan.device.type == "cuda":
            seed_torch(plan.device, seeding.derive(config.seed, "gpu"))
        backend = stack.enter_context(closing(Backend(agent.to(plan.device), plan.device)))
        open_all = partial(open_envs, plan.maker, agent.blueprint.spaces, vectorizer, config.seed)
        source = _source_for(plan)(agent, open_all, config.env, backend)
        stack.callback(source.close)
        imitation = None
        if plan.demos:
            imitation = Imitation(agent, plan.demos, config.imitation, backend, config.seed)
        learner = agent.Learner(agent, source, backend, config.steps, config.seed, imitation)
        calls = learner.planned_updates, learner.budget // config.env.num_envs
        compiled = choose_compile(config.compile, agent, plan.device, *calls)
        envs_need_cores = vectorizer in ("async", "envpool")
        threads = choose_threads(config.threads, plan.work, plan.device, compiled, envs_need_cores)
        config = replace(config, device=str(plan.device), threads=threads)
        if config.steps:  # or else it only clones, and the resume that trains it is to choose anew
            config = replace(config, compile=compiled)
        settled = asdict(replace(config, trust=False))  # never a stored config's to claim
        del settled["when"]
        settled["env"]["vectorizer"] = vectorizer
        with computing(plan.device, threads):
            yield Setup(plan, settled, source, learner, compiled)


def _source_for(plan: Plan) -> type[EnvSource]:
    if plan.maker.is_traceable:
        return TensorSource
    shares_gpu = plan.maker.is_batched and gpu.is_named(plan.device, plan.maker.device)
    return SharedGpuSource if shares_gpu and not plan.config.env.life_loss_ends else EnvSource


def _require_storable(agent: Agent) -> None:
    """Now, rather than at the first checkpoint."""
    try:
        tree.dumps(split_state(agent)[0])
    except tree.UnstorableError as error:
        raise UsageError(
            f"The networks cannot be saved: {str(error).lstrip('/')}. A checkpoint holds tensors "
            "of NumPy's real types, numbers, strings, lists and dicts."
        ) from None


def _callback(spec: Importable) -> Callback:
    callback = locate(spec, "callbacks") if isinstance(spec, str) else Recipe(spec, "callbacks")()
    if isinstance(callback, type):
        callback = Recipe.of(spec, "callbacks")()
    try:
        for hook in hooks_of(callback).values():
            inspect.signature(hook).bind("event")
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"callbacks holds {spec}, which cannot be called with one argument: {error}."
        ) from None
    return cast(Callback, callback)


def _require_batch_memory(agent: Agent, rows: int) -> None:
    spaces = agent.blueprint.spaces
    inputs = spaces.frame_stack * sum(part.size for part in spaces.observation_parts)
    key = "algo.batch_size" if hasattr(agent.settings, "batch_size") else "algo.rollout_steps"
    size = 4 * rows * (inputs + agent.cost().floats)
    require_memory(size, f"An update on {rows:,} samples", f"Lower {key}, or the networks' sizes.")


def _work(agent: Agent, rows: int, length: int) -> int:
    """Roughly the multiply-adds in a forward pass over one minibatch that can run at once."""
    # A sequence's steps come one after another, so threads cannot share them.
    dense = agent.cost().multiply_adds // length
    return rows * (dense + _WORK_OF_AN_IMAGE * len(agent.observe.images))
