"""The games' names, and their actions."""

import re
from collections.abc import Iterable
from functools import cache

import numpy as np
from ale_py import ALEInterface, LoggerMode, roms

from tabiya.core.errors import UserError
from tabiya.core.settings import suggest

ACTIONS = 18
MAX_EPISODE_STEPS = 27_000  # 108,000 of the console's frames: half an hour


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", re.sub(r"^ale/|(noframeskip)?-v\d$", "", name.lower()))


def find_game(name: str) -> str | None:
    """ "CrazyClimber", "crazy climber" and "ALE/CrazyClimber-v5" give "crazy_climber"."""
    return {_letters(game): game for game in roms.get_all_rom_ids()}.get(_letters(name))


def require_game(name: str) -> str:
    if game := find_game(name):
        return game
    raise UserError(f'There is no Atari game "{name}". {suggest(name, roms.get_all_rom_ids())}')


def require_games(names: Iterable[str]) -> list[str]:
    return sorted({require_game(name.strip()) for name in names})


def load_emulator(game: str, seed: int = 0, sticky_actions: float = 0) -> ALEInterface:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    path = str(roms.get_rom_path(game))
    if not ALEInterface.isSupportedROM(path):  # loading it would end the process
        raise UserError(f'The emulator cannot score "{game}". Choose another game.')
    emulator = ALEInterface()
    emulator.setInt("random_seed", seed)
    emulator.setFloat("repeat_action_probability", sticky_actions)
    emulator.loadROM(path)
    return emulator


@cache
def minimal_actions(game: str) -> np.ndarray:
    """Return ALE's minimal set. Breakout has 0, 1, 3 and 4, though 11 moves its paddle too."""
    return np.array([action.value for action in load_emulator(game).getMinimalActionSet()])


@cache
def get_legal_actions(game: str) -> np.ndarray:
    """Return the actions of `full_action_space`: all 18, or for Skiing the 9 without FIRE."""
    return np.array([action.value for action in load_emulator(game).getLegalActionSet()])
