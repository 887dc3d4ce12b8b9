"""The speed cases: settings that every trainer is given alike."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    algo: str
    env: str
    hidden: tuple[int, ...]
    batch_size: int
    unit: int  # env steps between two looks at the clock
    peers: tuple[str, ...]
    target: tuple[str, float]  # how many times as fast as which peer
    num_envs: int = 1
    rollout_steps: int = 0
    epochs: int = 1

    @property
    def is_atari(self) -> bool:
        return self.env.startswith("ALE/")

    @property
    def updates_per_step(self) -> float:
        return self.epochs / self.batch_size if self.rollout_steps else 1.0


WARMUP_STEPS = 100  # of off-policy algorithms
FRACTIONS = 8  # of IQN, for learning and for its targets
BOTH = ("sb3", "sbx")

CASES = {
    "sac-pendulum": Case("sac", "Pendulum-v1", (64, 64), 100, 500, BOTH, ("sbx", 3)),
    "sac-halfcheetah": Case("sac", "HalfCheetah-v5", (256, 256), 256, 125, BOTH, ("sbx", 1.5)),
    "ppo-cartpole": Case("ppo", "CartPole-v1", (64, 64), 256, 2048, BOTH, ("sbx", 3), 8, 32, 20),
    "ppo-halfcheetah": Case(
        "ppo", "HalfCheetah-v5", (64, 64), 64, 2048, BOTH, ("sbx", 4), 1, 2048, 10
    ),
    "a2c-cartpole": Case("a2c", "CartPole-v1", (64, 64), 40, 4000, ("sb3",), ("sb3", 4), 8, 5),
    "td3-pendulum": Case("td3", "Pendulum-v1", (64, 64), 100, 500, BOTH, ("sbx", 3)),
    "iqn-cartpole": Case("iqn", "CartPole-v1", (128, 128), 64, 250, ("tianshou",), ("tianshou", 3)),
    "ppo-pong": Case("ppo", "ALE/Pong-v5", (), 256, 1024, ("sb3",), ("sb3", 1.5), 8, 128, 4),
}
