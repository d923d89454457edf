"""The Gymnasium environments. One set of rules steps any number of grids at once."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from tabiya.domains.gridworld import maps

ANY_MAP = "tabiya/Grid-v0"  # takes `text=`


class Grids(VectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int, text: str) -> None:
        self.num_envs, self.level = num_envs, maps.parse_level(text)
        highest = maps.OBJECT if self.level.cue is None else maps.CUE_FOR_SECOND
        self._ice = self.level.tiles.ravel() == maps.ICE
        highest = maps.ICE if self._ice.any() else highest
        self.single_observation_space = Box(0, highest, self.level.tiles.shape, np.uint8)
        self.single_action_space = Discrete(len(maps.MOVES))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._cells = np.zeros((num_envs, 3), int)  # as in Level.starts
        self._second_pays, self._steps = np.zeros((2, num_envs), int)
        self._over = np.zeros(num_envs, bool)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._restart(np.ones(self.num_envs, bool))
        return draw(self.level, self._cells, self._second_pays), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._cells[:, 0] = self.level.next_cell[self._cells[:, 0], actions]
        self._steps += 1
        self._restart(self._over)
        agent, target, other = self._cells.T
        ended = (agent == target) | (agent == other)
        if self._ice.any():
            ended |= self._ice[agent] & (self.np_random.random(len(agent)) < maps.SLIP_CHANCE)
        timed_out = ~ended & (self._steps >= maps.HORIZON)
        self._over = ended | timed_out
        observed = draw(self.level, self._cells, self._second_pays)
        return observed, (agent == target).astype(float), ended, timed_out, {}

    def _restart(self, which: np.ndarray) -> None:
        starts, count = self.level.starts, int(which.sum())
        self._cells[which] = starts[self.np_random.integers(len(starts), size=count)]
        self._steps[which] = 0
        self._over = self._over & ~which
        if self.level.cue is not None:
            self._second_pays[which] = self.np_random.integers(2, size=count)


def draw(level: maps.Level, cells: np.ndarray, second_pays: np.ndarray) -> np.ndarray:
    """[N, rows, columns] for cells [N, 3] as in Level.starts."""
    grids, each = np.tile(level.tiles.ravel(), (len(cells), 1)), np.arange(len(cells))
    grids[each, cells[:, 1]] = maps.OBJECT + second_pays
    if level.cue is not None:
        grids[each, cells[:, 2]] = maps.SECOND_OBJECT - second_pays
        grids[:, level.cue] = maps.CUE_FOR_FIRST + second_pays
    grids[each, cells[:, 0]] = maps.AGENT
    return grids.reshape(-1, *level.tiles.shape)


class Grid(gymnasium.Env):
    def __init__(self, text: str) -> None:
        self._grids = Grids(1, text)
        self.observation_space = self._grids.single_observation_space
        self.action_space = self._grids.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._grids.np_random = self.np_random
        return self._grids.reset()[0][0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observed, rewards, ended, timed_out, _ = self._grids.step([action])
        return observed[0], float(rewards[0]), bool(ended[0]), bool(timed_out[0]), {}


def _register(id: str, **options: str) -> None:
    grid, grids = f"{__name__}:Grid", f"{__name__}:Grids"
    gymnasium.register(id, grid, vector_entry_point=grids, kwargs=options)


_register(ANY_MAP)
for _name, _path in maps.BUILT_IN.items():
    _register(f"tabiya/{_name.title()}-v0", text=_path.read_text())
