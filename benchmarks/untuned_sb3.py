"""One run of SB3 with its defaults, in its own venv: `python untuned_sb3.py FUNCTION JSON`."""

import json
import sys
import time
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from suite import mean_return


def make_env(name: str) -> gym.Env:
    env = gym.make(name)
    if env.observation_space.dtype == bool:  # or PPO's buffer would round normalised values
        return gym.wrappers.DtypeObservation(env, np.float32)
    return env


def make_model(algo: str, env: str, seed: int, normalize: bool = True) -> Any:
    envs = make_vec_env(partial(make_env, env), seed=seed)
    policy = (
        "MultiInputPolicy" if isinstance(envs.observation_space, gym.spaces.Dict) else "MlpPolicy"
    )
    kind = getattr(stable_baselines3, algo.upper())
    return kind(policy, VecNormalize(envs) if normalize else envs, seed=seed, device="cpu")


def speed(algo: str, env: str, seconds: float, normalize: bool = True) -> dict[str, float]:
    """Env steps per CPU second, once learning has started."""
    model = make_model(algo, env, 0, normalize)
    if algo != "ppo":
        model.learn(model.learning_starts + 20)
    start, steps = time.process_time(), model.num_timesteps
    while time.process_time() - start < seconds:
        model.learn(100, reset_num_timesteps=False)
    return {"rate": (model.num_timesteps - steps) / (time.process_time() - start)}


def train(algo: str, env: str, seed: int, steps: int, episodes: int) -> dict[str, Any]:
    make_model(algo, env, seed)  # so that no import is timed
    curve = []

    def record(variables: dict[str, Any], _: Any) -> bool:
        if episode := variables["infos"][0].get("episode"):
            curve.append((time.process_time() - start, episode["r"]))
        return True

    def act(obs: Any) -> np.ndarray:
        return model.predict(model.env.normalize_obs(obs), deterministic=True)[0]

    start = time.process_time()
    model = make_model(algo, env, seed)
    model.learn(steps, callback=record)
    seconds = time.process_time() - start
    return {
        "return": mean_return(partial(make_env, env), act, episodes),
        "steps": model.num_timesteps,
        "seconds": seconds,
        "curve": curve,
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    function = {"speed": speed, "train": train}[sys.argv[1]]
    print(json.dumps(function(**json.loads(sys.argv[2]))))
