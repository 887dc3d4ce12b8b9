"""A case in each peer. They have venvs of their own, so each is imported only when called."""

import itertools
import os
from contextlib import closing
from typing import Any

from cases import FRACTIONS, MEMORY_SIZE, WARMUP_STEPS, Case, Clock

CONTRIB = {"masks": "MaskablePPO", "LSTM": "RecurrentPPO", "iqn": "QRDQN"}
POLICIES = {"Dict": "MultiInputPolicy", "LSTM": "MlpLstmPolicy"}


def _envs(case: Case, workers: bool) -> Any:
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

    forked = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    options = {"n_envs": case.num_envs, **(forked if workers else {})}
    if case.is_atari:  # its own wrapper skips the frames
        games = make_atari_env(f"ale_py:{case.env}", env_kwargs={"frameskip": 1}, **options)
        return VecFrameStack(games, 4)
    envs = make_vec_env(case.env, **options)
    return VecNormalize(envs) if case.feature == "normalised" else envs


def _model(kind: type, case: Case, workers: bool = False) -> Any:
    """SBX and sb3-contrib mirror Stable-Baselines3's interface."""
    network: dict[str, Any] = {"net_arch": list(case.hidden)}
    options: dict[str, Any] = {"policy_kwargs": network, "seed": 0, "device": case.device}
    if case.algo != "a2c":
        options["batch_size"] = case.batch_size
    if case.rollout_steps:
        options["n_steps"] = case.rollout_steps
    else:
        options |= {"learning_starts": WARMUP_STEPS, "train_freq": 1}
    if case.algo == "ppo":
        options["n_epochs"] = case.epochs
    if case.algo == "iqn":
        network["n_quantiles"] = FRACTIONS
    if case.feature == "LSTM":
        network |= {"lstm_hidden_size": MEMORY_SIZE, "share_features_extractor": False}
        network["features_extractor_class"] = _embedding
    policy = "CnnPolicy" if case.is_atari else POLICIES.get(case.feature, "MlpPolicy")
    if case.algo == "iqn" and case.same_networks:
        from implicit_head import ImplicitPolicy as policy
    return kind(policy, _envs(case, workers), **options)


def _embedding(space: Any) -> Any:
    """The dense layer that rlcli has before an LSTM."""
    from torch import nn

    layer = nn.Sequential(nn.Linear(space.shape[0], MEMORY_SIZE), nn.Tanh())
    layer.features_dim = MEMORY_SIZE
    return layer


def run_sb3(case: Case, threads: int, clock: Clock, workers: bool = False) -> None:
    import stable_baselines3
    import torch

    torch.set_num_threads(threads)
    if name := CONTRIB.get(case.feature) or CONTRIB.get(case.algo):
        import sb3_contrib

        model = _model(getattr(sb3_contrib, name), case, workers)
    else:
        model = _model(getattr(stable_baselines3, case.algo.upper()), case, workers)
    learned = [p for name, p in model.policy.named_parameters() if "target" not in name]
    parameters = sum(p.numel() for p in learned) + (case.algo == "sac")  # the temperature
    with closing(model.env):
        _train_sb3(model, parameters, case, clock)


def _train_sb3(model: Any, parameters: int, case: Case, clock: Clock) -> None:
    optimizer = getattr(model, "critic", model.policy).optimizer
    batch_size = getattr(model, "batch_size", case.num_envs * case.rollout_steps)
    while True:
        model.learn(case.unit, reset_num_timesteps=False)
        updates = int(optimizer.state[optimizer.param_groups[0]["params"][0]].get("step", 0))
        clock(model.num_timesteps, updates, parameters, batch_size)


def _limit_xla(threads: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])  # it sizes its pool by this


def run_sbx(case: Case, threads: int, clock: Clock) -> None:
    _limit_xla(threads)
    import jax
    import sbx

    model = _model(getattr(sbx, case.algo.upper()), case)
    model.learn(case.unit)  # a unit more of warming up, as JAX may compile again on a second call
    while True:
        model.learn(case.unit, reset_num_timesteps=False)
        critic = model.policy.vf_state if case.rollout_steps else model.policy.qf_state
        learned = jax.block_until_ready((model.policy.actor_state.params, critic.params))
        parameters = sum(p.size for p in jax.tree.leaves(learned)) + (case.algo == "sac")
        clock(model.num_timesteps, int(critic.step), parameters, model.batch_size)


def run_rejax(case: Case, threads: int, clock: Clock) -> None:
    """A unit is one compiled call, with gymnax's env inside it, as in Rejax's own `train`."""
    _limit_xla(threads)
    import jax
    import rejax

    rollout = case.num_envs * case.rollout_steps
    ppo = rejax.PPO.create(
        env=case.env.removeprefix("rlcli/"),
        agent_kwargs={"hidden_layer_sizes": case.hidden, "activation": "tanh"},
        num_envs=case.num_envs,
        num_steps=case.rollout_steps,
        num_minibatches=rollout // case.batch_size,
        num_epochs=case.epochs,
    )

    @jax.jit
    def unit(state: Any) -> Any:
        return jax.lax.fori_loop(
            0, case.unit // rollout, lambda _, s: ppo.train_iteration(s), state
        )

    state = unit(ppo.init_state(jax.random.PRNGKey(0)))  # JAX may compile again on a second call
    while True:
        state = jax.block_until_ready(unit(state))
        weights = jax.tree.leaves((state.actor_ts.params, state.critic_ts.params))
        counts = int(state.global_step), int(state.critic_ts.step), sum(x.size for x in weights)
        clock(*counts, ppo.minibatch_size)


def run_rl_tools(case: Case, threads: int, clock: Clock) -> None:
    """Its C++ loop steps Gymnasium's env. It reports no counts, so they come from its settings."""
    os.environ |= {"MKL_NUM_THREADS": str(threads), "RL_TOOLS_FORCE_MKL": "1"}
    import gymnasium as gym
    import rltools

    def make() -> gym.Env:
        return gym.wrappers.RescaleAction(gym.make(case.env), -1.0, 1.0)

    def weights(inputs: int, outputs: int) -> int:
        return sum((a + 1) * b for a, b in itertools.pairwise([inputs, *case.hidden, outputs]))

    shape = {"HIDDEN_DIM": case.hidden[0], "NUM_LAYERS": len(case.hidden) + 1}
    shape["BATCH_SIZE"] = case.batch_size
    state = rltools.SAC(
        make,
        interface_name=f"threads_{threads}",
        enable_evaluation=False,
        STEP_LIMIT=10**9,
        REPLAY_BUFFER_CAP=10**6,
        N_WARMUP_STEPS=WARMUP_STEPS,
        **{f"{net}_{key}": value for net in ("ACTOR", "CRITIC") for key, value in shape.items()},
    ).State(0)
    (observed,), (actions,) = make().observation_space.shape, make().action_space.shape
    parameters = weights(observed, 2 * actions) + 2 * weights(observed + actions, 1) + 1
    for steps in itertools.count(case.unit, case.unit):
        for _ in range(case.unit):
            state.step()
        clock(steps, steps - WARMUP_STEPS, parameters, case.batch_size)


def run_rsl_rl(case: Case, threads: int, clock: Clock) -> None:
    import movers
    import torch
    from rsl_rl.env import VecEnv
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    class Movers(VecEnv):
        num_envs, num_actions, device, cfg = case.num_envs, movers.JOINTS, "cpu", None

        def get_observations(self) -> TensorDict:
            return TensorDict({"policy": simulator.state}, [self.num_envs])

        def step(self, actions: torch.Tensor) -> tuple[Any, ...]:
            _, reward, terminated, late, info = simulator.step(actions)
            final = TensorDict({"policy": info["final_obs"]}, [self.num_envs])
            extras = {"time_outs": late, "final_obs": final}
            return self.get_observations(), reward, terminated | late, extras

    torch.set_num_threads(threads)
    simulator, rollout = movers.Movers(case.num_envs), case.num_envs * case.rollout_steps
    simulator.reset()
    network = {"class_name": "MLPModel", "hidden_dims": case.hidden, "activation": "tanh"}
    passes = {"num_learning_epochs": case.epochs, "num_mini_batches": rollout // case.batch_size}
    settings = {
        "num_steps_per_env": case.rollout_steps,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO", "schedule": "fixed", **passes},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(network),
    }
    runner = OnPolicyRunner(Movers(), settings)
    optimizer = runner.alg.optimizer
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    while True:
        runner.learn(case.unit // rollout)
        steps = (runner.current_learning_iteration + 1) * rollout
        updates, size = int(optimizer.state[weights[0]]["step"]), sum(x.numel() for x in weights)
        clock(steps, updates, size, rollout // runner.alg.num_mini_batches)


def run_skrl(case: Case, threads: int, clock: Clock) -> None:
    """The calls that skrl's sequential trainer makes, without its timers."""
    import movers
    import torch
    from skrl.agents.torch.ppo import PPO
    from skrl.memories.torch import RandomMemory
    from skrl.utils.model_instantiators.torch import deterministic_model, gaussian_model

    torch.set_num_threads(threads)
    simulator, rollout = movers.Movers(case.num_envs), case.num_envs * case.rollout_steps
    spaces = {
        "observation_space": simulator.single_observation_space,
        "action_space": simulator.single_action_space,
        "device": "cpu",
    }
    network = [
        {"name": "net", "input": "OBSERVATIONS", "layers": case.hidden, "activations": "tanh"}
    ]
    models = {
        "policy": gaussian_model(**spaces, network=network, output="ACTIONS"),
        "value": deterministic_model(**spaces, network=network, output="ONE"),
    }
    for role, model in models.items():
        model.init_state_dict(role=role)
    batches = rollout // case.batch_size
    settings = {"rollouts": case.rollout_steps, "learning_epochs": case.epochs}
    settings["experiment"] = {"write_interval": 0, "checkpoint_interval": 0}
    memory = RandomMemory(memory_size=case.rollout_steps, num_envs=case.num_envs, device="cpu")
    ppo = PPO(models=models, memory=memory, cfg=settings | {"mini_batches": batches}, **spaces)
    ppo.init()
    ppo.enable_training_mode(True)
    weights = [weight for model in models.values() for weight in model.parameters()]
    obs, _ = simulator.reset()
    for step in itertools.count():
        when = {"timestep": step, "timesteps": 10**9}
        with torch.no_grad():
            actions, _ = ppo.act(obs, None, **when)
            after, *outcome, info = simulator.step(actions)
            columns = zip(("rewards", "terminated", "truncated"), outcome, strict=True)
            seen = {"observations": obs, "next_observations": after, "infos": info}
            seen |= {name: values[:, None] for name, values in columns}
            ppo.record_transition(states=None, next_states=None, actions=actions, **seen, **when)
        ppo.post_interaction(**when)
        obs, steps = after, (step + 1) * case.num_envs
        if steps % case.unit == 0:
            updates = int(ppo.optimizer.state[weights[0]]["step"])
            clock(steps, updates, sum(x.numel() for x in weights), rollout // batches)


def run_tianshou(case: Case, threads: int, clock: Clock) -> None:
    import gymnasium as gym
    import torch
    from tianshou.algorithm.modelfree.iqn import IQN, IQNPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.discrete import ImplicitQuantileNetwork
    from tianshou.utils.torch_utils import policy_within_training_step

    torch.set_num_threads(threads)
    env = gym.make(case.env)
    trunk = Net(state_shape=env.observation_space.shape, hidden_sizes=case.hidden)
    network = ImplicitQuantileNetwork(preprocess_net=trunk, action_shape=env.action_space.n)
    policy = IQNPolicy(
        model=network,
        action_space=env.action_space,
        online_sample_size=FRACTIONS,
        target_sample_size=FRACTIONS,
        eps_training=0.1,
    )
    algorithm = IQN(policy=policy, optim=AdamOptimizerFactory(lr=5e-4), target_update_freq=100)
    buffer = VectorReplayBuffer(100_000, 1)
    collector = Collector(algorithm, DummyVectorEnv([lambda: env]), buffer, exploration_noise=True)
    collector.reset()
    collector.collect(n_step=WARMUP_STEPS, random=True)
    parameters, updates = sum(p.numel() for p in network.parameters()), 0
    with policy_within_training_step(policy):
        while True:
            for _ in range(case.unit):
                collector.collect(n_step=1)
                algorithm.update(buffer, case.batch_size)
                updates += 1
            clock(collector.collect_step, updates, parameters, case.batch_size)
