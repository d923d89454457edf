"""Walk to the end of a corridor that a sign points to. Importing this registers it."""

from typing import Any

import gymnasium
import numpy as np


class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (2,))  # the place, and the sign
    action_space = gymnasium.spaces.Discrete(2)  # left and right

    def __init__(self, reach: int = 3) -> None:
        self.reach = reach

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place, self.sign = 0, self.np_random.choice([-1, 1])
        return np.array([0, self.sign], np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.place += 1 if action else -1
        seen = np.array([self.place / self.reach, self.sign], np.float32)
        reward = float(self.place == self.sign * self.reach)
        return seen, reward, abs(self.place) == self.reach, False, {}


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=20)
