"""Everything that a run needs, built and checked before anything is written."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import numpy as np
import torch

from rlcli import seeding
from rlcli.algos import ActorCritic, Agent, OffPolicy
from rlcli.buffers.replay import Replay
from rlcli.engine.backend import Backend, choose_compile
from rlcli.engine.device import choose_device, choose_threads, computing
from rlcli.envs.maker import EnvFactory, EnvMaker
from rlcli.envs.vectorizers import choose_vectorizer, open_envs
from rlcli.errors import UsageError
from rlcli.loop.collector import Collector
from rlcli.loop.learner import Learner
from rlcli.loop.off_policy import OffPolicyLearner
from rlcli.loop.on_policy import OnPolicyLearner
from rlcli.loop.trainer import Callback
from rlcli.run.build import algorithm, build_agent, head_settings, reject_idle
from rlcli.run.evaluation import require_fit
from rlcli.run.video import require_frames
from rlcli.settings.checking import parse
from rlcli.settings.recipe import Recipe, locate
from rlcli.settings.schema import Config, Importable
from rlcli.store import tree

_WORK_OF_AN_IMAGE = 2_000_000  # multiply-adds, for the smallest CNN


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


@dataclass(frozen=True)
class Setup:
    plan: Plan
    settled: dict[str, Any]  # the config as it is stored, with every `auto` settled
    learner: Learner
    backend: Backend


def make_plan(
    settings: dict[str, Any],
    typed: Iterable[str] = (),
    factory: EnvFactory | None = None,
    callbacks: Sequence[Callback] = (),
) -> Plan:
    """Raise UsageError for whatever is wrong with `settings`. The user set the keys in `typed`."""
    config = parse(Config, settings)
    algorithm(config)
    named_callbacks = [_callback(spec) for spec in config.callbacks]
    seeding.seed_globals(seeding.derive(config.seed, "globals"))
    torch.manual_seed(seeding.derive(config.seed, "torch"))
    maker = EnvMaker(config.env, factory)
    spaces = maker.spaces()
    eval_maker = maker
    if (eval_env := config.eval.env.over(maker.settings)) != maker.settings:
        eval_maker = EnvMaker(eval_env, None if config.eval.env.id else factory)
        require_fit(spaces, eval_maker)
        if config.eval.env.id:  # a short name would mean another version one day
            full_name = replace(config.eval.env, id=eval_maker.name)
            config = replace(config, eval=replace(config.eval, env=full_name))
    if config.eval.video:
        require_frames(eval_maker, "eval.video=true")
    config = replace(config, env=maker.settings, head=head_settings(config, spaces))
    with computing(torch.device("cpu"), threads=1):  # the same weights whatever trains them
        agent = build_agent(config, spaces)
    reject_idle(agent, typed)
    _require_storable(agent)
    work = _work(agent, config.env.num_envs)
    device = choose_device(config.device, work)
    all_callbacks = [*named_callbacks, *callbacks]
    return Plan(config, maker, eval_maker, agent, all_callbacks, device, work)


@contextmanager
def set_up(plan: Plan) -> Iterator[Setup]:
    """Open the envs and allocate the buffers."""
    config, agent, vectorizer = plan.config, plan.agent, choose_vectorizer(plan.maker)
    with (
        computing(plan.device, threads=1),
        closing(open_envs(plan.maker, agent.blueprint.spaces, vectorizer, config.seed)) as envs,
    ):
        backend = Backend(agent.to(plan.device), plan.device)
        collector = Collector(agent, envs, config.env, backend)
        learner: Learner
        if isinstance(agent, ActorCritic):
            learner = OnPolicyLearner(agent, collector, backend, config.steps, config.seed)
        else:
            assert isinstance(agent, OffPolicy)
            learner = OffPolicyLearner(agent, collector, backend, config.steps, config.seed)
        calls = learner.planned_updates, learner.budget // envs.count
        compiled = choose_compile(config.compile, agent, plan.device, *calls)
        envs_need_cores = vectorizer in ("async", "envpool")
        threads = choose_threads(config.threads, plan.work, plan.device, compiled, envs_need_cores)
        settled = asdict(config)
        settled["env"]["vectorizer"] = vectorizer
        settled |= {
            "device": str(plan.device),
            "threads": threads,
            "compile": compiled,
            "trust": False,  # never a stored config's to claim
        }
        with computing(plan.device, threads):
            yield Setup(plan, settled, learner, backend)


def require_room_for_replay(plan: Plan) -> None:
    """Without the envs that `set_up` opens first. A buffer takes no memory until it is written."""
    if isinstance(agent := plan.agent, OffPolicy):
        spaces = agent.blueprint.spaces
        actions = np.zeros((plan.config.env.num_envs, spaces.action_size), np.float32)
        Replay(spaces, actions, agent.settings.buffer_size)


def _require_storable(agent: Agent) -> None:
    """Now, rather than at the first checkpoint."""
    try:
        tree.dumps(agent.split_state()[0])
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
        inspect.signature(callback).bind("event")
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"callbacks holds {spec}, which cannot be called with one argument: {error}."
        ) from None
    return cast(Callback, callback)


def _work(agent: Agent, num_envs: int) -> int:
    """Roughly the multiply-adds in a forward pass over one minibatch that can run at once."""
    if isinstance(agent, ActorCritic):
        rollout = agent.settings.rollout_steps * num_envs
        rows, length = min(agent.batch_size or rollout, rollout), agent.settings.sequence_length
    else:
        assert isinstance(agent, OffPolicy)
        rows, length = agent.settings.batch_size, agent.sequence_length
    multiplies = agent.multiplies_per_sample()
    if agent.is_recurrent:  # a sequence's steps come one after another, so they cannot be shared
        multiplies //= length
    return rows * (multiplies + _WORK_OF_AN_IMAGE * len(agent.observe.images))
