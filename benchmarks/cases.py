"""A case: settings that every trainer is given alike."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

WARMUP_STEPS = 100  # of off-policy algorithms
FRACTIONS = 8  # of IQN, for learning and for its targets
MEMORY_SIZE = 64  # of an LSTM

Clock = Callable[[int, int, int, int], None]  # takes steps, updates, parameters and batch size


@dataclass(frozen=True)
class Case:
    algo: str
    env: str
    hidden: Sequence[int]
    batch_size: int
    unit: int  # env steps between two looks at the clock
    num_envs: int = 1
    rollout_steps: int = 0
    epochs: int = 1
    _: KW_ONLY
    peers: Sequence[str] = ("sb3",)  # ratios are to the first
    feature: Literal["Dict", "masks", "LSTM", "prioritised", "normalised", None] = None
    same_networks: bool = True  # if not, the peer's must be the smaller
    device: str = "cpu"

    @property
    def is_atari(self) -> bool:
        return self.env.startswith("ALE/")

    @property
    def updates_per_step(self) -> float:
        """Off-policy algorithms make one update each time that all their envs have stepped."""
        return self.epochs / self.batch_size if self.rollout_steps else 1 / self.num_envs

    @property
    def settings(self) -> str:
        """In words, for a table."""
        network = "Nature CNN" if self.is_atari else "x".join(map(str, self.hidden))
        words = [self.env.removeprefix("tasks:"), network, self.feature]
        envs = f"{self.num_envs} env{'s' * (self.num_envs > 1)}"
        words.append(f"{envs} x {self.rollout_steps:,} steps" if self.rollout_steps else envs)
        words.append(f"batch {self.batch_size:,}")
        words.append(f"{self.epochs} epochs" if self.epochs > 1 else None)
        words.append(f"{FRACTIONS} fractions" if self.algo == "iqn" else None)
        return ", ".join(filter(None, words))
