"""Atari as a Gymnasium environment, for the agents that learn from their own play."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from pydantic import Field, field_validator

from tabiya.core.settings import Names, Settings, parse
from tabiya.domains.atari.consoles import Consoles
from tabiya.domains.atari.frames import SHAPE
from tabiya.domains.atari.games import ACTIONS, MAX_EPISODE_STEPS, require_games


class RuleSettings(Settings):
    sticky_actions: float = Field(default=0, ge=0, lt=1)
    max_episode_steps: int = Field(default=MAX_EPISODE_STEPS, ge=1, le=MAX_EPISODE_STEPS)


class GameSettings(RuleSettings):
    games: Names = Field(min_length=1)

    @field_validator("games")
    @classmethod
    def _as_the_emulator_names_them(cls, games: list[str]) -> list[str]:
        return require_games(games)


class PlaySettings(GameSettings):
    lives_count: bool = False  # then no reward after a lost life counts for the steps before it


class Games(VectorEnv):
    """The consoles take the games in turn. One whose episode has ended rests until `reset`."""

    def __init__(self, num_envs: int, **options: Any) -> None:
        self.num_envs, self.settings = num_envs, parse(PlaySettings, options, "environment")
        self.metadata = {
            "autoreset_mode": AutoresetMode.DISABLED,
            "max_episode_steps": self.settings.max_episode_steps,
        }
        self.single_observation_space = Box(0, 255, SHAPE, np.uint8)
        self.single_action_space = Discrete(ACTIONS)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._consoles: Consoles | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._playing, self._steps = np.arange(self.num_envs), 0
        if self._consoles:  # loading a game takes as long as 200 steps
            self._consoles.rng = self.np_random
            for index in range(self.num_envs):
                self._consoles.reset(index)
        else:
            games, sticky = self.settings.games, self.settings.sticky_actions
            self._consoles = Consoles(games, self.num_envs, self.np_random, sticky)
        return self._consoles.frames(self._playing), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        assert self._consoles
        playing, step = self._playing, self._consoles.step(self._playing, actions[self._playing])
        frames, rewards = np.zeros((self.num_envs, *SHAPE), np.uint8), np.zeros(self.num_envs)
        ended, lost_life = np.ones(self.num_envs, bool), np.zeros(self.num_envs, bool)
        frames[playing], rewards[playing] = self._consoles.frames(playing), step.rewards
        ended[playing], lost_life[playing] = step.over, step.lost_life & self.settings.lives_count
        self._playing, self._steps = playing[~step.over], self._steps + 1
        timed_out = ~ended & (self._steps >= self.settings.max_episode_steps)
        return frames, rewards, ended, timed_out, {"lost_life": lost_life}
