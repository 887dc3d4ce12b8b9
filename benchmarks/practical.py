"""Small problems in the units that a business would use, each with a known heuristic."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Practical(gym.Env):
    """An env that never terminates, and whose observations have no stated bounds."""

    def __init__(self) -> None:
        self.observation_space = Box(-np.inf, np.inf, self.reset()[0].shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.start()
        return np.array(self.observe(), np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = float(self.advance(action))
        return np.array(self.observe(), np.float32), reward, False, False, {}


class Inventory(Practical):
    """Order two products each day. Orders take two days, and unmet demand is lost. In dollars."""

    MEAN_DEMAND = np.array([3000.0, 200.0])  # items a day
    PRICE, COST, HOLDING = np.array([[12.0, 150.0], [7.0, 90.0], [0.7, 9.0]])  # of one item
    SEASON = 30  # days

    def __init__(self) -> None:
        self.action_space = Box(0, 2 * self.MEAN_DEMAND.astype(np.float32))
        super().__init__()

    def start(self) -> None:
        self.day = self.np_random.uniform(0, self.SEASON, 2)
        self.stock, self.arriving, self.ordered = np.tile(self.forecast(0), (3, 1))

    def forecast(self, days_ahead: int) -> np.ndarray:
        season = np.sin(2 * np.pi * (self.day + days_ahead) / self.SEASON)
        return self.MEAN_DEMAND * (1 + 0.7 * season)

    def observe(self) -> Any:
        return np.concatenate(
            [self.stock, self.arriving, self.ordered, self.forecast(0), self.forecast(3)]
        )

    def advance(self, order: np.ndarray) -> float:
        sold = np.minimum(self.stock, self.forecast(0) * self.np_random.gamma(25, 1 / 25, 2))
        left = self.stock - sold
        self.stock, self.arriving, self.ordered = left + self.arriving, self.ordered, order.copy()
        self.day += 1
        return self.PRICE @ sold - self.COST @ order - self.HOLDING @ left

    @classmethod
    def heuristic(cls, obs: np.ndarray) -> np.ndarray:
        """Base stock: order up to the forecast demand of four days, and a tenth more."""
        stock, arriving, ordered, today, later = obs.reshape(5, 2)
        shortfall = 1.1 * 2 * (today + later) - stock - arriving - ordered
        return np.clip(shortfall, 0, 2 * cls.MEAN_DEMAND)


class Heating(Practical):
    """Keep a house at 294 K with a heater, in watts, as weather and tariff change. In dollars."""

    COMFORT, POWER = 294.0, 8000.0
    LOSS, CAPACITY, STEP = 250.0, 5e6, 900.0  # W/K, J/K, seconds

    def __init__(self) -> None:
        self.action_space = Box(0, self.POWER, (1,))
        super().__init__()

    def start(self) -> None:
        self.hour, self.inside, self.daily_mean = self.np_random.uniform(
            [0, 290, 270], [24, 297, 286]
        )
        self.weather = 0.0

    def observe(self) -> Any:
        outside = self.daily_mean + self.weather + 4 * math.cos(math.pi * (self.hour - 15) / 12)
        tariff = 0.35 if 16 <= self.hour < 21 else 0.15  # dollars a kWh
        return self.inside, outside, tariff, self.hour

    def advance(self, action: np.ndarray) -> float:
        watts, (_, outside, tariff, _) = float(action[0]), self.observe()
        self.inside += (watts - self.LOSS * (self.inside - outside)) * self.STEP / self.CAPACITY
        self.weather = 0.95 * self.weather + self.np_random.normal(0, 0.5)
        self.hour = (self.hour + self.STEP / 3600) % 24
        return -tariff * watts * self.STEP / 3.6e6 - 0.25 * abs(self.inside - self.COMFORT)

    @classmethod
    def heuristic(cls, obs: np.ndarray) -> np.ndarray:
        """A thermostat that makes up the heat loss and closes the gap to comfort in one step."""
        inside, outside = obs[:2]
        watts = cls.LOSS * (inside - outside) + (cls.COMFORT - inside) * cls.CAPACITY / cls.STEP
        return np.clip([watts], 0, cls.POWER)


class Scheduling(Practical):
    """Pick which of five jobs a machine runs next, while the others cost dollars by the hour."""

    JOBS = 5
    LEAST, MOST = (300, 10), (7200, 500)  # a job's seconds, and its dollars an hour

    def __init__(self) -> None:
        self.action_space = Discrete(self.JOBS)
        super().__init__()

    def start(self) -> None:
        self.jobs = self.np_random.uniform(self.LEAST, self.MOST, (self.JOBS, 2))

    def observe(self) -> Any:
        return self.jobs.ravel()

    def advance(self, job: int) -> float:
        seconds, rate = self.jobs[job]
        cost = (self.jobs[:, 1].sum() - rate) * seconds / 3600
        self.jobs[job] = self.np_random.uniform(self.LEAST, self.MOST)
        return -cost

    @staticmethod
    def heuristic(obs: np.ndarray) -> int:
        """The job whose waiting costs most goes first."""
        return int(np.argmax(obs[1::2]))


class Trading(Practical):
    """Be short, flat or long in an asset whose price reverts to a drifting value. In dollars."""

    FEE = 10.0  # for each unit bought or sold

    def __init__(self) -> None:
        self.action_space = Discrete(3)
        super().__init__()

    def start(self) -> None:
        self.price = self.average = self.value = self.np_random.normal(25_000, 200)
        self.position = 0

    def observe(self) -> Any:
        return self.price, self.average, self.position

    def advance(self, action: int) -> float:
        position = int(action) - 1
        fee = self.FEE * abs(position - self.position)
        change = 0.2 * (self.value - self.price) + self.np_random.normal(0, 100)
        self.value += self.np_random.normal(0, 15)
        self.price, self.position = self.price + change, position
        self.average += 0.05 * (self.price - self.average)
        return position * change - fee

    @staticmethod
    def heuristic(obs: np.ndarray) -> int:
        """Bet on a return to the moving average once the price is $50 from it."""
        price, average, position = obs
        return 1 + int(np.sign(average - price) if abs(average - price) > 50 else position)
