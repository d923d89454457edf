"""Several consoles, stepped together. Unlike ale-py's vector, they show their RAM."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tabiya.domains.atari.frames import shrink
from tabiya.domains.atari.games import ACTIONS, load_emulator

FRAME_SKIP = 4
RAM_BYTES = 128


class Step(NamedTuple):
    """For each console."""

    rewards: np.ndarray  # raw
    over: np.ndarray  # the game has ended
    lost_life: np.ndarray


class Consoles:
    def __init__(
        self,
        games: str | Sequence[str],
        count: int,
        rng: np.random.Generator,
        sticky_actions: float = 0,
        idle_frames: int = 30,
    ) -> None:
        """The consoles take the games in turn.

        An episode starts after a random number of idle frames, fewer than `idle_frames`.
        """
        self.rng, self.idle_frames = rng, idle_frames
        seeds = rng.integers(2**31, size=count).tolist()
        loaded = np.resize(games, count).tolist()
        self._emulators = list(
            map(load_emulator, loaded, seeds, [sticky_actions] * count, strict=True)
        )
        self._screens = [np.zeros((2, *each.getScreenDims()), np.uint8) for each in self._emulators]
        self.ram = np.zeros((count, RAM_BYTES), np.uint8)
        for index in range(count):
            self.reset(index)

    def reset(self, index: int) -> None:
        emulator = self._emulators[index]
        emulator.reset_game()
        for _ in range(self.rng.integers(self.idle_frames or 1)):
            emulator.act(0)
        self._screens[index][:] = emulator.getScreenGrayscale()
        emulator.getRAM(self.ram[index])

    def frames(self, indices: np.ndarray) -> np.ndarray:
        """[N, 84, 84]. Sprites flicker, so each is the brighter of the last two screens."""
        return np.array([shrink(np.maximum(*self._screens[index])) for index in indices])

    def screen(self, index: int) -> np.ndarray:
        """[210, 160, 3], for people."""
        return self._emulators[index].getScreenRGB()

    def step(self, indices: np.ndarray, actions: np.ndarray) -> Step:
        """Pass each action to ALE unchanged, whether or not it is in the game's minimal set."""
        action_list = actions.tolist()
        if not all(0 <= action < ACTIONS for action in action_list):  # ALE has other codes too
            raise ValueError(f"Atari actions are 0 to {ACTIONS - 1}, but these are {action_list}.")
        outcomes = map(self._step_one, indices.tolist(), action_list, strict=True)
        return Step._make(map(np.array, zip(*outcomes, strict=True)))

    def _step_one(self, index: int, action: int) -> tuple[int, bool, bool]:
        emulator, reward = self._emulators[index], 0
        lives = emulator.lives()
        for frame in range(-FRAME_SKIP, 0):
            reward += emulator.act(action)  # once the game is over, this does nothing
            if frame >= -2:
                emulator.getScreenGrayscale(self._screens[index][frame])
        emulator.getRAM(self.ram[index])
        return reward, emulator.game_over(), emulator.lives() < lives
