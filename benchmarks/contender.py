"""One trainer on one case: `python contender.py TRAINER CASE THREADS`, in that trainer's venv.

It warms up, and then trains for as many seconds as each line of its input says, so that a driver
can give the machine to each contender in turn. It answers with a line of JSON each time.
"""

import json
import os
import sys
import tempfile
import time

from cases import CASES, FRACTIONS, WARMUP_STEPS, Case

ANSWERS = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # whatever the libraries print is no answer


class Clock:
    """A trainer calls this after each `unit` of steps, with its running totals."""

    def __init__(self) -> None:
        self.calls, self.deadline = 0, 0.0
        self.start = (0.0, 0, 0)

    def __call__(self, steps: int, updates: int, parameters: int, batch_size: int) -> None:
        self.calls += 1
        now = time.perf_counter()
        if self.calls < 2 or now < self.deadline:  # two units cover warm-up steps and compiling
            return
        then, steps_then, updates_then = self.start
        answer = {
            "rate": (steps - steps_then) / (now - then),
            "updates_per_step": (updates - updates_then) / (steps - steps_then),
            "parameters": parameters,
            "batch_size": batch_size,
        }
        print(json.dumps(answer), file=ANSWERS, flush=True)
        seconds = sys.stdin.readline()
        if not seconds:
            raise SystemExit
        self.start = time.perf_counter(), steps, updates
        self.deadline = self.start[0] + float(seconds)


def run_rlcli(case: Case, threads: int, clock: Clock, compiled: bool = True) -> None:
    import rlcli

    algo: dict = {"hidden": list(case.hidden)}
    if case.algo != "a2c":
        algo["batch_size"] = case.batch_size
    if case.rollout_steps:
        algo |= {"rollout_steps": case.rollout_steps, "max_grad_norm": 0.5}  # as the peers clip
    else:
        algo |= {"warmup_steps": WARMUP_STEPS, "updates_per_step": 1}
    if case.algo == "ppo":
        algo["epochs"] = case.epochs
    if case.algo == "iqn":
        algo |= {"fractions": FRACTIONS, "target_fractions": FRACTIONS}

    def tick(event: rlcli.LogEvent) -> None:
        agent = event.policy.agent
        parameters = sum(p.numel() for p in agent.parameters() if p.requires_grad)
        rollout = case.num_envs * case.rollout_steps
        batch_size = getattr(agent.settings, "batch_size", rollout)
        clock(event.step, int(event.metrics["train/updates"]), parameters, batch_size)

    with tempfile.TemporaryDirectory() as folder:
        rlcli.train(
            {"algo": algo, "env.num_envs": case.num_envs, "log.every": case.unit, "eval.every": 0},
            algo=case.algo,
            env=case.env,
            preset="none",
            steps=10**9,
            device="cpu",
            threads=threads,
            compile=compiled,
            out=folder,
            callbacks=[tick],
            quiet=True,
        )


def baselines_model(library, case: Case):
    """SBX mirrors Stable-Baselines3's interface."""
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    options: dict = {"policy_kwargs": {"net_arch": list(case.hidden)}, "seed": 0, "device": "cpu"}
    if case.algo != "a2c":
        options["batch_size"] = case.batch_size
    if case.rollout_steps:
        options["n_steps"] = case.rollout_steps
    else:
        options["learning_starts"] = WARMUP_STEPS
    if case.algo == "ppo":
        options["n_epochs"] = case.epochs
    kind = getattr(library, case.algo.upper())
    if case.is_atari:  # its own wrapper skips the frames
        games = make_atari_env(f"ale_py:{case.env}", case.num_envs, env_kwargs={"frameskip": 1})
        return kind("CnnPolicy", VecFrameStack(games, 4), **options)
    return kind("MlpPolicy", make_vec_env(case.env, case.num_envs), **options)


def run_sb3(case: Case, threads: int, clock: Clock) -> None:
    import stable_baselines3
    import torch

    torch.set_num_threads(threads)
    model = baselines_model(stable_baselines3, case)
    optimizer = model.policy.optimizer if case.rollout_steps else model.critic.optimizer
    learned = [p for name, p in model.policy.named_parameters() if "target" not in name]
    parameters = sum(p.numel() for p in learned) + (case.algo == "sac")  # the temperature
    batch_size = getattr(model, "batch_size", case.num_envs * case.rollout_steps)
    while True:
        model.learn(case.unit, reset_num_timesteps=False)
        updates = int(optimizer.state[optimizer.param_groups[0]["params"][0]]["step"])
        clock(model.num_timesteps, updates, parameters, batch_size)


def run_sbx(case: Case, threads: int, clock: Clock) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])  # XLA sizes its pool by it
    import jax
    import sbx

    model = baselines_model(sbx, case)
    while True:
        model.learn(case.unit, reset_num_timesteps=False)
        critic = model.policy.vf_state if case.rollout_steps else model.policy.qf_state
        learned = jax.block_until_ready((model.policy.actor_state.params, critic.params))
        parameters = sum(p.size for p in jax.tree.leaves(learned)) + (case.algo == "sac")
        clock(model.num_timesteps, int(critic.step), parameters, model.batch_size)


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


TRAINERS = {
    "rlcli": run_rlcli,
    "rlcli-eager": lambda *arguments: run_rlcli(*arguments, compiled=False),
    "sb3": run_sb3,
    "sbx": run_sbx,
    "tianshou": run_tianshou,
}

if __name__ == "__main__":
    trainer, name, threads = sys.argv[1:]
    TRAINERS[trainer](CASES[name], int(threads), Clock())
